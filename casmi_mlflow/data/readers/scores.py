"""Tables of scores made elsewhere: per candidate, or per molecular formula."""

from pathlib import Path

import numpy as np
import pandas as pd

from casmi_mlflow.data.readers.tables import (
    INCHIKEY,
    MOLECULE_ID,
    SMILES,
    location,
    numbers,
    read_table,
    require_filled,
    shown,
)
from casmi_mlflow.runtime.errors import CasmiError

# SMILES come before keys: a plain InChIKey is not always the metric's key.
_CANDIDATE = (
    "candidate", "candidate_smiles", *SMILES, "candidate_key", "key", "metric_key", "inchikey14", "inchikey",
)  # fmt: skip
_FORMULA = ("formula", "molecular_formula", "candidate_formula", "predicted_formula")
_SCORE = ("score", "scores", "probability", "prob", "similarity", "prediction", "pred")


def read_scores(path: Path) -> pd.DataFrame:
    """``molecule_id``, ``candidate`` (a SMILES or a 14-letter key) and a finite ``score``."""
    table = _read(path, "score table", "candidate", _CANDIDATE, score_required=True)
    table["candidate"] = [
        key[1] if (key := INCHIKEY.fullmatch(text)) else text for text in table["candidate"]
    ]
    return table


def read_formulas(path: Path) -> pd.DataFrame:
    """``molecule_id``, ``formula`` and ``score``. Without scores that column is NaN, and order is rank."""
    return _read(path, "formula table", "formula", _FORMULA, score_required=False)


def _read(path: Path, what: str, name: str, aliases: tuple[str, ...], score_required: bool) -> pd.DataFrame:
    columns = {"molecule_id": MOLECULE_ID, name: aliases, "score": _SCORE, "rank": ("rank",)}
    table = read_table(path, what, columns, ["molecule_id", name, *(["score"] if score_required else [])])
    require_filled(table["molecule_id"], path, what)
    require_filled(table[name], path, what)
    scores = np.full(len(table), np.nan)
    if "score" in table:
        scores = numbers(table["score"], path, what)
        if len(bad := table.index[~np.isfinite(scores)]):
            row = table.loc[bad[0]]
            raise CasmiError(
                f"{location(path, what, bad[0])}: molecule {row['molecule_id']} has the score "
                f"{shown(row['score'])}. Give every row a finite number."
            )
    elif "rank" in table:
        table = table.iloc[np.argsort(numbers(table["rank"], path, what), kind="stable")]
    return table[["molecule_id", name]].assign(score=scores).reset_index(drop=True)
