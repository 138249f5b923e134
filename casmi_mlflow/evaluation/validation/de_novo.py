"""How close a method's first guesses come to the truth, by MassSpecGym's definitions."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from casmi_mlflow.chem.fingerprints import fingerprint, tanimoto
from casmi_mlflow.chem.keys import parse
from casmi_mlflow.chem.mces.distance import least_distance
from casmi_mlflow.evaluation.marking import Marked, Round, Truth, truths_of
from casmi_mlflow.scorers.framework.questions import Questions

TOP = (1, 10)
COLUMNS = tuple(f"{name}_{k}" for name in ("tanimoto", "mces") for k in TOP)
#: The distance of a guess that cannot be read, or of none.
INVALID = 100.0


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
    measured = molecules.filter(COLUMNS).dropna(axis=1)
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
