"""The competition's metric, MRR@25, with its rules for submission and truth files."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.chem.keys import is_same, names_key_of, parse, plain_key
from casmi_mlflow.data.readers import MOLECULE_ID, SMILES
from casmi_mlflow.data.readers.opening import location
from casmi_mlflow.data.readers.scores import is_long_table, no_query_error, read_scores, top_hits_only
from casmi_mlflow.data.readers.tables import as_asked, has_columns, read_table, require_filled, written_names
from casmi_mlflow.data.readers.values import is_inchikey, is_missing, shown
from casmi_mlflow.data.writing import as_it_was
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.stats.bootstrap import BootstrapSettings
from casmi_mlflow.stats.ranks import SLOTS, place, reciprocal_rank

# A file may hold both the truth and the guesses, so the names that say which come before the plain one.
_SUBMISSION = ("predicted_smiles", "guesses", "predictions", "smiles", "prediction", *SMILES)
_OUR_ANNOTATIONS = {name: (name,) for name in ("guesses", "chance_right", "problem")}
_BOOTSTRAP = BootstrapSettings(resamples=10_000, seed=0, confidence=0.95, small_cell=0)
# Keys are last, and listed only so that the message can say what is wrong with them.
_TRUTH = ("true_smiles", "smiles", "truth", *SMILES, "inchikey", "inchikey14", "key")


def score_in_detail(truth: Path, submission: Path) -> dict[str, Any]:
    """Score a submission, or a long table of scores, by the competition's metric.

    A molecule that it lacks scores 0, and unknown ids are ignored. ``per_molecule`` is a frame of ranks.
    """
    answers = read_truth(truth)
    is_long = is_long_table(submission)
    if is_long:
        ranked = _from_scores(submission, answers)
    else:
        lists = read_submission(submission, asked=answers)
        ranked = {name: (own, -np.arange(len(own))) for name, own in lists.items()}
    if ranked.keys().isdisjoint(answers):
        raise no_query_error(submission, ranked, answers)
    matches_truth = _is_same_or_its_key if is_long else is_same  # the metric takes a key for a bad SMILES
    places = []
    for molecule, structures in answers.items():
        if keyless := [smiles for smiles in structures if not plain_key(smiles)]:
            raise CasmiError(
                f"The truth file {truth}: molecule {molecule} has {shown(keyless[0])}, which has no key. "
                "Give a complete structure, without wildcard atoms."
            )
        guesses, scores = ranked.get(molecule, ([], np.zeros(0)))
        is_right = (any(matches_truth(guess, one) for one in structures) for guess in guesses)
        places.append(place(scores, next((i for i, right in enumerate(is_right) if right), -1)))
    better, tied = np.array(places).T
    rr = reciprocal_rank(better, tied)
    # Ids that share a structure, as its several spectra do, are drawn together.
    mrr = _BOOTSTRAP.mean(rr, "score", groups=[plain_key(own[0]) for own in answers.values()])
    rank = pd.Series(better + 1, dtype="Int64").where(tied > 0)
    answered = [molecule in ranked for molecule in answers]
    return {
        **mrr.as_mrr(),
        "molecules": len(answers),
        "missing": answered.count(False),
        "unknown_ids": [molecule for molecule in ranked if molecule not in answers],
        "per_molecule": pd.DataFrame(
            {"molecule_id": list(answers), "rr": rr, "rank": rank, "tied": tied, "answered": answered}
        ),
    }


def read_submission(path: Path, kaggle: bool = True, asked: Collection[str] = ()) -> dict[str, list[str]]:
    """Read each molecule's guesses, best first. A file that Kaggle would reject for its rows is an error.

    Outside ``kaggle`` a row may have any number, and an empty place is a guess that cannot be read.
    """
    what = "submission"
    submission = {}
    rows = _read(path, what, _SUBMISSION)
    if has_columns(path, what, _OUR_ANNOTATIONS):
        rows = rows.assign(molecule_id=rows.molecule_id.map(as_it_was))[rows.smiles != ""]
    for line, molecule, text in rows.assign(molecule_id=as_asked(rows.molecule_id, asked)).itertuples():
        guesses = _pieces(text, ";")
        if guesses and not kaggle:
            guesses = [piece.strip() or "?" for piece in text.rstrip("; ").split(";")]
        if kaggle and not 0 < len(guesses) <= SLOTS:
            raise CasmiError(
                f"{location(path, what, line)}: molecule {molecule} has {len(guesses) or 'no'} guesses. "
                f"Give 1 to {SLOTS} SMILES joined by ';': Kaggle rejects the file otherwise."
            )
        submission[molecule] = guesses
    all_guesses = [guess for guesses in submission.values() for guess in guesses]
    if not all_guesses:
        raise CasmiError(f"The {what} {path} has no guess for any molecule.")
    if all(map(is_inchikey, all_guesses)):
        raise CasmiError(
            f"The {what} {path} holds InChIKeys, such as {shown(all_guesses[0])}, which never match. "
            "Give SMILES."
        )
    if not any(map(parse, all_guesses)):
        column = written_names(path, what, {"smiles": _SUBMISSION})["smiles"]
        raise CasmiError(
            f"No guess in the column {column} of {path} is a readable SMILES; the first is "
            f"{shown(all_guesses[0])}. Join SMILES by ';'."
        )
    return submission


def read_truth(path: Path) -> dict[str, list[str]]:
    """Read each molecule's true SMILES. Any one of them counts as a match."""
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


def read_truth_rows(path: Path) -> pd.Series:
    """Read each molecule's one true SMILES as written, by id. An unreadable one is left to the caller."""
    table = _read(path, "truth file", _TRUTH).set_index("molecule_id").smiles
    if table.map(is_inchikey).any() or table.str.contains(",").any():
        raise CasmiError(
            f"The truth file {path} must give each molecule one SMILES, and not a key or several."
        )
    return table


def _from_scores(path: Path, asked: Collection[str]) -> dict[str, tuple[list[str], np.ndarray]]:
    """Return each molecule's distinct candidates, best first, with their scores."""
    table = read_scores(path, asked).sort_values("score", ascending=False, kind="stable")
    for warning in top_hits_only(table, path):
        warn(warning)
    same = [text if is_inchikey(text) else plain_key(text) or text for text in table.candidate]
    table = table.assign(same=same).drop_duplicates(["molecule_id", "same"])
    groups = table.groupby("molecule_id")
    return {name: (rows.candidate.tolist(), rows.score.to_numpy()) for name, rows in groups}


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


def _is_same_or_its_key(guess: str, truth: str) -> bool:
    return names_key_of(guess, truth) if is_inchikey(guess) else is_same(guess, truth)


def _pieces(text: str, separator: str) -> list[str]:
    return [] if is_missing(text) else [piece for piece in map(str.strip, text.split(separator)) if piece]
