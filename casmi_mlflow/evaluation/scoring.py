"""Fitting one scorer and putting questions to it."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from casmi_mlflow.data.submissions import first_match
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.scorers.blind import Blind, Swapped, blind_scores
from casmi_mlflow.scorers.framework.contract import Candidates, Query, Scorer, as_scorer, checked_scores
from casmi_mlflow.scorers.submission import Submission
from casmi_mlflow.stats.ranks import ABSENT, Place, dense_ranks, place

BATCH = 64
_WORTH_PROCESSES = 64  # batches
_HERE = Compute(workers=1)


class Answer(NamedTuple):
    """One query's scores in the pool's order, and the truth's place. A submission has guesses too.

    ``scores`` give the final order; ``raw`` are the scorer's own, before fill-only tiers were moved back.
    """

    scores: np.ndarray
    raw: np.ndarray
    place: Place
    guesses: list[str] | None = None


@contextmanager
def blaming(step: str) -> Iterator[None]:
    """Report a scorer's own exception as a message that says where it came from."""
    try:
        yield
    except CasmiError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise CasmiError(f"The scorer raised {type(error).__name__} {step}: {error} ({where})") from error


@dataclass
class Fitted:
    """A scorer fitted for one stratum and seed."""

    prepared: PreparedSplit
    stratum: str
    seed: int
    scorer: Scorer
    own_swaps: Sequence[int]

    @classmethod
    def fit(cls, prepared: PreparedSplit, stratum: str, seed: int, target: Any) -> "Fitted":
        swapped = isinstance(target, Swapped)
        scorer, view = as_scorer(target.base if swapped else target), prepared.view(stratum, seed)
        with blaming(f"while fitting on {stratum}"):
            scorer.fit(view)
        if isinstance(scorer, Submission) and scorer.exported_pool not in (None, prepared.pool.digest):
            raise CasmiError(
                f"{scorer.folder} was exported with another pool, which the blind baselines would not see. "
                "Give the pool settings of that export; if your method uses this pool, export again to the "
                "same folder."
            )
        return cls(prepared, stratum, seed, scorer, range(1, prepared.split.swaps + 1) if swapped else [0])

    def answers(self, rows: np.ndarray, swaps: Sequence[int], compute: Compute = _HERE) -> list[list[Answer]]:
        """For each swap, the answer for each of these molecules of the stratum."""
        queries = [self.prepared.queries(self.stratum, swap)[row] for swap in swaps for row in rows]
        if isinstance(self.scorer, Submission):
            truths = self.prepared.split.of(self.stratum).set_index("molecule_id")
            found = [self._guessed(self.scorer, query, truths.loc[query.molecule_id]) for query in queries]
        else:
            scores = self.scores(queries, compute)
            found = [
                ranked(self.prepared, query.molecule_id, row)
                for query, row in zip(queries, scores, strict=True)
            ]
        return [found[i * len(rows) : (i + 1) * len(rows)] for i in range(len(swaps))]

    def scores(self, queries: Sequence[Query], compute: Compute = _HERE) -> list[np.ndarray]:
        members = [self.prepared.pool.members[query.molecule_id] for query in queries]
        if isinstance(self.scorer, Blind):
            column = blind_scores(self.prepared.pool.structures, self.prepared.trained_keys(self.stratum))
            return [column[self.scorer.name][rows] for rows in members]
        batches = _batches(queries, [i for i, rows in enumerate(members) if len(rows)])
        tasks = [([queries[i] for i in batch], [members[i] for i in batch]) for batch in batches]
        compute = compute if self.scorer.parallel else _HERE
        results = [np.zeros(0)] * len(queries)
        shared, threads = (self.scorer, self.prepared.candidates), self.scorer.threads
        small = len(tasks) < _WORTH_PROCESSES and not threads
        for i, found in compute.map(score_batch, shared, tasks, f"Scoring {self.stratum}", small, threads):
            for slot, scores in zip(batches[i], found, strict=True):
                results[slot] = scores
        return results

    def _guessed(self, submission: Submission, query: Query, truth: Any) -> Answer:
        guesses, prepared = submission.guesses.get(query.query_id, []), self.prepared
        keys = [prepared.known_keys.get(guess) for guess in guesses]
        others = [guess if key is None else "" for guess, key in zip(guesses, keys, strict=True)]
        ranks = [keys.index(truth.key) + 1] if truth.key in keys else []
        ranks += filter(None, [first_match(others, {truth.key}, [truth.smiles])])
        slot = {key: -float(i) for i, key in reversed(list(enumerate(keys)))}
        listed = prepared.candidates.keys[prepared.pool.members[query.molecule_id]]
        scores = np.array([slot.get(key, -np.inf) for key in listed])
        return Answer(scores, scores, Place(min(ranks) - 1, 1) if ranks else ABSENT, guesses)


def ranked(prepared: PreparedSplit, molecule: str, raw: np.ndarray) -> Answer:
    """Place the truth, after moving the candidates of fill-only tiers behind the others."""
    scores = raw
    if prepared.pool.levels is not None:
        level = prepared.pool.levels[prepared.pool.members[molecule]]
        if len(set(level)) > 1:
            scores = dense_ranks(scores) - level * float(len(scores))
    return Answer(scores, raw, place(scores, prepared.truth[molecule]))


def score_batch(
    shared: tuple[Scorer, Candidates], task: tuple[list[Query], list[np.ndarray]]
) -> list[np.ndarray]:
    (scorer, pool), (queries, members) = shared, task
    with blaming(f"while scoring the batch that starts with molecule {queries[0].molecule_id}"):
        return checked_scores(scorer, queries, [pool.take(rows) for rows in members])


def _batches(queries: Sequence[Query], slots: list[int]) -> list[list[int]]:
    """Batches of one swap each, ordered so that the same candidates come up in a row and stay cached."""
    passes: dict[str, list[int]] = {}
    for slot in slots:
        passes.setdefault(queries[slot].query_id.removeprefix(queries[slot].molecule_id), []).append(slot)
    longest = max(map(len, passes.values()), default=0)
    return [each[start : start + BATCH] for start in range(0, longest, BATCH) for each in passes.values()]
