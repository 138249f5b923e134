"""Answering with a scorer: fitting it, and putting the queries to it in batches."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from casmi_mlflow.runtime import processes
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.errors import CasmiError, machine_fault
from casmi_mlflow.runtime.progress import progress
from casmi_mlflow.scorers.framework.answering import IN_PROCESS, Answerer, RankedList
from casmi_mlflow.scorers.framework.contract import Scorer, as_scorer, checked_scores
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.scorers.framework.reads import Reads, report, watching
from casmi_mlflow.scorers.framework.values import Candidates, Query, plain_id

_WORTH_PROCESSES = 64  # batches


class FitError(CasmiError):
    """A scorer's own exception in `fit`, which is this one's cause."""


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
        with blaming(f"while fitting on {questions.name}", FitError):
            self.scorer.fit(training)
        self.traits = self.scorer.traits

    def answer(
        self, questions: Questions, queries: Sequence[Query], compute: Compute = IN_PROCESS
    ) -> list[RankedList]:
        occasion, members = (self.fit_name, questions.scenario, questions.repeat), questions.pool.members
        shown = [query.asked_in(*occasion, len(members[query.molecule_id])) for query in queries]
        joined = self._with_proposals(questions, queries, shown) if self.proposes else [None] * len(queries)
        # Positions in the pool, where that is all that a worker needs.
        options = [
            members[q.molecule_id] if own is None else own for q, own in zip(queries, joined, strict=True)
        ]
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
        answered = zip(queries, scores, joined, strict=True)
        return [
            RankedList.from_scores(questions, query.molecule_id, row, own) for query, row, own in answered
        ]

    def _with_proposals(
        self, questions: Questions, queries: Sequence[Query], shown: Sequence[Query]
    ) -> list[Candidates | None]:
        proposals, joined = questions.proposals, []
        listed = [questions.candidates_of(query) for query in queries]
        asked = [query for query in queries if query.spectra]
        with blaming(f"while proposing for {questions.name}"):
            own = [candidates for query, candidates in zip(queries, listed, strict=True) if query.spectra]
            proposed = iter(
                self.scorer.propose_batch([q for q in shown if q.spectra], own, questions.databases(asked))
            )
        with progress(f"Proposing for {questions.name}", len(queries)) as advance:
            for query, candidates in zip(queries, listed, strict=True):
                with blaming(f"while proposing for molecule {query.molecule_id}"):
                    joined.append(
                        proposals.joined(query, candidates, next(proposed) if query.spectra else ())
                    )
                advance(1)
        return list(joined)


@contextmanager
def blaming(step: str, kind: type[CasmiError] = CasmiError) -> Iterator[None]:
    """Report a scorer's own exception as a message that says where it came from."""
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
        raise kind(f"The scorer raised {type(error).__name__} {step}: {error} ({where})") from error


def _score_batch(
    shared: tuple[Scorer, Candidates], batch: tuple[list[Query], list[np.ndarray | Candidates]]
) -> tuple[list[np.ndarray], Reads]:
    """A worker's reads go back with its scores."""
    scorer, pool = shared
    queries, options = batch
    candidates = [listed if isinstance(listed, Candidates) else pool.take(listed) for listed in options]
    step = f"while scoring the batch that starts with molecule {plain_id(queries[0].molecule_id)}"
    with blaming(step), watching(Reads()) as reads:
        return checked_scores(scorer, queries, candidates), reads


def _batches(queries: Sequence[Query], slots: list[int], size: int | None) -> list[list[int]]:
    """Batches of one swap each, ordered so that the same candidates come up in a row and stay cached."""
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
