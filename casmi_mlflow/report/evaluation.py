"""The view of an evaluation on a split."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.data.writing import write_csv
from casmi_mlflow.diagnostics.assessment import Assessment, Diagnosis
from casmi_mlflow.diagnostics.explanation import Explanation
from casmi_mlflow.evaluation.validation.outcomes import MISS_CAUSES
from casmi_mlflow.evaluation.validation.smoke import Smoke
from casmi_mlflow.evaluation.validation.summary import Summary, by_scenario
from casmi_mlflow.evaluation.value import CLEAN, Evaluation
from casmi_mlflow.report import figures
from casmi_mlflow.report.molecules import add_molecules, worst_first
from casmi_mlflow.report.page import Page, interval_of
from casmi_mlflow.report.prediction import add_reliability
from casmi_mlflow.report.splits import add_left_out, add_removals, removal_tables
from casmi_mlflow.stats.casemix import NOT_ESTIMABLE
from casmi_mlflow.stats.cells import AXES
from casmi_mlflow.stats.mixture import UNLISTED_CAVEAT
from casmi_mlflow.stats.protocol import KNOWN, SCENARIO_LABELS, SCENARIOS, UNLISTED
from casmi_mlflow.stats.ranks import IN_CELLS, METRICS

#: The columns of the replicates that figures show, with their labels.
_OWN = {"mrr": "scorer", "mrr_standardised": "standardised"}
_BLIND = {"swapped_mrr": "swapped", "chance_mrr": "chance"}


def write_replicates(summary: Summary, folder: Path) -> None:
    compact = summary.replicates.astype(dict.fromkeys(summary.replicates.select_dtypes("number"), "float32"))
    compact.to_parquet(folder / "bootstrap.parquet", index=False)


def write_details(folder: Path, evaluation: Evaluation, assessment: Assessment) -> dict[str, pd.DataFrame]:
    """Write the artifacts that are too long to read, and return the tables to publish."""
    write_replicates(assessment.summary, folder)
    scenarios = assessment.scenario_replicates.astype("float32")
    scenarios.to_parquet(folder / "scenario_bootstrap.parquet", index=False)
    write_csv(assessment.diagnosis.risk, folder / "risk_coverage.csv")
    return {
        "cells": assessment.summary.cells,
        "classes": assessment.diagnosis.by_class,
        "mass_bands": assessment.diagnosis.by_mass,
        **removal_tables(evaluation.info.filters, evaluation.info.purge, evaluation.info.left_out),
        "molecules": worst_first(evaluation),
        "scenarios": by_scenario(evaluation).reset_index(),
    }


def add_headline(page: Page, evaluation: Evaluation, assessment: Assessment) -> None:
    info, summary = evaluation.info, assessment.summary
    own = summary.strata[info.protocol.deciding]
    best = max(own["blind"], key=own["blind"].get)
    is_unseen = info.training_check.status == CLEAN and not info.shortfalls
    unseen = " that the method has not seen the like of" if is_unseen else ""
    interval = f"{info.bootstrap.confidence:.0%} interval {own['mrr_low']:z.3f} to {own['mrr_high']:.3f}"
    lines = [
        f"On {own['molecules']:,} {info.deciding_molecules}{unseen}:",
        f"  mean 1/rank (MRR)      {own['mrr']:.3f} ({interval})",
        f"  without the spectrum   {own['blind']['chance']:.3f} by guessing, and at best "
        f"{own['blind'][best]:.3f} ({best})",
        f"  right structure first  {own['hit_1']:.0%}",
    ]
    page.text("\n".join(lines), brief=True, tone="lines")
    page.table(_other_molecules(evaluation, assessment), brief=True)
    if cost := info.cost:
        cpu = f"{cost.fit_seconds:,.1f} s for a fit, and {cost.query_seconds * 1000:,.1f} ms for a query"
        page.text(f"CPU time: {cpu}. Peak memory: {cost.peak_megabytes / 1000:.1f} GB.", brief=True)
    cuts = {name: n["cut_by_shortlist"] for name, n in summary.strata.items() if "cut_by_shortlist" in n}
    if cut := [f"{name} {count:,}" for name, count in cuts.items()]:
        page.text(f"Truths that the shortlist cut: {', '.join(cut)}.", brief=True)
    _add_outside_database(page, own)
    add_left_out(page, evaluation.info.left_out, evaluation.info.no_guard)
    _add_clean(page, summary)
    add_forest(page, summary)
    _add_scenarios(page, **assessment.scenario_numbers)
    page.items(assessment.warnings, tone="warning")
    page.items(assessment.facts, tone="quiet")


def _other_molecules(evaluation: Evaluation, assessment: Assessment) -> Iterator[dict[str, Any]]:
    """Yield a row for each guard, and for each further scenario in which the method could score."""
    strata, scenarios = assessment.summary.strata, assessment.scenario_numbers["scenarios"]
    groups = [(guard.label, guard.name, strata.get(guard.name)) for guard in evaluation.protocol.guards[::-1]]
    asked = [name for name in (KNOWN, UNLISTED) if (evaluation.scenarios.scenario == name).any()]
    for label, name, numbers in groups + [(SCENARIO_LABELS[name], name, scenarios[name]) for name in asked]:
        if numbers:
            yield {
                "Also on": f"{label} ({name})",
                "molecules": numbers["molecules"],
                "MRR (interval)": interval_of(numbers, "mrr"),
                "guessing": numbers.get("blind", {}).get("chance"),
            }


def smoke_page(tried: Smoke, name: str, simulated: bool) -> Page:
    page, seconds = Page(f"A quick try of {name}. Nothing is logged.", simulated), tried.full_seconds
    duration = f"{seconds / 60:,.0f} minutes" if seconds > 90 else f"{max(seconds, 2):.0f} seconds"
    lines = [
        f"On {tried.molecules} held-out molecules that decide nothing (from {tried.stratum}):",
        f"  mean 1/rank (MRR)  {tried.mrr:.2f}, give or take {2 * tried.se:.2f}; guessing {tried.chance:.2f}",
        f"In a full evaluation the method would take roughly {duration} of CPU time.",
    ]
    page.text("\n".join(lines), brief=True, tone="lines")
    return page


def _add_scenarios(page: Page, scenarios: Mapping[str, Any], mixture: Mapping[str, Any]) -> None:
    rows = [
        {
            "scenario": name,
            "molecules": numbers["molecules"],
            "share": f"{numbers['share']:.0%}",
            "MRR@25 (interval)": interval_of(numbers, "mrr", absent="not available"),
            "the molecule": SCENARIOS[name],
        }
        for name, numbers in scenarios.items()
        if name != UNLISTED or numbers["mrr"] or "proposals" in numbers
    ]
    name = "mixture, without known" if mixture["without"] else "mixture"
    meaning = "is any of these" if len(rows) == len(scenarios) else "may also be in no database, and score 0"
    score = interval_of(mixture, "mrr", absent="not available")
    rows.append({"scenario": name, "MRR@25 (interval)": score, "the molecule": meaning})
    page.heading("Scenarios")
    page.table(rows)
    if "proposals" in (unlisted := scenarios[UNLISTED]):
        swapped = "" if unlisted["swapped"] is None else f", and {unlisted['swapped']:.3f} with swapped peaks"
        count = unlisted["seen"]
        seen = f" {count:,} truths are in structures_seen, and earn nothing." if count else ""
        page.aside(
            f"In unlisted, proposals earn {unlisted['proposals']:.3f}{swapped}.{seen} The mixture multiplies "
            f"their score by {unlisted['discount']:g}. {UNLISTED_CAVEAT}",
            brief=True,
        )


def add_forest(page: Page, summary: Summary) -> None:
    whole = summary.cells[summary.cells.level == "stratum"].set_index("stratum")
    panels = {}
    for stratum, n in summary.strata.items():
        own = [(name, n[key], n[f"{key}_low"], n[f"{key}_high"]) for key, name in _OWN.items()]
        blind = [
            (name, *(whole.at[stratum, f"{name}_mrr{end}"] for end in ("", "_low", "_high")))
            for name in n["blind"]
        ]
        panels[stratum] = [*own, *blind]
    caption = "The scorer against the blind controls, which never see the molecule's own peaks."
    page.figure("strata", figures.forest(panels, "MRR@25", page.simulated), caption)


def _add_outside_database(page: Page, numbers: Mapping[str, Any]) -> None:
    if outside := numbers.get("outside_database"):
        parts = (outside, numbers["in_database"])
        own, others = (interval_of(part, "mrr", absent="not estimable") for part in parts)
        text = (
            f"The database lacks {outside['molecules']:,} of the molecules that decide. Only your library "
            f"makes them candidates, which flatters the score. Their MRR is {own}, and that of the others "
            f"{others}."
        )
        page.text(text, brief=True)


def _add_clean(page: Page, summary: Summary) -> None:
    """Show a contaminated run's score on the molecules that are clear of what it was trained on."""
    rows = []
    for stratum, numbers in summary.strata.items():
        if clean := numbers.get("clean"):
            score = interval_of(clean, "mrr", absent="too few")
            rows.append({"stratum": stratum, "clean molecules": clean["molecules"], "their MRR@25": score})
    page.table(rows, brief=True)


def add_details(
    page: Page, evaluation: Evaluation, assessment: Assessment, misses: list[Explanation], run: str
) -> None:
    """``run`` is what to call the evaluation in a command."""
    info, summary = evaluation.info, assessment.summary
    page.heading("Strata")
    columns = {stratum: _stratum_column(numbers) for stratum, numbers in summary.strata.items()}
    page.table(pd.DataFrame(columns, dtype=object).reset_index(names=""))
    add_cells_and_bootstrap(page, evaluation, summary)
    _add_diagnosis(page, assessment.diagnosis)
    add_reliability(page, evaluation, assessment.reliability)
    add_molecules(page, evaluation, misses, run)
    add_removals(page, info.filters, info.purge)
    page.heading("This run")
    facts = {
        "split": info.split,
        "pool": info.pool,
        "training data": info.training_check.status,
        "batch and candidate-order check": info.batch_check.status,
        "seeds": info.seeds,
    }
    page.items(f"{name}: {value}" for name, value in facts.items())


def _stratum_column(n: Mapping[str, Any]) -> dict[str, Any]:
    candidates = "{p50:g} ({p10:.0f} to {p90:.0f})".format(**n["candidates"])
    return {
        "query spectra": n["spectra"],
        "recall@25": n["recall"],
        "standard error of the MRR": n["se"],
        **{metric.text: n[metric.name] for metric in METRICS if metric not in IN_CELLS},
        "molecules not answered, which score 0": n.get("unanswered"),
        **{f"de novo: {name}": value for name, value in n.get("de_novo", {}).items()},
        "pool recall": n["pool_recall"],
        "truths that are in the pool only as library structures": f"{n['library_only']:.0%}",
        "candidates: median (10th to 90th percentile)": candidates,
        "standardised MRR": interval_of(n, "mrr_standardised", absent=NOT_ESTIMABLE),
        "effective molecules after standardising": round(n["effective_molecules"]),
        "share of the target not covered": f"{n['target_uncovered']:.1%}",
        "left unadjusted: energies / class": "{energies:.0%} / {superclass:.0%}".format(**n["unadjusted"]),
        **{f"blind: {name}": value for name, value in n["blind"].items()},
    }


def add_cells_and_bootstrap(page: Page, evaluation: Evaluation, summary: Summary) -> None:
    page.heading("Cells")
    caption = (
        "MRR@25 by adduct, energies and mass tercile, with molecules in brackets. A molecule with spectra in "
        "several cells is in each, and weighs a share in each. * marks a cell that weighs under "
        f"{evaluation.bootstrap.small_cell:g}."
    )
    panels = figures.heat_map(summary.cells, evaluation.molecules, "mrr", page.simulated)
    page.figure("cells", panels, caption)
    masses = {name: figures.tercile_ranges(evaluation.of(name)) for name in evaluation.strata}
    margins = summary.cells[summary.cells.level.isin(AXES)]
    rows = (
        {
            "stratum": c["stratum"],
            "axis": c["level"],
            "level": f"{c[c['level']]}*" if c["small"] else c[c["level"]],
            "mass": masses[c["stratum"]].get(c["tercile"]),
            "molecules": c["molecules"],
            "weight": f"{c['weight']:.1f}",
            "MRR": c["mrr"],
            "low": c["mrr_low"],
            "high": c["mrr_high"],
            "recall": c["recall"],
            "chance": c["chance_mrr"],
        }
        for c in margins.to_dict("records")
    )
    page.table(rows, folded="Each axis on its own (all cells are in cells.csv)")
    page.heading("Bootstrap")
    panels = figures.distributions(summary.replicates, _OWN | _BLIND, page.simulated)
    page.figure("bootstrap", panels, f"{evaluation.bootstrap.resamples:,} resamples of molecules.")


def _add_diagnosis(page: Page, diagnosis: Diagnosis) -> None:
    page.heading("Why it misses")
    page.aside(
        "A miss is a molecule whose truth is not ranked first alone. The isomer ceiling is the MRR of a "
        "perfect fingerprint scorer."
    )
    columns = {
        stratum: {
            "misses": f"{numbers['misses']:,}",
            **{text: f"{numbers['miss'][cause]:,}" for cause, text in MISS_CAUSES.items()},
            "isomer ceiling": numbers["isomer_ceiling"],
            "formula accuracy": numbers["formula_accuracy"],
            "risk-coverage area": numbers.get("risk_coverage_area"),
        }
        for stratum, numbers in diagnosis.strata.items()
    }
    page.table(pd.DataFrame(columns).reset_index(names=""))
    twins = "share of wrong candidates with the truth's fingerprint"
    names = {"ceiling": "isomer ceiling", "identical_share": twins, "mrr": "MRR"}
    page.table(diagnosis.by_class.rename(columns=names), folded="By class")
    caption = "Larger points hold more molecules. Confidence is the first guess's lead, not a probability."
    with page.drawing("diagnostics", caption, 2, 2.9) as (formula, risk):
        bands = list(diagnosis.by_mass.band.cat.remove_unused_categories().cat.categories)
        for stratum, colour in zip(diagnosis.strata, figures.SERIES, strict=False):
            own, curve = (table[table.stratum == stratum] for table in (diagnosis.by_mass, diagnosis.risk))
            x = [bands.index(band) for band in own.band]
            formula.plot(x, own.formula_accuracy, color=colour, label=stratum)
            formula.scatter(x, own.formula_accuracy, 4 * np.sqrt(own.molecules), color=colour)
            risk.plot(curve.coverage, curve.risk, color=colour)
        formula.set(title="Top-1 formula accuracy", xlabel="mass (Da)", ylim=(0, 1.05))
        formula.set_xticks(range(len(bands)), bands)
        risk.set(title="Risk and coverage", ylabel="top-1 error", ylim=(0, 1))
        risk.set_xlabel("share of molecules answered, most confident first")
        formula.legend()
