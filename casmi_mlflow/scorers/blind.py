"""The spectrum-blind controls as methods. Every evaluation runs them all anyway."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass

from casmi_mlflow.chem.fingerprints import highest_tanimoto
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.framework.answering import Answerer, RankedList, as_answerer
from casmi_mlflow.scorers.framework.contract import Scorer, Traits
from casmi_mlflow.scorers.framework.outside import FromTable
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.scorers.framework.values import Candidates, Query
from casmi_mlflow.scorers.submission import Submission
from casmi_mlflow.splits.pool import priors_of
from casmi_mlflow.stats.protocol import MINUS, NEAR_TRAINING

FROM_POOL = ("chance", "pool_order", "np_likeness", "chiral_count", "provenance")
_BLOCK = 2000


def blind_scores(structures: pd.DataFrame, trained_keys: pd.Series) -> dict[str, np.ndarray]:
    """Score every structure of a pool by each `FROM_POOL` baseline and each of the user's priors."""
    return {
        "chance": np.zeros(len(structures)),
        # By tier alone: the order of rows in a file is not allowed to change any metric.
        "pool_order": -structures.tier.to_numpy(float),
        **priors_of(structures),
        "provenance": (
            ~structures.in_database & ~structures.get("metric_key", structures.key).isin(trained_keys)
        ).to_numpy(float),
    }


def near_training(questions: Questions, rows: np.ndarray) -> np.ndarray:
    """Give the pool's structures at these rows their highest Tanimoto to a training structure."""
    own, training, resources = questions.pool.fingerprints[rows], questions.training, questions.resources
    trained = training.library.fingerprints[training.keys.index]

    def search(_: object) -> list[str]:
        blocks = np.array_split(own, len(own) // _BLOCK + 1)
        found = dict(resources.compute.map(_highest, trained, blocks, "Likeness to training", threads=True))
        return [json.dumps([value for number in sorted(found) for value in found[number]])]

    column = np.zeros(len(questions.pool.structures))
    column[rows] = json.loads(resources.store("similarities").fetch([digest(own, trained)], search)[0])
    return column


def _highest(trained: np.ndarray, own: np.ndarray) -> list[float]:
    return highest_tanimoto(own, trained).tolist()


@dataclass
class Blind(Scorer, Answerer):
    """On its own it answers from the pool's table. As a part of another scorer, it sees what scorers see."""

    name: str
    traits = Traits(deterministic=True, parallel=True, threads=True)

    def answer(self, questions: Questions, queries: Sequence[Query], compute: Compute) -> list[RankedList]:
        ids = [query.molecule_id for query in queries]
        columns = blind_scores(questions.pool.structures, questions.training.keys)
        columns = {MINUS + name: -1.0 * columns[name] for name in questions.pool.priors} | columns
        if self.name == NEAR_TRAINING and self.name not in columns:
            rows = np.concatenate([np.zeros(0, int), *(questions.pool.members[name] for name in ids)])
            columns[self.name] = near_training(questions, np.unique(rows))
        if (column := columns.get(self.name)) is None:
            raise self._undeclared()
        return [RankedList.from_scores(questions, name, column[questions.pool.members[name]]) for name in ids]

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        if self.name == "chance":
            return np.zeros(len(candidates))
        if self.name not in (*candidates.columns, *FROM_POOL):
            raise self._undeclared()
        if self.name not in candidates.columns:
            raise CasmiError(f"{self.name} reads what scorers may not see, so it can only run on its own.")
        return candidates.columns[self.name]

    def _undeclared(self) -> CasmiError:
        return CasmiError(
            f"{self.name} is none of {', '.join(FROM_POOL)}. For a column of the pool, add "
            f"pool.priors=[{self.name}]."
        )


class Swapped(Answerer):
    """Its result is how ``base`` answers when shown another molecule's peaks."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self._base = as_answerer(base)
        self.computes, self.traits = self._base.computes, self._base.traits
        if isinstance(base, FromTable | Submission):  # files hold no swapped answers for the known folder
            self.traits = replace(self.traits, answers_known=False)

    @property
    def proposes(self) -> bool:
        return self._base.proposes

    def prepare(self, questions: Questions, seed: int) -> None:
        self._base.fit_name = self.fit_name
        self._base.prepare(questions, seed)
        self.traits = self._base.traits

    def answer(self, questions: Questions, queries: Sequence[Query], compute: Compute) -> list[RankedList]:
        return self._base.answer(questions, queries, compute)

    def can_swap(self, questions: Questions) -> bool:
        return self._base.can_swap(questions)

    def own_swaps(self, questions: Questions) -> Sequence[int]:
        return questions.swaps
