"""The competition's metric, MRR@25, with its rules for submission and truth files."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from casmi_mlflow.chem.keys import metric_key, parse
from casmi_mlflow.data.readers.tables import (
    MOLECULE_ID,
    SMILES,
    is_inchikey,
    location,
    read_table,
    require_filled,
    shown,
)
from casmi_mlflow.data.readers.values import is_missing
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.stats.ranks import SLOTS

_SUBMISSION = ("smiles", "guesses", "predictions", "prediction", "predicted_smiles", *SMILES)
# Keys are last, and listed only so that the message can say what is wrong with them.
_TRUTH = ("smiles", "truth", "true_smiles", *SMILES, "inchikey", "inchikey14", "key")


def read_submission(path: Path) -> dict[str, list[str]]:
    """Each molecule's guesses, best first. A file that Kaggle would reject for its rows is an error."""
    what = "submission"
    submission = {}
    for line, molecule, text in _read(path, what, _SUBMISSION).itertuples():
        guesses = _pieces(text, ";")
        if not 0 < len(guesses) <= SLOTS:
            raise CasmiError(
                f"{location(path, what, line)}: molecule {molecule} has {len(guesses) or 'no'} guesses. "
                f"Give 1 to {SLOTS} SMILES joined by ';': Kaggle rejects the file otherwise."
            )
        submission[molecule] = guesses
    all_guesses = [guess for guesses in submission.values() for guess in guesses]
    if all(map(is_inchikey, all_guesses)):
        raise CasmiError(
            f"The {what} {path} holds InChIKeys, such as {shown(all_guesses[0])}, which never match. "
            "Give SMILES."
        )
    if not any(map(parse, all_guesses)):
        warn(
            f"No guess in {path} is a readable SMILES; the first is {shown(all_guesses[0])}. "
            "Join SMILES by ';'."
        )
    return submission


def read_truth(path: Path) -> dict[str, list[str]]:
    """Each molecule's true SMILES. Any one of them counts as a match."""
    what = "truth file"
    truth = {}
    for line, molecule, text in _read(path, what, _TRUTH).itertuples():
        truth[molecule] = _pieces(text, ",")
        for smiles in truth[molecule] or [""]:
            if is_inchikey(smiles):
                raise CasmiError(
                    f"{location(path, what, line)}: molecule {molecule} has the InChIKey {shown(smiles)} "
                    "where a SMILES is expected. Give SMILES: the metric makes its own keys."
                )
            if parse(smiles) is None:
                raise CasmiError(
                    f"{location(path, what, line)}: molecule {molecule} has {shown(smiles)}, which is not a "
                    "readable SMILES. Give one SMILES, or several joined by commas."
                )
    return truth


def first_match(
    guesses: Sequence[str], truth_keys: Collection[str], truth_smiles: Sequence[str]
) -> int | None:
    """The rank, from 1, of the first guess with a true key. Every guess before it uses up a rank.

    >>> first_match(["C1CC", "CCN", "OCC"], {"LFQSCWFLJHTTHZ"}, ["CCO"])
    3
    """
    # Keying is slow, and only a guess with the truth's heavy atoms can share its key.
    wanted = [_heavy_atoms(smiles) for smiles in truth_smiles]
    for rank, guess in enumerate(guesses, 1):
        atoms = _heavy_atoms(guess)
        if atoms is not None and atoms in wanted and (key := metric_key(guess)) and key in truth_keys:
            return rank
    return None


def score_files(truth: Path, submission: Path) -> dict[str, Any]:
    """The official score. A molecule that the submission lacks scores 0; unknown ids are ignored."""
    answers = read_truth(truth)
    guesses = read_submission(submission)
    total = 0.0
    for molecule, structures in answers.items():
        keys = {smiles: metric_key(smiles) or "" for smiles in structures}
        if keyless := [smiles for smiles, key in keys.items() if not key]:
            raise CasmiError(
                f"The truth file {truth}: molecule {molecule} has {shown(keyless[0])}, which has no key. "
                "Give a complete structure, without wildcard atoms."
            )
        rank = first_match(guesses.get(molecule, ()), set(keys.values()), structures)
        total += 1 / rank if rank else 0.0
    return {
        "mrr": total / len(answers),
        "molecules": len(answers),
        "missing": sum(molecule not in guesses for molecule in answers),
        "unknown_ids": [molecule for molecule in guesses if molecule not in answers],
    }


def _read(path: Path, what: str, aliases: Sequence[str]) -> pd.DataFrame:
    table = read_table(path, what, {"molecule_id": MOLECULE_ID, "smiles": aliases}, ["molecule_id", "smiles"])
    ids = table["molecule_id"]
    require_filled(ids, path, what)
    if len(repeated := ids[ids.duplicated()]):
        raise CasmiError(
            f"{location(path, what, repeated.index[0])}: molecule {repeated.iloc[0]} is repeated. "
            "Give each molecule one row."
        )
    return table


def _pieces(text: str, separator: str) -> list[str]:
    return [] if is_missing(text) else [piece for piece in map(str.strip, text.split(separator)) if piece]


def _heavy_atoms(smiles: str) -> Counter[int] | None:
    mol = parse(smiles)
    return None if mol is None else Counter(z for atom in mol.GetAtoms() if (z := atom.GetAtomicNum()) > 1)
