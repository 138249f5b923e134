"""What a sweep adds to the view of its evaluation."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from casmi_mlflow.report import figures
from casmi_mlflow.report.page import Page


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
    page.aside(
        "To ship: the winner of `all`, in this run's artifact best.yaml. To build on it with these "
        "molecules: from_sweep=RUN.",
        brief=True,
    )
    with page.drawing("history", "Each study's trials, on its own molecules.", 3, 2.8, share="y") as axes:
        for axis, (part, own) in zip(axes, trials.groupby("study", sort=False), strict=True):
            axis.plot(own.trial, own.mrr, ".", color=figures.BLIND, label="trial")
            best = own.mrr.cummax().ffill()
            axis.step(own.trial, best, where="post", color=figures.MODEL, label="best so far")
            axis.set(title=part, xlabel="trial")
        axis.axhline(numbers["mrr_out_of_fold"], color=figures.BAD, linestyle="--", label="out of fold")
        axes[0].set_ylabel("MRR@25")
        axis.legend(loc="lower right")
    shares = pd.Series(numbers["importance"], dtype=float)
    shares = shares.reindex(list(numbers["best_params"]), fill_value=0).sort_values()
    caption = "Optuna's importance of each parameter in the study on all molecules."
    if not shares.any():
        caption = "The trials differ too little to rank the parameters."
    with page.drawing("importance", caption, 1, 1.1 + 0.3 * len(shares)) as (axis,):
        axis.barh(shares.index, shares, color=figures.MODEL)
        axis.set(xlabel="importance", xlim=(0, 1))
