"""The view of an evaluation, and what a sweep adds to it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.diagnostics.assessment import Assessment, Diagnosis
from casmi_mlflow.diagnostics.explanation import Explanation
from casmi_mlflow.evaluation.validation.outcomes import MISS_CAUSES
from casmi_mlflow.evaluation.validation.summary import Summary, by_scenario
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report import figures
from casmi_mlflow.report.molecules import add_molecule_list, add_worst_misses, deciding_first, worst_first
from casmi_mlflow.report.page import Link, Page, with_interval
from casmi_mlflow.report.prediction import add_reliability
from casmi_mlflow.report.scenarios import add_scenarios
from casmi_mlflow.report.splits import add_removals, removal_tables
from casmi_mlflow.runtime.spreadsheets import write_csv
from casmi_mlflow.stats.casemix import NOT_ESTIMABLE
from casmi_mlflow.stats.cells import AXES
from casmi_mlflow.stats.ranks import IN_CELLS, METRICS

_REPLICATES = {
    "mrr": "scorer",
    "mrr_standardised": "standardised",
    "swapped_mrr": "swapped",
    "chance_mrr": "chance",
}


def evaluation_tables(evaluation: Evaluation, assessment: Assessment) -> dict[str, pd.DataFrame]:
    return {
        "cells": deciding_first(assessment.summary.cells, evaluation.protocol.deciding),
        "classes": assessment.diagnosis.by_class,
        "mass_bands": assessment.diagnosis.by_mass,
        **removal_tables(evaluation.info.filters, evaluation.info.purge),
        "molecules": worst_first(evaluation),
        "scenarios": by_scenario(evaluation).reset_index(),
    }


def write_replicates(summary: Summary, folder: Path) -> None:
    compact = summary.replicates.astype(dict.fromkeys(summary.replicates.select_dtypes("number"), "float32"))
    compact.to_parquet(folder / "bootstrap.parquet", index=False)


def write_details(folder: Path, assessment: Assessment) -> None:
    """The artifacts that are too long to read."""
    write_replicates(assessment.summary, folder)
    assessment.scenario_replicates.astype("float32").to_parquet(
        folder / "scenario_bootstrap.parquet", index=False
    )
    write_csv(assessment.diagnosis.risk, folder / "risk_coverage.csv")


def add_headline(page: Page, evaluation: Evaluation, assessment: Assessment) -> None:
    summary = assessment.summary
    rows = []
    for stratum, n in summary.strata.items():
        best = max(n["blind"], key=n["blind"].get)
        rows.append(
            {
                "stratum": f"{stratum} (decides)" if stratum == evaluation.protocol.deciding else stratum,
                "molecules": n["molecules"],
                f"MRR@25 ({evaluation.bootstrap.confidence:.0%} interval)": with_interval(
                    n["mrr"], n["mrr_low"], n["mrr_high"]
                ),
                "standardised": NOT_ESTIMABLE if n["mrr_standardised"] is None else n["mrr_standardised"],
                "recall@25": n["recall"],
                "chance": n["blind"]["chance"],
                "best blind": f"{n['blind'][best]:.3f} {best}",
            }
        )
    page.table(rows, brief=True)
    shares = ", ".join(f"{name} {n['library_only']:.0%}" for name, n in summary.strata.items())
    page.text(f"Truths that are in the pool only as library structures: {shares}.", brief=True, tone="quiet")
    if cut := [
        f"{name} {n['cut_by_shortlist']:,}" for name, n in summary.strata.items() if "cut_by_shortlist" in n
    ]:
        page.text(f"Truths that the shortlist cut: {', '.join(cut)}.", brief=True)
    _add_clean(page, summary)
    add_forest(page, summary)
    add_scenarios(page, **assessment.scenario_numbers)
    add_cautions(page, assessment.warnings, assessment.facts)


def add_cautions(page: Page, warnings: list[str], facts: list[str]) -> None:
    page.items(warnings, tone="warning")
    if facts:
        page.text(
            "The report lists standing facts about this data, as `--json` does under `facts`.",
            brief=True,
            tone="quiet",
        )
        page.items(facts, tone="quiet")


def add_forest(page: Page, summary: Summary) -> None:
    whole = summary.cells[summary.cells.level == "stratum"].set_index("stratum")
    panels = {}
    for stratum, n in summary.strata.items():
        own = [
            (name, n[key], n[f"{key}_low"], n[f"{key}_high"]) for key, name in list(_REPLICATES.items())[:2]
        ]
        blind = [
            (name, *(whole.at[stratum, f"{name}_mrr{end}"] for end in ("", "_low", "_high")))
            for name in n["blind"]
        ]
        panels[stratum] = [*own, *blind]
    caption = "The scorer against baselines that never see the molecule's own peaks."
    page.figure("strata", figures.forest(panels, "MRR@25", page.simulated), caption)


def _add_clean(page: Page, summary: Summary) -> None:
    """For a contaminated run, its score on the molecules that are clear of what it was trained on."""
    rows = []
    for stratum, numbers in summary.strata.items():
        if clean := numbers.get("clean"):
            score = (
                "too few"
                if clean["mrr"] is None
                else with_interval(clean["mrr"], clean["mrr_low"], clean["mrr_high"])
            )
            rows.append({"stratum": stratum, "clean molecules": clean["molecules"], "their MRR@25": score})
    page.table(rows, brief=True)


def add_details(
    page: Page, evaluation: Evaluation, assessment: Assessment, misses: list[Explanation], run: str
) -> None:
    """``run`` is what to call it in a command."""
    info, summary = evaluation.info, assessment.summary
    _add_strata(page, summary)
    add_cells(page, evaluation, summary)
    add_bootstrap(page, evaluation, summary)
    _add_diagnosis(page, assessment.diagnosis)
    add_reliability(page, evaluation, assessment.reliability)
    add_worst_misses(page, misses)
    add_molecule_list(page, evaluation, run)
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


def add_fit_runs(page: Page, runs: Sequence[Mapping[str, Any]]) -> None:
    page.table(
        {
            "fit for": run["stratum"],
            "seed": run["seed"],
            "what it logged": Link(run["run_id"], run["url"]),
            "from the cache": run["cached"],
        }
        for run in runs
    )


def _add_strata(page: Page, summary: Summary) -> None:
    page.heading("Strata")
    numbers = pd.DataFrame(
        {
            stratum: {
                "query spectra": n["spectra"],
                "standard error of the MRR": n["se"],
                **{metric.text: n[metric.name] for metric in METRICS if metric not in IN_CELLS},
                "molecules not answered, which score 0": n.get("unanswered"),
                **{f"de novo: {name}": value for name, value in n.get("de_novo", {}).items()},
                "pool recall": n["pool_recall"],
                "candidates: median (10th to 90th percentile)": "{p50:g} ({p10:.0f} to {p90:.0f})".format(
                    **n["candidates"]
                ),
                "standardised MRR": NOT_ESTIMABLE
                if n["mrr_standardised"] is None
                else with_interval(*(n[f"mrr_standardised{end}"] for end in ("", "_low", "_high"))),
                "effective molecules after standardising": round(n["effective_molecules"]),
                "share of the target not covered": f"{n['target_uncovered']:.1%}",
                "left unadjusted: energies / class": "{energies:.0%} / {superclass:.0%}".format(
                    **n["unadjusted"]
                ),
                **{f"blind: {name}": value for name, value in n["blind"].items()},
            }
            for stratum, n in summary.strata.items()
        },
        dtype=object,
    )
    page.table(numbers.rename_axis("").reset_index())


def add_cells(page: Page, evaluation: Evaluation, summary: Summary) -> None:
    page.heading("Cells")
    caption = (
        "MRR@25 by adduct, energies and mass tercile, with molecules in brackets. A molecule with spectra in "
        "several cells is in each, and weighs a share in each. * marks a cell that weighs under "
        f"{evaluation.bootstrap.small_cell:g}."
    )
    page.figure(
        "cells", figures.heat_map(summary.cells, evaluation.molecules, "mrr", page.simulated), caption
    )
    masses = {name: figures.tercile_ranges(evaluation.of(name)) for name in evaluation.strata}
    margins = summary.cells[summary.cells.level.isin(AXES)]
    page.table(
        (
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
        ),
        folded="Every margin (all cells are in cells.csv)",
    )


def add_bootstrap(page: Page, evaluation: Evaluation, summary: Summary) -> None:
    page.heading("Bootstrap")
    caption = f"{evaluation.bootstrap.resamples:,} resamples of molecules."
    page.figure(
        "bootstrap", figures.distributions(summary.replicates, _REPLICATES, "MRR@25", page.simulated), caption
    )


def _add_diagnosis(page: Page, diagnosis: Diagnosis) -> None:
    page.heading("Why it misses")
    page.text(
        "A miss is a molecule whose truth is not ranked first alone. The isomer ceiling is the MRR of a "
        "perfect fingerprint scorer.",
        tone="quiet",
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
    names = {
        "ceiling": "isomer ceiling",
        "identical_share": "share of fingerprint-identical decoys",
        "mrr": "MRR",
    }
    page.table(diagnosis.by_class.rename(columns=names), folded="By class")
    with figures.canvas(2, 2.9, page.simulated) as drawing:
        formula, risk = drawing.axes
        bands = [
            band for band in diagnosis.by_mass.band.cat.categories if band in set(diagnosis.by_mass.band)
        ]
        for stratum, colour in zip(diagnosis.strata, figures.SERIES, strict=False):
            own, curve = (table[table.stratum == stratum] for table in (diagnosis.by_mass, diagnosis.risk))
            x = [bands.index(band) for band in own.band]
            formula.plot(x, own.formula_accuracy, color=colour, label=stratum)
            formula.scatter(x, own.formula_accuracy, 4 * np.sqrt(own.molecules), color=colour)
            risk.plot(curve.coverage, curve.risk, color=colour)
        formula.set(
            title="Top-1 formula accuracy",
            xlabel="mass (Da)",
            ylim=(0, 1.05),
            xticks=range(len(bands)),
            xticklabels=bands,
        )
        risk.set(
            title="Risk and coverage",
            xlabel="share of molecules answered, most confident first",
            ylabel="top-1 error",
            ylim=(0, 1),
        )
        formula.legend()
    caption = (
        "Larger points hold more molecules. Confidence is the margin between the top two scores: a score, "
        "not a probability."
    )
    page.figure("diagnostics", drawing.png, caption)


def add_sweep(page: Page, numbers: Mapping[str, Any], trials: pd.DataFrame) -> None:
    page.heading("The sweep")
    page.text(
        f"Out of fold, the deciding MRR is {numbers['mrr_out_of_fold']:.3f}; that is the result. The "
        f"best trial showed {numbers['mrr_best_trial']:.3f} on the molecules it was chosen on, an optimism "
        f"of {numbers['optimism']:+.3f}.",
        brief=True,
    )
    # A column for each study, since there are three of those and any number of parameters.
    studies = {
        part: {
            "molecules": study["molecules"],
            "failed": study["failed"],
            "best MRR": study["mrr"],
            "swapped": study["swapped"],
            **{
                name.removeprefix("scorer."): f"{value:.4g}" if isinstance(value, float) else str(value)
                for name, value in study["params"].items()
            },
        }
        for part, study in numbers["studies"].items()
    }
    page.table(pd.DataFrame(studies, dtype=object).reset_index(names="study"), brief=True)
    page.text(
        "To ship: the winner of `all`, in this run's artifact best.yaml. To build on it with these "
        "molecules: from_sweep=RUN.",
        brief=True,
        tone="quiet",
    )
    with figures.canvas(3, 2.8, page.simulated, sharey=True) as history:
        for axis, (part, study_trials) in zip(history.axes, trials.groupby("study", sort=False), strict=True):
            axis.plot(study_trials.trial, study_trials.mrr, ".", color=figures.BLIND, label="trial")
            axis.step(
                study_trials.trial,
                study_trials.mrr.cummax().ffill(),
                where="post",
                color=figures.MODEL,
                label="best so far",
            )
            axis.set(title=part, xlabel="trial")
        axis.axhline(numbers["mrr_out_of_fold"], color=figures.BAD, linestyle="--", label="out of fold")
        history.axes[0].set_ylabel("MRR@25")
        axis.legend(loc="lower right")
    page.figure("history", history.png, "Each study's trials, on its own molecules.")
    shares = (
        pd.Series(numbers["importance"], dtype=float)
        .reindex(list(numbers["best_params"]), fill_value=0)
        .sort_values()
    )
    with figures.canvas(1, 1.1 + 0.3 * len(shares), page.simulated) as importance:
        importance.axes[0].barh(shares.index, shares, color=figures.MODEL)
        importance.axes[0].set(xlabel="importance", xlim=(0, 1))
    caption = (
        "Optuna's importance of each parameter in the study on all molecules."
        if shares.any()
        else "The trials differ too little to rank the parameters."
    )
    page.figure("importance", importance.png, caption)
