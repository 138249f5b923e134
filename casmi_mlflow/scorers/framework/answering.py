"""The one way in which every method answers: a ranked list for each query, from scores or from guesses."""

import inspect
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.data.readers.values import is_inchikey
from casmi_mlflow.runtime import processes
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.cost import Spent
from casmi_mlflow.runtime.messages import CasmiError, machine_fault, progress
from casmi_mlflow.scorers.framework.contract import HasTraits, Scorer, Traits, as_scorer, checked_scores
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.scorers.framework.reads import Reads, report, watching
from casmi_mlflow.scorers.framework.values import Candidates, Query, plain_id
from casmi_mlflow.stats.ranks import dense_ranks

IN_PROCESS: Compute = Compute(workers=1)
_WORTH_PROCESSES = 64  # batches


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
    #: Where several adducts were tried, the list under each, and whose list each entry came from.
    by_adduct: Sequence["RankedList"] = ()
    sources: np.ndarray | None = None

    @classmethod
    def from_scores(
        cls, questions: Questions, molecule_id: str, raw: np.ndarray, scored: Candidates | None = None
    ) -> "RankedList":
        """Rank by one score for each candidate, or for each of ``scored`` if proposals have joined them.

        Unscored is minus infinity, and ties for last.
        """
        members, pool, scores = questions.pool.members[molecule_id], questions.candidates, raw
        if questions.pool.levels is not None:
            level = np.append(questions.pool.levels[members], np.zeros(len(raw) - len(members)))
            if len(set(level)) > 1:
                scores = dense_ranks(raw) - level * float(len(raw))
        if scored is None:
            labels = pool.smiles[members], questions.keys[members], pool.formulas[members]
        else:
            added = questions.pool.keys_of(scored.smiles[len(members) :], scored.keys[len(members) :])
            labels = scored.smiles, np.array([*questions.keys[members], *added], object), scored.formulas
        return cls(members, *labels, scores, np.ones(len(raw), bool), raw)

    @classmethod
    def from_guesses(
        cls,
        questions: Questions,
        molecule_id: str,
        guesses: Sequence[str],
        own_scores: Sequence[float] | None = None,
    ) -> "RankedList":
        """Rank SMILES, best first. Each uses up a rank, even if it is unreadable or repeats another.

        With ``own_scores`` they can tie, and a guess can be the first block of an InChIKey.
        """
        members, pool = questions.pool.members[molecule_id], questions.candidates
        unguessed = {key: position for position, key in enumerate(questions.keys[members])}
        smiles, scores = list(pool.smiles[members]), [-np.inf] * len(members)
        added_keys = []
        ranked = -np.arange(len(guesses), dtype=float) if own_scores is None else own_scores
        keys = questions.pool.keys_of(guesses, [questions.known_keys.get(guess) for guess in guesses])
        for guess, key, score in zip(guesses, keys, ranked, strict=True):
            if own_scores is not None and is_inchikey(guess):
                guess, key = "", guess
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
            keys=np.array([*questions.keys[members], *added_keys], object),
            formulas=np.array([*pool.formulas[members], *[None] * len(added_keys)], object),
            scores=np.array(scores, float),
            offered=np.isfinite(scores),
            raw=None,
            answered=len(guesses) > 0,
        )

    @classmethod
    def in_turn(cls, lists: Sequence["RankedList"]) -> "RankedList":
        """Join one molecule's lists under several adducts, each ranked behind the one before."""
        if len(lists) == 1:
            return lists[0]
        sources = np.repeat(np.arange(len(lists)), [len(one.keys) for one in lists])
        in_pool = np.concatenate([np.arange(len(one.keys)) < len(one.members) for one in lists])
        order = np.argsort(~in_pool, kind="stable")
        joined = {
            name: np.concatenate([getattr(one, name) for one in lists])[order]
            for name in ("smiles", "keys", "formulas", "scores", "offered", "raw")
        }
        # A key ignores protonation, so two adducts can lead to one structure.
        joined["offered"] &= ~pd.Index(np.concatenate([one.keys for one in lists])).duplicated()[order]
        behind = dense_ranks(joined["scores"]) - sources[order] * float(len(order))
        joined["scores"] = np.where(joined["offered"], behind, -np.inf)
        members = np.concatenate([one.members for one in lists])
        return cls(members, **joined, answered=lists[0].answered, by_adduct=lists, sources=sources[order])

    def unanswered(self) -> "RankedList":
        return replace(self, offered=np.zeros_like(self.offered), answered=False)

    @property
    def candidate_scores(self) -> np.ndarray:
        return self.scores[: len(self.members)]

    def leading(self) -> tuple[int, "RankedList"]:
        """Return the turn and the list that gave the first guess, where several adducts were tried."""
        lists = self.by_adduct or [self]
        return next(((turn, one) for turn, one in enumerate(lists) if one.offered.any()), (0, lists[0]))

    def best_first(self) -> np.ndarray:
        """Return the positions of the offered entries. Ties keep the pool's order."""
        order = np.argsort(-self.scores, kind="stable")
        return order[self.offered[order]]


class Answerer(HasTraits, ABC):
    """This is all that an evaluation asks of a method. A `Scorer` becomes one through `as_answerer`."""

    traits = Traits()
    #: Whether it computes its answers, so that asking again tests their dependence on the batch.
    computes = False
    #: False for a method that brings its own lists.
    needs_pool = True
    #: A digest of the method, its training set and its seed, from which the queries' ids are made.
    fit_name = ""
    fit_cost = Spent()

    @property
    def proposes(self) -> bool:
        """Tell whether it can name a structure that is in no database. Read after `prepare`."""
        return False

    def prepare(self, questions: Questions, seed: int) -> None:
        """Fit, or read files. The default does nothing."""

    @abstractmethod
    def answer(self, questions: Questions, queries: Sequence[Query], compute: Compute) -> list[RankedList]:
        """Return one list for each query."""

    def can_swap(self, questions: Questions) -> bool:
        """Tell whether it can answer these questions with swapped peaks."""
        return self.traits.swappable

    def own_swaps(self, questions: Questions) -> Sequence[int]:
        """Return the versions of the queries whose answers are this method's result. 0 is the real one."""
        return [0]


def ask(
    answerer: Answerer, questions: Questions, swaps: Sequence[int] = (0,), compute: Compute = IN_PROCESS
) -> list[list[RankedList]]:
    """Return every molecule's ranked list for each of these versions of the queries. 0 is the real one."""
    queries = [query for swap in swaps for query in questions.queries(swap)]
    lists = [[ranking] for ranking in answerer.answer(questions, queries, compute)]
    for asked, pool in questions.other_adducts:
        again = replace(questions, asked=asked, pool=pool)
        queries = [query for swap in swaps for query in again.queries(swap)]
        # A list of guesses is whole as it is.
        slots = [i for i, one in enumerate(queries) if one.neutral_mass > 0 and lists[i][0].raw is not None]
        rankings = answerer.answer(again, [queries[i] for i in slots], compute)
        for slot, ranking in zip(slots, rankings, strict=True):
            lists[slot].append(ranking)
    joined = map(RankedList.in_turn, lists)
    return [list(islice(joined, len(lists) // len(swaps))) for _ in swaps]


class FitError(CasmiError):
    """This is a scorer's own exception in `fit`, which is this one's cause."""


def as_answerer(target: Any) -> Answerer:
    """``target`` is whatever a scorer's config builds."""
    return target if isinstance(target, Answerer) else ByScores(as_scorer(target))


class ByScores(Answerer):
    computes = True

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.traits = scorer, scorer.traits

    @property
    def proposes(self) -> bool:
        return self.scorer.proposes

    def prepare(self, questions: Questions, seed: int) -> None:
        training = questions.view(seed)
        with _blaming(f"while fitting on {questions.name}", FitError):
            self.scorer.fit(training)
        self.traits = self.scorer.traits

    def answer(self, questions: Questions, queries: Sequence[Query], compute: Compute) -> list[RankedList]:
        occasion, members = (self.fit_name, questions.scenario, questions.repeat), questions.pool.members
        shown = [query.asked_in(*occasion, len(members[query.molecule_id])) for query in queries]
        joined = self._with_proposals(questions, queries, shown) if self.proposes else [None] * len(queries)
        # Positions in the pool, where that is all that a worker needs.
        options = [members[q.molecule_id] if c is None else c for q, c in zip(queries, joined, strict=True)]
        slots = [slot for slot, listed in enumerate(options) if len(listed)]
        batches = _batches(queries, slots, self.traits.queries_per_batch)
        work = [([shown[slot] for slot in batch], [options[slot] for slot in batch]) for batch in batches]
        finished = (compute if self.traits.parallel else IN_PROCESS).map(
            _score_batch,
            (self.scorer, questions.candidates),
            work,
            f"Scoring {questions.name}",
            small=len(work) < _WORTH_PROCESSES and not self.traits.threads,
            threads=self.traits.threads,
        )
        scores = [np.zeros(0)] * len(queries)
        for number, (batch_scores, reads) in finished:
            report(reads)
            for slot, row in zip(batches[number], batch_scores, strict=True):
                scores[slot] = row
        answered = zip((query.molecule_id for query in queries), scores, joined, strict=True)
        return [RankedList.from_scores(questions, name, row, own) for name, row, own in answered]

    def _with_proposals(
        self, questions: Questions, queries: Sequence[Query], shown: Sequence[Query]
    ) -> list[Candidates | None]:
        joined: list[Candidates | None] = []
        listed = [questions.candidates_of(query) for query in queries]
        usable = [i for i, query in enumerate(queries) if query.spectra]
        with _blaming(f"while proposing for {questions.name}"):
            databases = questions.databases([queries[i] for i in usable])
            asked, own = [shown[i] for i in usable], [listed[i] for i in usable]
            proposed = iter(self.scorer.propose_batch(asked, own, databases))
        with progress(f"Proposing for {questions.name}", len(queries)) as advance:
            for query, candidates in zip(queries, listed, strict=True):
                with _blaming(f"while proposing for molecule {query.molecule_id}"):
                    smiles = next(proposed) if query.spectra else ()
                    joined.append(questions.proposals.joined(query, candidates, smiles))
                advance(1)
        return joined


@contextmanager
def _blaming(step: str, kind: type[CasmiError] = CasmiError, on_one: str = "") -> Iterator[None]:
    """Say where a scorer's own exception came from. ``on_one`` words a step whose molecule can be told."""
    try:
        yield
    except CasmiError:
        raise
    except (Exception, SystemExit) as error:
        if fault := machine_fault(error):
            raise CasmiError(fault) from error
        frames = traceback.extract_tb(error.__traceback__)
        frame = [frame for frame in frames if frame.filename != processes.__file__][-1]
        where = f"{Path(frame.filename).name}, line {frame.lineno}"
        if on_one and (query := _query_in(error)):
            step = f"{on_one} {plain_id(query.molecule_id)}"
        raise kind(f"The scorer raised {type(error).__name__} {step}: {error} ({where})") from error


def _query_in(error: BaseException) -> Query | None:
    """Return the query that was last passed to a function on the way to an error."""
    calls = [inspect.getargvalues(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
    passed = (call.locals.get(name) for call in reversed(calls) for name in call.args)
    return next((value for value in passed if isinstance(value, Query)), None)


def _score_batch(
    shared: tuple[Scorer, Candidates], batch: tuple[list[Query], list[np.ndarray | Candidates]]
) -> tuple[list[np.ndarray], Reads]:
    """A worker's reads go back with its scores."""
    scorer, pool = shared
    queries, options = batch
    candidates = [listed if isinstance(listed, Candidates) else pool.take(listed) for listed in options]
    step = f"while scoring the batch that starts with molecule {plain_id(queries[0].molecule_id)}"
    with _blaming(step, on_one="while scoring molecule"), watching(Reads()) as reads:
        return checked_scores(scorer, queries, candidates), reads


def _batches(queries: Sequence[Query], slots: list[int], size: int | None) -> list[list[int]]:
    """Make batches of one swap each, so ordered that the same candidates come in a row and stay cached."""
    if size is None:
        return [slots] if slots else []
    if not isinstance(size, int) or size < 1:
        raise CasmiError(
            f"The scorer's queries_per_batch is {size!r}. Give a number from 1, or None for all."
        )
    by_swap: dict[str, list[int]] = {}
    for slot in slots:
        suffix = queries[slot].query_id.removeprefix(queries[slot].molecule_id)
        by_swap.setdefault(suffix, []).append(slot)
    longest = max(map(len, by_swap.values()), default=0)
    batches = (swap[start : start + size] for start in range(0, longest, size) for swap in by_swap.values())
    return [batch for batch in batches if batch]
