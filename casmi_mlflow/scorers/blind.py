"""The spectrum-blind baselines as methods. Every evaluation runs all six anyway."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass

from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.scorers.framework.answering import IN_PROCESS, Answerer, RankedList
from casmi_mlflow.scorers.framework.by_scores import as_answerer
from casmi_mlflow.scorers.framework.contract import Candidates, Query, Scorer
from casmi_mlflow.scorers.framework.outside import FromTable
from casmi_mlflow.scorers.framework.task import Task
from casmi_mlflow.scorers.submission import Submission

BlindName = Literal["chance", "pool_order", "np_likeness", "chiral_count", "provenance"]
FROM_POOL: tuple[BlindName, ...] = ("chance", "pool_order", "np_likeness", "chiral_count", "provenance")


def blind_scores(structures: pd.DataFrame, trained_keys: pd.Series) -> dict[str, np.ndarray]:
    """Each `FROM_POOL` baseline's score for every structure of a pool."""
    return {
        "chance": np.zeros(len(structures)),
        # By tier alone: the order of rows in a file is not allowed to change any metric.
        "pool_order": -structures.tier.to_numpy(float),
        "np_likeness": structures.np_likeness.to_numpy(),
        "chiral_count": structures.chiral_count.to_numpy(),
        "provenance": (
            ~structures.in_database & ~structures.get("metric_key", structures.key).isin(trained_keys)
        ).to_numpy(float),
    }


@dataclass
class Blind(Scorer, Answerer):
    """On its own it answers from the pool's table. As a part of another scorer, it sees what scorers see."""

    name: BlindName
    deterministic = parallel = threads = True

    def answer(self, task: Task, queries: Sequence[Query], compute: Compute = IN_PROCESS) -> list[RankedList]:
        column = blind_scores(task.pool.structures, task.training.keys)[self.name]
        ids = [query.molecule_id for query in queries]
        return [RankedList.from_scores(task, name, column[task.pool.members[name]]) for name in ids]

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        if self.name == "chance":
            return np.zeros(len(candidates))
        if self.name not in candidates.columns:
            raise CasmiError(f"{self.name} reads what scorers may not see, so it can only run on its own.")
        return candidates.columns[self.name]


class Swapped(Answerer):
    """``base``, whose result is how it answers when shown another molecule's peaks."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self._base = as_answerer(base)
        self.pretrained, self.computes = self._base.pretrained, self._base.computes
        # Files hold no swapped answers for the known folder.
        self.answers_known = self._base.answers_known and not isinstance(base, FromTable | Submission)

    @property
    def proposes(self) -> bool:
        return self._base.proposes

    def prepare(self, task: Task, seed: int) -> None:
        self._base.prepare(task, seed)
        self.deterministic = self._base.deterministic
        self.swappable = self._base.swappable
        self.answers_read = self._base.answers_read
        self.warnings = self._base.warnings

    def answer(self, task: Task, queries: Sequence[Query], compute: Compute = IN_PROCESS) -> list[RankedList]:
        return self._base.answer(task, queries, compute)

    def own_swaps(self, task: Task) -> Sequence[int]:
        return task.swaps
