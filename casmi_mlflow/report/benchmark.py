"""The view of a benchmark."""

from collections.abc import Mapping
from typing import Any

from casmi_mlflow.diagnostics.explanation import Explanation
from casmi_mlflow.evaluation.validation.summary import Summary
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report.evaluation import add_bootstrap, add_cautions, add_cells, add_forest
from casmi_mlflow.report.molecules import add_molecule_list, add_worst_misses
from casmi_mlflow.report.page import Page, with_interval
from casmi_mlflow.report.prediction import add_records
from casmi_mlflow.stats.ranks import HITS

_LEAKS = {
    "own_spectra": "its own spectra",
    "tanimoto_analog": "a Tanimoto analog",
    "mces_analog": "an MCES analog",
    "clean": "none of these (clean)",
}


def add_benchmark(
    page: Page,
    evaluation: Evaluation,
    summary: Summary,
    values: Mapping[str, Any],
    misses: list[Explanation],
    run: str,
) -> None:
    headline = {
        "molecules": values["molecules"],
        "structures": values["structures"],
        "MRR@25 (interval)": with_interval(values["mrr"], values["mrr_low"], values["mrr_high"]),
        **{f"hit@{k}": values[f"hit_{k}"] for k in HITS},
    }
    page.table([headline], brief=True)
    blind = ", ".join(f"{name} {mrr:.3f}" for name, mrr in values["blind"].items())
    within = (
        "" if evaluation.info.pool else " There is no pool, so chance is the method's own list in any order."
    )
    page.text(f"Blind baselines: {blind}.{within}", brief=True)
    if "cut_by_shortlist" in values:
        page.text(f"Truths that the shortlist cut: {values['cut_by_shortlist']:,}.", brief=True)
    if "de_novo" in values and "massspecgym" not in values:
        page.table([values["de_novo"]], brief=True)
    add_records(page, values["records"])
    _add_massspecgym(page, values.get("massspecgym", {}))
    _add_leakage(page, values["leakage"])
    page.text(
        f"Runs on this test set so far: {values['times_scored']}. Each look makes it less of a test.",
        brief=True,
    )
    add_cautions(page, values["warnings"], values["facts"])
    add_forest(page, summary)
    add_cells(page, evaluation, summary)
    add_bootstrap(page, evaluation, summary)
    add_worst_misses(page, misses)
    add_molecule_list(page, evaluation, run)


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
        page.text(
            "No library was given, so what the method has seen of these truths is not known.", brief=True
        )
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
