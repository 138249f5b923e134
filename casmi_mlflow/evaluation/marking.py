"""Holding ranked lists against the truth. Nothing before this step knows it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

from casmi_mlflow.chem.fingerprints import fingerprint, tanimoto
from casmi_mlflow.chem.keys import has_key, parse, plain_key
from casmi_mlflow.chem.mces.distance import least_distance
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.scorers.framework.answering import IN_PROCESS, Answerer, RankedList, ask
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.stats.ranks import MRR, Metric, Place, place

#: The first guesses among which MassSpecGym measures closeness to the truth.
TOP = (1, 10)
_DE_NOVO_COLUMNS = tuple(f"{name}_{k}" for name in ("tanimoto", "mces") for k in TOP)
#: The distance of a guess that cannot be read, or of none.
INVALID = 100.0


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
        matches = ((ranking.keys == truth.key) & ranking.offered).nonzero()[0].tolist()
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


def de_novo_columns(questions: Questions, answers: Round, top: Sequence[int] = TOP) -> dict[str, np.ndarray]:
    """Return the best Tanimoto similarity and the least MCES distance among each molecule's first guesses.

    Tied guesses come in the pool's seeded order. There are no columns for a list of bare keys.
    """
    truths = truths_of(questions)
    guesses = [_first_guesses(questions, *pair, max(top)) for pair in zip(answers, truths, strict=True)]
    if any("" in own for own in guesses):
        return {}
    cases = [(_drawn(truth), own) for truth, own in zip(truths, guesses, strict=True)]
    measure = partial(_closeness, top)
    rows = questions.resources.compute.each(measure, cases, "De novo metrics", chunk=200, min_chunks=10)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def de_novo_means(molecules: pd.DataFrame) -> dict[str, float]:
    """Return the means of those columns that every molecule has."""
    measured = molecules.filter(_DE_NOVO_COLUMNS).dropna(axis=1)
    return {name: float(measured[name].mean()) for name in measured} if len(measured) else {}


def _drawn(truth: Truth) -> str:
    """Return the truth in the form that its identity goes by."""
    if not truth.key:
        return ""
    return truth.written if truth.by_plain_key else truth.smiles


def _first_guesses(questions: Questions, answer: Marked, truth: Truth, count: int) -> list[str]:
    ranking, guesses = answer.ranking, []
    for position in ranking.best_first()[:count]:
        if position == answer.truth and not truth.by_plain_key:  # in whichever tautomer it was guessed
            guesses.append(truth.smiles)
        elif truth.by_plain_key and ranking.raw is not None and position < len(ranking.members):
            guesses.append(questions.pool.structures.written.iat[ranking.members[position]])
        else:
            guesses.append(ranking.smiles[position])
    return guesses


def _closeness(top: Sequence[int], case: tuple[str, list[str]]) -> dict[str, float]:
    truth, guesses = case
    mols = list(map(parse, guesses)) if truth else []
    row: dict[str, float] = {}
    similarity, distance, seen = 0.0, INVALID, 0
    for k in sorted(top):
        if valid := [i for i in range(seen, min(k, len(mols))) if mols[i] is not None]:
            prints = np.array([fingerprint(mol) for mol in (parse(truth), *(mols[i] for i in valid))])
            similarity = max(similarity, tanimoto(prints[:1], prints[1:]).max())
            distance = least_distance(truth, [guesses[i] for i in valid], at_most=distance)
        row |= {f"tanimoto_{k}": float(similarity), f"mces_{k}": distance}
        seen = k
    return row
