"""Holding ranked lists against the truth. Nothing before this step knows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from casmi_mlflow.chem.keys import identify
from casmi_mlflow.data.submissions import first_match
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.scorers.framework.answering import IN_PROCESS, Answerer, RankedList
from casmi_mlflow.scorers.framework.task import Task
from casmi_mlflow.stats.metrics import MRR, Metric
from casmi_mlflow.stats.ranks import Place, place


class Marked(NamedTuple):
    """``truth`` is its position among the list's entries, or -1 if the method did not offer it."""

    ranking: RankedList
    truth: int
    place: Place


#: One answer for each molecule, from one fit and one version of the queries.
Round = Sequence[Marked]


def mark(ranking: RankedList, key: str, smiles: str) -> Marked:
    matches = np.flatnonzero((ranking.keys == key) & ranking.offered).tolist()
    # Added structures are keyed only here, where the truth shows which few could match.
    added = range(len(ranking.members), len(ranking.keys))
    if unkeyed := [position for position in added if ranking.keys[position] is None]:
        rank = first_match(ranking.smiles[unkeyed].tolist(), {key}, [smiles])
        matches += [unkeyed[rank - 1]] if rank else []
    truth = max(matches, key=lambda position: ranking.scores[position], default=-1)
    return Marked(ranking, truth, place(ranking.scores, truth))


@dataclass(frozen=True)
class Examiner:
    """Asks about some of a task's molecules. ``truths`` has their ``key`` and ``smiles``, indexed by row."""

    task: Task
    truths: pd.DataFrame

    def rounds(self, answerer: Answerer, swaps: Sequence[int], compute: Compute = IN_PROCESS) -> list[Round]:
        """A round for each swap."""
        queries = [self.task.queries(swap)[row] for swap in swaps for row in self.truths.index]
        rankings = iter(answerer.answer(self.task, queries, compute))
        truths = list(zip(self.truths.key, self.truths.smiles, strict=True))
        return [[mark(next(rankings), key, smiles) for key, smiles in truths] for _ in swaps]


def mean_over(rounds: Sequence[Round], metric: Metric = MRR) -> np.ndarray:
    """Each molecule's value, averaged over the rounds."""
    places = np.array([[answer.place for answer in answers] for answers in rounds])
    return metric.of(places[..., 0], places[..., 1]).mean(axis=0)


def best_rival(answer: Marked) -> str:
    """The SMILES of the best wrong structure, or ""."""
    wrong = [position for position in answer.ranking.best_first()[:2] if position != answer.truth]
    return answer.ranking.smiles[wrong[0]] if wrong else ""


def formula_first(answer: Marked, formula: str) -> float:
    """The share of the structures ranked first that have the true formula."""
    ranking = answer.ranking
    if not ranking.offered.any():
        return 0.0

    def is_right(position: Any) -> bool:
        stated = ranking.formulas[position]
        if stated is None and position == answer.truth:
            return True
        return (stated or identify(ranking.smiles[position]).formula) == formula

    return float(np.mean(list(map(is_right, np.flatnonzero(ranking.scores == ranking.scores.max())))))


def top_two_margin(ranking: RankedList) -> float:
    """How far the best score is above the next. Guesses have none."""
    if ranking.raw is None:
        return np.nan
    if not len(ranking.raw):
        return -np.inf
    best, second = np.append(ranking.raw[ranking.best_first()], -np.inf)[:2]
    return 0.0 if best == second else best - second


def flagged_decoy_auc(scores: np.ndarray, is_decoy: np.ndarray, is_flagged: np.ndarray) -> float:
    """The chance that a flagged decoy outranks another decoy; NaN without both kinds."""
    flagged, others = scores[is_decoy & is_flagged], np.sort(scores[is_decoy & ~is_flagged])
    if not len(flagged) or not len(others):
        return np.nan
    beaten, beaten_or_tied = others.searchsorted(flagged), others.searchsorted(flagged, "right")
    return (beaten + beaten_or_tied).mean() / (2 * len(others))
