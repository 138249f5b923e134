"""The views of a split and of an export."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from casmi_mlflow.report.page import Page
from casmi_mlflow.splits.export import ExportSettings
from casmi_mlflow.splits.split import Split

#: For each stratum, a row for each reason why spectra were left out.
Removals = Mapping[str, list[dict[str, Any]]]


def removal_tables(filters: Removals, purge: Removals) -> dict[str, pd.DataFrame]:
    return {
        name: pd.DataFrame(
            [{"stratum": stratum, **row} for stratum, rows in removals.items() for row in rows]
        )
        for name, removals in (("filters", filters), ("purge", purge))
    }


def add_removals(page: Page, filters: Removals, purge: Removals, brief: bool = False) -> None:
    tables = removal_tables(filters, purge)
    page.heading("What the selectors and filters left")
    page.text(
        "Rows that each step dropped, and the molecules left after it. Each stratum's rows add up to the "
        "input.",
        tone="quiet",
    )
    page.table(
        tables["filters"].rename(columns={"reason": "step", "molecules_left": "molecules left"}), brief
    )
    page.heading("What the purge removed")
    rows = tables["purge"]
    rows = rows[rows.groupby("reason").spectra.transform("sum") > 0]
    rows = rows.assign(text=[f"{row.structures:,} ({row.spectra:,})" for row in rows.itertuples()])
    table = rows.pivot(index="reason", columns="stratum", values="text")
    in_order = table.loc[rows.reason.unique(), rows.stratum.unique()]
    page.table(in_order.rename_axis("structures (spectra)").reset_index(), brief)


def add_strata(page: Page, sizes: Mapping[str, Mapping[str, int]]) -> None:
    page.heading("Strata")
    rows = [
        {"stratum": stratum, **{name.replace("_", " "): count for name, count in counts.items()}}
        for stratum, counts in sizes.items()
    ]
    page.table(rows, brief=True)


def export_page(split: Split, settings: ExportSettings, out: Path, simulated: bool) -> Page:
    page = Page(f"Exported split {split.digest} to {out}", simulated)
    steps = [
        "Run your method on each stratum's test.parquet, and save its submission.csv beside it.",
        "Run it on test_swapped.parquet too, and save submission_swapped.csv.",
        f"Score them with the same data settings: casmi evaluate scorer=submission scorer.path={out}",
    ]
    if split.purge_settings.scope != "joint":
        steps.insert(
            0, "Train on one stratum's folder at a time: its training set holds the other strata's answers."
        )
    if settings.unlisted:
        steps.insert(-1, "In unlisted, give your method database.parquet in place of its own database.")
    if settings.known:
        steps.insert(
            -1, "Run known last, and reuse nothing from it: its training set holds every stratum's answers."
        )
    if settings.format == "mgf":
        steps = [
            step.replace("database.parquet", "database.csv").replace(".parquet", ".mgf") for step in steps
        ]
    page.items(steps, brief=True)
    return page
