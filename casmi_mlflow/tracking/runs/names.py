"""Stable, readable MLflow names for things whose own names MLflow refuses."""

import re
from typing import Any

import pandas as pd

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.stats.cells import AXES, LEVELS

_CELL_COLUMNS = ("weight", "mrr", "mrr_low", "mrr_high", "recall")


def legal(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[:240]


def level_name(axis: str, level: str) -> str:
    """One name per level, so that no two collide.

    >>> [level_name("adduct", adduct) for adduct in ("[M+H]+", "[M-H]-", "[M-2H2O+H]+")]
    ['M_plus_H_pos', 'M_minus_H_neg', 'M_minus_2H2O_plus_H_pos']
    >>> level_name("superclass", "Fatty esters"), level_name("superclass", "Fatty/esters")[:13]
    ('Fatty_esters', 'Fatty_esters-')
    """
    if axis == "adduct" and (ion := re.fullmatch(r"\[(.+)\](\d*)([+-])", level)):
        body = ion[1].replace("+", "_plus_").replace("-", "_minus_")
        return f"{body}_{ion[2]}{'pos' if ion[3] == '+' else 'neg'}"
    plain = re.sub(r"[^A-Za-z0-9]+", "_", level).strip("_")[:60]
    return plain if plain and plain.replace("_", " ") == level else f"{plain}-{digest(level)[:4]}"


def cell_metrics(cells: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """The margins and the adduct x energies x tercile cells of a cell table."""
    metrics = {}
    for cell in cells[cells.level.isin([*AXES, "core"])].to_dict("records"):
        name = ".".join(level_name(axis, cell[axis]) for axis in LEVELS[cell["level"]])
        group = "cell" if cell["level"] == "core" else cell["level"]
        metrics[f"{cell['stratum']}/{group}/{name}"] = {column: cell[column] for column in _CELL_COLUMNS}
    return metrics


def class_metrics(classes: pd.DataFrame) -> dict[str, dict[str, float]]:
    return {
        f"{row.stratum}/superclass/{level_name('superclass', row.superclass)}": {
            "isomer_ceiling": row.ceiling,
            "identical_share": row.identical_share,
        }
        for row in classes.itertuples()
    }
