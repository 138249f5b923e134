"""The estimate of the chance that a first guess is right, in the views of an evaluation and a prediction."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report import figures
from casmi_mlflow.report.page import Page
from casmi_mlflow.stats.confidence import Confidence


def add_reliability(page: Page, evaluation: Evaluation, tested: Mapping[str, Mapping[str, Any]]) -> None:
    page.heading("The chance that a first guess is right")
    if not (confidence := evaluation.info.confidence):
        page.text("Too few molecules were answered to estimate it.", tone="quiet")
        return
    blind_spot = " Without known molecules, it has seen no library hit." if evaluation.info.no_known else ""
    page.text(
        f"`casmi predict from_run=...` gives this estimate. {caveat(confidence)}{blind_spot}", tone="quiet"
    )
    if not tested:
        page.text(
            "Its reliability was not tested, as that needs molecules from two kinds of instrument.",
            tone="quiet",
        )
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
    with figures.canvas(1, 3, page.simulated) as drawing:
        (axis,) = drawing.axes
        axis.plot([0, 1], [0, 1], color="black", linewidth=0.6, linestyle=":")
        for (stratum, own), colour in zip(tested.items(), figures.SERIES, strict=False):
            bins = pd.DataFrame(own["bins"])
            axis.plot(bins.estimated, bins.observed, color=colour, label=f"tested on {stratum}")
            axis.scatter(bins.estimated, bins.observed, 250 * bins.weight + 4, color=colour)
        axis.set(xlabel="estimated chance", ylabel="share that is right")
        axis.legend(loc="upper left")
    page.figure(
        "reliability",
        drawing.png,
        "Larger points hold more molecules. Below the dotted line, the estimate is too high.",
    )


def caveat(confidence: Confidence) -> str:
    return (
        f"It holds if the sample is like the library, with these shares: {confidence.shares}. It is no false "
        "discovery rate."
    )


def add_standards(page: Page, standards: Mapping[str, Any]) -> None:
    page.heading("Your standards")
    page.text(
        f"Of your {standards['molecules']:,} standards, {standards['right']:.0f} were ranked first. With the "
        "assumed share of them taken out of the database, the estimate said that "
        f"{standards['estimated']:.0%} would be right, and {standards['observed']:.0%} were. It has been "
        "updated on them.",
        brief=True,
    )
