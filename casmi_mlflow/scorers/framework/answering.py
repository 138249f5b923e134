"""The one way in which every method answers: a ranked list for each query, from scores or from guesses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.scorers.framework.contract import Candidates, Query
from casmi_mlflow.scorers.framework.task import Task
from casmi_mlflow.stats.ranks import dense_ranks

IN_PROCESS = Compute(workers=1)


@dataclass(frozen=True)
class RankedList:
    """Its entries are the molecule's candidates in the pool's order, then structures that the method added.

    A higher score ranks first, and equal scores tie. An entry that is not ``offered`` is no part of the
    answer. An added structure's key and formula are None where they have not been worked out.
    ``raw`` holds a scorer's own numbers, before fill-only tiers were moved back; guesses have none.
    """

    members: np.ndarray
    smiles: np.ndarray
    keys: np.ndarray
    formulas: np.ndarray
    scores: np.ndarray
    offered: np.ndarray
    raw: np.ndarray | None

    @classmethod
    def from_scores(
        cls, task: Task, molecule_id: str, raw: np.ndarray, scored: Candidates | None = None
    ) -> "RankedList":
        """One score for each candidate, or for each of ``scored`` if proposals have joined them.

        Unscored is minus infinity, and ties for last.
        """
        members, pool, scores = task.pool.members[molecule_id], task.candidates, raw
        if task.pool.levels is not None:
            level = np.append(task.pool.levels[members], np.zeros(len(raw) - len(members)))
            if len(set(level)) > 1:
                scores = dense_ranks(raw) - level * float(len(raw))
        if scored is None:
            labels = pool.smiles[members], pool.keys[members], pool.formulas[members]
        else:
            labels = scored.smiles, scored.keys, scored.formulas
        return cls(members, *labels, scores, np.ones(len(raw), bool), raw)

    @classmethod
    def from_guesses(cls, task: Task, molecule_id: str, guesses: Sequence[str]) -> "RankedList":
        """SMILES, best first. Each uses up a rank, even if it is unreadable or repeats another."""
        members, pool = task.pool.members[molecule_id], task.candidates
        unguessed = {key: position for position, key in enumerate(pool.keys[members])}
        smiles, scores = list(pool.smiles[members]), [-np.inf] * len(members)
        added_keys = []
        for rank, guess in enumerate(guesses):
            key = task.known_keys.get(guess)
            if key in unguessed:
                position = unguessed.pop(key)
                smiles[position], scores[position] = guess, -float(rank)
            else:
                smiles.append(guess)
                scores.append(-float(rank))
                added_keys.append(key)
        return cls(
            members=members,
            smiles=np.array(smiles, object),
            keys=np.array([*pool.keys[members], *added_keys], object),
            formulas=np.array([*pool.formulas[members], *[None] * len(added_keys)], object),
            scores=np.array(scores, float),
            offered=np.isfinite(scores),
            raw=None,
        )

    @property
    def candidate_scores(self) -> np.ndarray:
        return self.scores[: len(self.members)]

    def best_first(self) -> np.ndarray:
        """The positions of the offered entries. Ties keep the pool's order."""
        order = np.argsort(-self.scores, kind="stable")
        return order[self.offered[order]]


class Answerer(ABC):
    """All that an evaluation asks of a method. A `Scorer` becomes one through `as_answerer`."""

    #: These are as on `Scorer`.
    deterministic = False
    pretrained = False
    swappable = True
    answers_known = True
    answers_read: Mapping[str, str] = MappingProxyType({})
    #: Whether it computes its answers, so that asking again tests their dependence on the batch.
    computes = False

    @property
    def proposes(self) -> bool:
        """Whether it can name a structure that is in no database. Read after `prepare`."""
        return False

    def prepare(self, task: Task, seed: int) -> None:  # noqa: B027
        """Fit, or read files. The default does nothing."""

    @abstractmethod
    def answer(self, task: Task, queries: Sequence[Query], compute: Compute = IN_PROCESS) -> list[RankedList]:
        """One list for each query."""

    def own_swaps(self, task: Task) -> Sequence[int]:
        """The versions of the queries whose answers are this method's result. 0 is the real one."""
        return [0]
