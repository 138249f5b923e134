"""Holding ranked lists against the truth. Nothing before this step knows it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

from casmi_mlflow.chem.key_cache import has_key
from casmi_mlflow.chem.keys import parse, plain_key
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.scorers.framework.answering import IN_PROCESS, Answerer, RankedList, ask
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.stats.ranks import MRR, Metric, Place, place


class Marked(NamedTuple):
    """``truth`` is its position among the list's entries, or -1 if the method did not offer it."""

    ranking: RankedList
    truth: int
    place: Place


#: One answer for each molecule, from one fit and one version of the queries.
Round = Sequence[Marked]


class Truth(NamedTuple):
    """``written`` is the structure as its source draws it. An empty ``key`` matches nothing."""

    key: str
    smiles: str
    written: str
    by_plain_key: bool = False

    def is_guessed_by(self, guess: str, key: str | None) -> bool:
        """``key`` is what the guess is taken for, or None. The metric has the last word on a SMILES."""
        if not guess:
            return key in (self.key, plain_key(self.smiles), plain_key(self.written))
        if self.by_plain_key:
            return key == self.key
        return key in (None, self.key) and has_key(guess, self.key, self.written)


def mark(ranking: RankedList, truth: Truth) -> Marked:
    if not truth.key:
        position = -1
    elif ranking.raw is None:  # guesses are keyed only here, where the truth shows which few could match
        guessed = (i for i in ranking.best_first() if truth.is_guessed_by(ranking.smiles[i], ranking.keys[i]))
        position = next(guessed, -1)
    else:
        matches = np.flatnonzero((ranking.keys == truth.key) & ranking.offered).tolist()
        position = max(matches, key=lambda i: ranking.scores[i], default=-1)
    return Marked(ranking, position, place(ranking.scores, position))


def marked_rounds(
    answerer: Answerer, questions: Questions, swaps: Sequence[int], compute: Compute = IN_PROCESS
) -> list[Round]:
    """Return a round for each swap."""
    truths = truths_of(questions)
    return [list(map(mark, rankings, truths)) for rankings in ask(answerer, questions, swaps, compute)]


def truths_of(questions: Questions) -> list[Truth]:
    """A record that cannot be used has no key here, and so scores 0 with any method."""
    table = questions.answer_key
    keys = table.key.where(table.problem == "", "") if "problem" in table else table.key
    rows = zip(keys, table.smiles, table.get("written", table.smiles), strict=True)
    return [Truth(*row, questions.pool.has_plain_keys) for row in rows]


def mean_over(rounds: Sequence[Round], metric: Metric = MRR) -> np.ndarray:
    """Return each molecule's value, averaged over the rounds."""
    places = np.array([[answer.place for answer in answers] for answers in rounds])
    return metric.of(places[..., 0], places[..., 1]).mean(axis=0)


def best_rival(answer: Marked) -> str:
    """Return the SMILES of the best wrong structure, or ""."""
    wrong = [position for position in answer.ranking.best_first()[:2] if position != answer.truth]
    return answer.ranking.smiles[wrong[0]] if wrong else ""


def formula_first(answer: Marked, formula: str) -> float:
    """Return the share of the structures ranked first that have the true formula."""
    ranking = answer.ranking
    if not ranking.offered.any():
        return 0.0

    def is_right(position: Any) -> bool:
        stated = ranking.formulas[position]
        if stated is None and position == answer.truth:
            return True
        mol = None if stated else parse(ranking.smiles[position])
        return (stated or (mol and CalcMolFormula(mol))) == formula

    return float(np.mean(list(map(is_right, np.flatnonzero(ranking.scores == ranking.scores.max())))))


def top_two_margin(ranking: RankedList) -> float:
    """Return how far the best score is above the next. Guesses have none."""
    if ranking.raw is None:
        return np.nan
    if ranking.by_adduct:  # scores under different adducts cannot be compared
        return top_two_margin(ranking.leading()[1])
    if not ranking.offered.any():
        return -np.inf
    best, second = np.append(ranking.raw[ranking.best_first()], -np.inf)[:2]
    return 0.0 if best == second else best - second


def flagged_decoy_auc(scores: np.ndarray, is_flagged: np.ndarray, likeness: np.ndarray) -> float:
    """Return the chance that a flagged decoy outranks another that is at least as like the truth, or NaN.

    Flagged decoys tend to share the truth's chemistry, so over all pairs an honest scorer favours them too.
    scikit-learn's AUROC is over all pairs, and so cannot serve.
    """
    own, others = scores[is_flagged, None], scores[~is_flagged]
    wins = (own > others) + (own == others) / 2
    counted = wins[likeness[is_flagged, None] <= likeness[~is_flagged]]
    return counted.mean() if len(counted) else np.nan
