"""The view of an evaluation on a given test set."""

from collections.abc import Mapping
from typing import Any

from casmi_mlflow.evaluation.validation.summary import Summary
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report.evaluation import add_cells_and_bootstrap, add_forest
from casmi_mlflow.report.page import Page, interval_of, with_interval
from casmi_mlflow.report.prediction import add_records
from casmi_mlflow.stats.ranks import HITS

_LEAKS = {
    "own_spectra": "its own spectra",
    "tanimoto_analog": "a Tanimoto analog",
    "mces_analog": "an MCES analog",
    "clean": "none of these (clean)",
}


def add_benchmark(page: Page, evaluation: Evaluation, summary: Summary, values: Mapping[str, Any]) -> None:
    headline = {
        "molecules": values["molecules"],
        "structures": values["structures"],
        "MRR@25 (interval)": interval_of(values, "mrr"),
        **{f"hit@{k}": values[f"hit_{k}"] for k in HITS},
    }
    page.table([headline], brief=True)
    blind = ", ".join(f"{name} {mrr:.3f}" for name, mrr in values["blind"].items())
    no_pool = " There is no pool, so chance is the method's own list in any order."
    page.text(f"Blind controls: {blind}.{'' if evaluation.info.pool else no_pool}", brief=True)
    if "cut_by_shortlist" in values:
        page.text(f"Truths that the shortlist cut: {values['cut_by_shortlist']:,}.", brief=True)
    if "de_novo" in values and "massspecgym" not in values:
        page.table([values["de_novo"]], brief=True)
    add_records(page, values["records"])
    _add_massspecgym(page, values.get("massspecgym", {}))
    _add_leakage(page, values["leakage"])
    looks = f"Runs on this test set so far: {values['times_scored']}. Each one makes it less of a test."
    page.text(looks, brief=True)
    page.items(values["warnings"], tone="warning")
    page.items(values["facts"], tone="quiet")
    add_forest(page, summary)
    add_cells_and_bootstrap(page, evaluation, summary)


def _add_massspecgym(page: Page, metrics: Mapping[str, Mapping[str, float]]) -> None:
    rows = [
        {
            "MassSpecGym": name,
            "value": f"{one['value']:.4f}",
            "its interval: 99.9% BCa, over spectra": f"{one['bca_low']:.4f} to {one['bca_high']:.4f}",
            "ours: over structures": f"{one['low']:.4f} to {one['high']:.4f}",
        }
        for name, one in metrics.items()
    ]
    page.table(rows, brief=True)


def _add_leakage(page: Page, leakage: Mapping[str, Mapping[str, Any]] | None) -> None:
    page.heading("Leakage")
    if leakage is None:
        text = "No library was given, so what the method has seen of these truths is not known."
        page.text(text, brief=True)
        return
    rows = [
        {
            "training has": _LEAKS[name],
            "molecules": group["molecules"],
            "share": f"{group['share']:.1%}",
            "MRR@25 (interval)": with_interval(group["mrr"], group["low"], group["high"])
            if group["molecules"] > 1
            else group["mrr"],
        }
        for name, group in leakage.items()
    ]
    page.table(rows, brief=True)
