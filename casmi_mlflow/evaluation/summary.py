"""The numbers that an evaluation comes to: per stratum, per cell and per resample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.de_novo import de_novo_means
from casmi_mlflow.evaluation.value import Evaluation, by_stratum
from casmi_mlflow.stats.bootstrap import (
    BootstrapSettings,
    Estimate,
    estimate,
    mean_estimate,
    resampled_means,
    seed_variance,
    widened,
)
from casmi_mlflow.stats.casemix import Standardiser, standardiser
from casmi_mlflow.stats.cells import cell_table
from casmi_mlflow.stats.metrics import IN_CELLS, METRICS, MRR

_PERCENTILES = (0, 10, 25, 50, 75, 90, 100)


@dataclass(frozen=True)
class Summary:
    strata: dict[str, dict[str, Any]]
    cells: pd.DataFrame
    replicates: pd.DataFrame


def summarise(evaluation: Evaluation) -> Summary:
    numbers, cells, replicates = {}, {}, {}
    settings = evaluation.bootstrap
    for stratum in evaluation.strata:
        values = _values(evaluation, stratum)
        counts = evaluation.counts(stratum)
        membership = evaluation.membership(stratum)
        raked = standardiser(membership, evaluation.target)
        replicates[stratum] = pd.DataFrame(resampled_means(counts, values.to_numpy()), columns=values.columns)
        means = values.mean().to_dict()
        replicates[stratum]["mrr_standardised"] = np.nan
        if raked.is_estimable:
            replicates[stratum]["mrr_standardised"] = raked.replicates(values.mrr.to_numpy(), counts)
            means["mrr_standardised"] = raked.mean(values.mrr.to_numpy())
        estimates = {
            name: estimate(mean, replicates[stratum][name].to_numpy(), settings.confidence)
            for name, mean in means.items()
        }
        numbers[stratum] = _numbers(evaluation, stratum, estimates, raked)
        cells[stratum] = cell_table(membership, values, counts, settings.confidence, settings.small_cell)
    return Summary(numbers, by_stratum(cells), by_stratum(replicates))


def _values(evaluation: Evaluation, stratum: str) -> pd.DataFrame:
    """Each molecule's value of every metric that gets intervals, for the scorer and each blind baseline."""
    molecules = evaluation.of(stratum)
    values = {metric.name: molecules[metric.column] for metric in IN_CELLS}
    for baseline in evaluation.blind(stratum):
        values |= {f"{baseline}_{m.name}": molecules[f"blind_{m.column}_{baseline}"] for m in IN_CELLS}
    return pd.DataFrame(values)


def _numbers(
    evaluation: Evaluation, stratum: str, estimates: dict[str, Estimate], raked: Standardiser
) -> dict[str, Any]:
    molecules = evaluation.of(stratum)
    between_seeds = seed_variance(evaluation.fits(stratum))
    mrr = widened(estimates["mrr"], between_seeds)
    standardised = widened(estimates["mrr_standardised"], between_seeds) if raked.is_estimable else None
    numbers: dict[str, Any] = {"molecules": len(molecules), "spectra": int(molecules.spectra.sum())}
    for metric in METRICS:
        if metric.name in estimates:
            numbers |= _with_limits(metric.name, mrr if metric is MRR else estimates[metric.name])
        elif metric.column in molecules:  # a stored run may be older than the metric
            numbers[metric.name] = float(molecules[metric.column].mean())
    if "library_only" in molecules:
        numbers["library_only"] = float(molecules.library_only.mean())
    if "cut_by_shortlist" in molecules:
        numbers["cut_by_shortlist"] = int(molecules.cut_by_shortlist.sum())
    if "answered" in molecules:
        numbers["unanswered"] = int((~molecules.answered).sum())
    if de_novo := de_novo_means(molecules):
        numbers["de_novo"] = de_novo
    if "clean" in molecules:
        numbers["clean"] = _on_clean(molecules.rr[molecules.clean].to_numpy(), stratum, evaluation.bootstrap)
    return numbers | {
        "se": mrr.se,
        "pool_recall": float(molecules.in_pool.mean()),
        **_with_limits("mrr_standardised", standardised),
        "mrr_standardised_se": standardised.se if standardised else None,
        "effective_molecules": raked.effective_size,
        "target_uncovered": raked.uncovered,
        "raking_gap": raked.gap,
        "unadjusted": raked.unadjusted,
        "candidates": {f"p{q}": float(np.percentile(molecules.candidates, q)) for q in _PERCENTILES},
        "blind": {name: estimates[f"{name}_mrr"].value for name in evaluation.blind(stratum)},
    }


def _on_clean(rr: np.ndarray, stratum: str, settings: BootstrapSettings) -> dict[str, Any]:
    if len(rr) < 2:
        return {"molecules": len(rr), "mrr": None, "se": None}
    mrr = mean_estimate(rr, f"{stratum} clean", settings)
    return {"molecules": len(rr), **_with_limits("mrr", mrr), "se": mrr.se}


def _with_limits(name: str, measured: Estimate | None) -> dict[str, float | None]:
    if measured is None:
        return dict.fromkeys([name, f"{name}_low", f"{name}_high"])
    return {name: measured.value, f"{name}_low": measured.low, f"{name}_high": measured.high}
