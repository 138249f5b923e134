"""The view of a prediction."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from casmi_mlflow.diagnostics.explanation import Explanation
from casmi_mlflow.evaluation.prediction.predictor import PLACEHOLDER
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report import figures
from casmi_mlflow.report.molecules import add_cases
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.messages import some_of
from casmi_mlflow.stats.confidence import CHANCE, CHANCE_IF_UNLISTED, Confidence

_LISTED = 2000


def add_prediction(page: Page, values: Mapping[str, Any], confidence: Confidence | None) -> None:
    page.text(
        f"Wrote {values['molecules']:,} molecules to {values['out']}, and their scores to "
        f"{values['scores']}. For a spreadsheet or Cytoscape, open {values['annotations']}.",
        brief=True,
    )
    notes = []
    if unanswered := values["unanswered"]:
        notes.append(
            f"Molecules without an answer: {_tally(unanswered.values())}. In the submission they hold the "
            f"placeholder {PLACEHOLDER}: {some_of(unanswered)}."
        )
    if assumed := values["assumed_adducts"]:
        notes.append(
            f"Molecules that state no adduct: {len(assumed):,}. The first guess assumes "
            f"{_tally(assumed.values())}. The table of scores has the adduct of every guess."
        )
    page.items([*notes, *values["warnings"]], brief=True, tone="warning")
    add_records(page, values["records"])
    add_estimate(page, values, confidence)


def add_estimate(page: Page, values: Mapping[str, Any], confidence: Confidence | None) -> None:
    state = f"an estimate. {_caveat(confidence)}" if confidence else f"empty. {values['no_estimate']}"
    page.text(f"{CHANCE} is {state}", brief=True)
    if not (standards := values["standards"]):
        return
    page.heading("Your standards")
    page.text(
        f"Of your {standards['molecules']:,} standards, {standards['right']:.0f} were ranked first. With the "
        "assumed share of them taken out of the database, the estimate said that "
        f"{standards['estimated']:.0%} would be right, and {standards['observed']:.0%} were. It has been "
        "updated on them.",
        brief=True,
    )


def add_annotations(page: Page, molecules: pd.DataFrame, drawn: list[Explanation], run: str) -> None:
    def number(value: Any, digits: int) -> str:
        return "" if pd.isna(value) else f"{value:.{digits}f}"

    rows, kinds = [], []
    ordered = molecules.sort_values([CHANCE, "library_similarity"], ascending=False, kind="stable")
    likeliest = ordered[:_LISTED]
    for row in likeliest.astype(object).where(likeliest.notna(), None).to_dict("records"):
        guess = row["problem"] or row["name"] or f"{row['database_id'] or row['formula']}: {row['smiles']}"
        chances = [number(row[name], 2) for name in (CHANCE, CHANCE_IF_UNLISTED, "library_similarity")]
        mz, ties = number(row["precursor_mz"], 4), number(row["tied"], 0)
        rows.append([row["molecule_id"], guess, f"{mz} {row['adduct'] or ''}".strip(), *chances, ties])
        kinds.append([row["problem"] or ("tied" if row["tied"] else "first alone")])
    page.heading("Molecules")
    cut = f" These are the first {_LISTED:,}." if len(molecules) > _LISTED else ""
    page.aside(f"The likeliest come first.{cut} To see one drawn, run `casmi explain {run} MOLECULE`.")
    header = ["molecule", "first guess", "m/z", "chance", "if mostly unlisted", "library match", "ties"]
    page.filtered(header, rows, {"First guess": kinds})
    add_cases(page, "The likeliest, drawn", drawn)


def add_records(page: Page, records: Mapping[str, int]) -> None:
    if unused := ", ".join(f"{reason} {count:,}" for reason, count in records.items() if reason != "used"):
        total = sum(records.values())
        page.text(f"Of the file's {total:,} records, these were not used: {unused}.", brief=True)


def add_reliability(page: Page, evaluation: Evaluation, tested: Mapping[str, Mapping[str, Any]]) -> None:
    page.heading("The chance that a first guess is right")
    if not (confidence := evaluation.info.confidence):
        page.aside("Too few molecules were answered to estimate it.")
        return
    blind_spot = " Without known molecules, it has seen no library hit." if evaluation.info.no_known else ""
    page.aside(f"`casmi predict from_run=...` gives this estimate. {_caveat(confidence)}{blind_spot}")
    if not tested:
        page.aside("Its reliability was not tested, as that needs molecules from two kinds of instrument.")
        return
    page.table(
        {
            "fitted on": ", ".join(name for name in evaluation.protocol.scenario_strata if name != stratum),
            "tested on": stratum,
            "AUROC": own["auroc"],
            "calibration error": own["calibration_error"],
        }
        for stratum, own in tested.items()
    )
    caption = "Larger points hold more molecules. Below the dotted line, the estimate is too high."
    with page.drawing("reliability", caption, 1, 3) as (axis,):
        axis.plot([0, 1], [0, 1], color="black", linewidth=0.6, linestyle=":")
        for (stratum, own), colour in zip(tested.items(), figures.SERIES, strict=False):
            bins = pd.DataFrame(own["bins"])
            axis.plot(bins.estimated, bins.observed, color=colour, label=f"tested on {stratum}")
            axis.scatter(bins.estimated, bins.observed, 250 * bins.weight + 4, color=colour)
        axis.set(xlabel="estimated chance", ylabel="share that is right")
        axis.legend(loc="upper left")


def _caveat(confidence: Confidence) -> str:
    return (
        f"It holds if the sample is like the library, with these shares: {confidence.shares}. It is no false "
        "discovery rate."
    )


def _tally(texts: Iterable[str]) -> str:
    return ", ".join(f"{text} ({count:,})" for text, count in Counter(texts).most_common())
