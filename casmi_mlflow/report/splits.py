"""The views of a split and of an export."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from casmi_mlflow.report.page import Page
from casmi_mlflow.splits.export import ExportSettings
from casmi_mlflow.splits.split import Split
from casmi_mlflow.stats.protocol import protocol_of

#: For each stratum, a row for each reason why spectra were left out.
Removals = Mapping[str, list[dict[str, Any]]]


def removal_tables(
    filters: Removals, purge: Removals, left_out: Sequence[Mapping] = ()
) -> dict[str, pd.DataFrame]:
    def table(removals: Removals) -> pd.DataFrame:
        names = protocol_of(removals).deciding_first(removals)
        return pd.DataFrame([{"stratum": name, **row} for name in names for row in removals[name]])

    listed = {"left_out": pd.DataFrame(left_out)} if left_out else {}
    return {"filters": table(filters), "purge": table(purge), **listed}


def add_removals(page: Page, filters: Removals, purge: Removals, brief: bool = False) -> None:
    tables = removal_tables(filters, purge)
    page.heading("What the selectors and filters left")
    page.aside(
        "Rows that each step dropped, and the molecules left after it. Each stratum's rows add up to the "
        "input."
    )
    steps = tables["filters"].rename(columns={"reason": "step", "molecules_left": "molecules left"})
    page.table(steps, brief)
    page.heading("What the purge removed")
    rows = tables["purge"]
    rows = rows[rows.groupby("reason").spectra.transform("sum") > 0]
    rows = rows.assign(text=[f"{row.structures:,} ({row.spectra:,})" for row in rows.itertuples()])
    table = rows.pivot(index="reason", columns="stratum", values="text")
    in_order = table.loc[rows.reason.unique(), rows.stratum.unique()]
    page.table(in_order.rename_axis("structures (spectra)").reset_index(), brief)


def add_left_out(page: Page, molecules: list[dict[str, str]], no_guard: Mapping[str, str]) -> None:
    """Name the molecules of `data.target` that are not asked, and the guards that cannot be had."""
    for name, why in no_guard.items():
        page.text(f"The guard {name} is left out, as {why}.", brief=True)
    if counts := Counter(molecule["reason"] for molecule in molecules).most_common():
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in counts)
        text = f"{len(molecules):,} molecules of data.target are left out ({reasons}). The report lists them."
        page.text(text, brief=True)
    page.table(molecules, folded="The molecules that are left out (also in left_out.csv)")


def add_strata(page: Page, sizes: Mapping[str, Mapping[str, int]]) -> None:
    page.heading("Strata")
    rows = [
        {"stratum": stratum, **{name.replace("_", " "): count for name, count in sizes[stratum].items()}}
        for stratum in protocol_of(sizes).deciding_first(sizes)
    ]
    page.table(rows, brief=True)


def export_page(split: Split, settings: ExportSettings, out: Path, simulated: bool) -> Page:
    page = Page(f"Exported split {split.digest} to {out}", simulated)
    spectra, database = ("mgf", "csv") if settings.format == "mgf" else ("parquet", "parquet")
    steps = []
    if split.purge_settings.scope != "joint":
        steps.append(
            "Train on one stratum's folder at a time: its training set holds the other strata's answers."
        )
    steps.append(f"Run your method on each stratum's test.{spectra}, and save its submission.csv beside it.")
    steps.append(f"Run it on test_swapped.{spectra} too, and save submission_swapped.csv.")
    if settings.unlisted:
        steps.append(f"In unlisted, give your method database.{database} in place of its own database.")
    if settings.known:
        steps.append(
            "Run known last, and reuse nothing from it: its training set holds every stratum's answers."
        )
    steps.append(
        f"Score them with the same data settings: casmi evaluate scorer=submission scorer.path={out}"
    )
    page.items(steps, brief=True)
    return page
