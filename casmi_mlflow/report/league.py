"""A table of runs for the terminal, Markdown, LaTeX or a spreadsheet, and its figures for print."""

import html
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

from casmi_mlflow.data.writing import csv_text
from casmi_mlflow.report import figures
from casmi_mlflow.report.page import interval_of, with_interval
from casmi_mlflow.runtime.files import replacing
from casmi_mlflow.runtime.settings import flatten

Rows = Sequence[Mapping[str, Any]]
FORMATS = {"markdown": "md", "latex": "tex", "csv": "csv"}
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    '"': "''",
}
_ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿß"
_LINES = ("-", "--", ":", "-.")


def shown_rows(rows: Rows) -> list[dict[str, str]]:
    """Turn the rows into text, less the columns that no run fills."""
    shown = list(map(_shown, rows))
    names = dict.fromkeys(name for row in shown for name in row)
    columns = [name for name in names if any(row.get(name) for row in shown)]
    return [{name: row.get(name, "") for name in columns} for row in shown]


def _shown(row: Mapping[str, Any]) -> dict[str, str]:
    best_blind = max(row["blind"], key=row["blind"].get)
    paired, clean = row["delta"] is not None, row.get("mrr_clean")
    numbers = {
        **{f"hit@{k}": row[f"hit_{k}"] for k in (1, 5, 20)},
        **row.get("guards", {}),
        "mixture": row.get("mixture"),
        **{f"{name}@{k}": row.get(f"{name.lower()}_{k}") for name in ("Tanimoto", "MCES") for k in (1, 10)},
    }
    return {
        "method": " ".join(row["name"].split()),
        "MRR@25 (interval)": interval_of(row, "mrr"),
        "champion by rule": ", ".join(row["champion_of"]),
        "its gain": row.get("gain") or "",
        "verdict": row["verdict"] or "",
        "difference to best (interval)": interval_of(row, "delta", "+"),
        "p (Holm)": _p_text(row["p_holm"]) if paired else "",
        "wins/losses": f"{row['wins']}/{row['losses']}" if paired else "",
        **{name: "" if value is None else f"{value:.3f}" for name, value in numbers.items()},
        **{
            f"{name} (99.9% BCa)": with_interval(one["value"], one["bca_low"], one["bca_high"])
            for name, one in row.get("massspecgym", {}).items()
        },
        "leaked": "" if row.get("leaked") is None else f"{row['leaked']:.0%}",
        "MRR on the rest (n)": "" if clean is None else f"{clean:.3f} ({row['clean_molecules']:,})",
        "best blind": f"{row['blind'][best_blind]:.3f} {best_blind}",
        "training": row["training"],
    }


def formatted(rows: Rows, kind: str) -> str:
    if kind == "csv":
        flat = [flatten({**row, "champion_of": " ".join(row["champion_of"])}) for row in rows]
        return csv_text(pd.DataFrame(flat))
    # The escaping is ours, since tabulate escapes nothing in Markdown and too little in LaTeX.
    style, escaped = ("pipe", _markdown) if kind == "markdown" else ("latex_raw", _latex)
    table = [{escaped(name): escaped(cell) for name, cell in row.items()} for row in shown_rows(rows)]
    sides = ["left"] + ["right"] * (len(table[0]) - 1)
    return tabulate(table, "keys", style, colalign=sides, disable_numparse=True) + "\n"


def write_all(
    folder: Path, rows: Rows, pairs: pd.DataFrame, curves: Sequence[np.ndarray], simulated: bool
) -> list[Path]:
    texts = {f"table.{suffix}": formatted(rows, kind) for kind, suffix in FORMATS.items()}
    for name, text in (texts | {"pairs.csv": csv_text(pairs)}).items():
        with replacing(folder / name) as scratch:
            scratch.write_text(text, encoding="utf-8")
    names = [" ".join(row["name"].split())[:40] for row in rows]
    with figures.canvas(1, 3.2 + 0.1 * len(rows), simulated, files=folder / "top_k") as drawing:
        (axis,) = drawing.axes
        lines = [
            axis.plot(np.arange(1, len(curve) + 1), curve, _LINES[i % 4], color=figures.SERIES[i % 6])[0]
            for i, curve in enumerate(curves)
        ]
        axis.set(xlabel="k", ylabel="share of truths in the first k", xticks=[1, 5, 10, 15, 20, 25])
        axis.set_ylim(0, 1)
        axis.figure.legend(lines, [f" {name}" for name in names], loc="outside lower center", ncols=2)
    with figures.canvas(1, 1.2 + 0.3 * len(rows), simulated, files=folder / "forest") as drawing:
        (axis,) = drawing.axes
        for y, row in enumerate(rows):
            figures.draw_interval(axis, y, (row["mrr"], row["mrr_low"], row["mrr_high"]))
        chances = [row["blind"]["chance"] for row in rows]
        chance = axis.plot(chances, range(len(rows)), "x", color=figures.BLIND)
        axis.set_yticks(range(len(rows)), names)
        axis.set(xlabel="MRR@25, with its interval", ylim=(len(rows) - 0.5, -0.5))
        axis.figure.legend(chance, ["chance"], loc="outside lower right")
    drawn = [f"{name}.{suffix}" for name in ("top_k", "forest") for suffix in figures.VECTOR_FORMATS]
    return [folder / name for name in (*texts, "pairs.csv", *drawn)]


def _p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", html.escape(text, quote=False))


def _latex(text: str) -> str:
    """A character that plain LaTeX has no glyph for is spelt as its code point."""
    return "".join(
        _LATEX.get(mark, mark) if " " <= mark <= "~" or mark.lower() in _ACCENTED else f"(U+{ord(mark):04X})"
        for mark in text
    )
