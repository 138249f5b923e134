"""The one way in which every method answers: a ranked list for each query, from scores or from guesses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np

from casmi_mlflow.chem.keys import plain_key
from casmi_mlflow.data.readers.tables import is_inchikey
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
    #: False if a file of answers has no row for this query.
    answered: bool = True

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
            labels = pool.smiles[members], task.keys[members], pool.formulas[members]
        else:
            added = scored.keys[len(members) :]
            if task.by_plain_key:
                added = np.array(list(map(plain_key, scored.smiles[len(members) :])), object)
            labels = scored.smiles, np.append(task.keys[members], added), scored.formulas
        return cls(members, *labels, scores, np.ones(len(raw), bool), raw)

    @classmethod
    def from_guesses(
        cls, task: Task, molecule_id: str, guesses: Sequence[str], own_scores: Sequence[float] | None = None
    ) -> "RankedList":
        """SMILES, best first. Each uses up a rank, even if it is unreadable or repeats another.

        With ``own_scores`` they can tie, and a guess can be the first block of an InChIKey.
        """
        members, pool = task.pool.members[molecule_id], task.candidates
        unguessed = {key: position for position, key in enumerate(task.keys[members])}
        smiles, scores = list(pool.smiles[members]), [-np.inf] * len(members)
        added_keys = []
        ranked = -np.arange(len(guesses), dtype=float) if own_scores is None else own_scores
        for guess, score in zip(guesses, ranked, strict=True):
            if own_scores is not None and is_inchikey(guess):
                key: str | None = guess
                guess = ""
            else:
                key = plain_key(guess) if task.by_plain_key else task.known_keys.get(guess)
            if key in unguessed:
                position = unguessed.pop(key)
                smiles[position], scores[position] = guess, score
            else:
                smiles.append(guess)
                scores.append(score)
                added_keys.append(key)
        return cls(
            members=members,
            smiles=np.array(smiles, object),
            keys=np.array([*task.keys[members], *added_keys], object),
            formulas=np.array([*pool.formulas[members], *[None] * len(added_keys)], object),
            scores=np.array(scores, float),
            offered=np.isfinite(scores),
            raw=None,
            answered=len(guesses) > 0,
        )

    def unanswered(self) -> "RankedList":
        return replace(self, offered=np.zeros_like(self.offered), answered=False)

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
    warnings: Sequence[str] = ()
    #: Whether it computes its answers, so that asking again tests their dependence on the batch.
    computes = False
    #: False for a method that brings its own lists.
    needs_pool = True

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
