"""The numbers that an evaluation comes to: per stratum, per cell and per scenario."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.marking import de_novo_means
from casmi_mlflow.evaluation.value import Evaluation, by_stratum
from casmi_mlflow.stats.bootstrap import (
    BootstrapSettings,
    Estimate,
    estimate,
    resampled_means,
    seed_covariance,
)
from casmi_mlflow.stats.casemix import Standardiser, standardiser
from casmi_mlflow.stats.cells import cell_table
from casmi_mlflow.stats.mixture import PROPOSALS, SWAPPED_PROPOSALS, ScenarioMeans, Shares
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, UNLISTED
from casmi_mlflow.stats.ranks import IN_CELLS, METRICS

_PERCENTILES = (0, 10, 25, 50, 75, 90, 100)
#: Columns of the stored table: whether an extra pool file keeps the truth, and the score with swapped peaks.
COVERED, SWAPPED_RR = "covered", "blind_rr_swapped"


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
        raked = standardiser(membership, evaluation.info.target)
        replicates[stratum] = pd.DataFrame(resampled_means(counts, values.to_numpy()), columns=values.columns)
        means = values.mean().to_dict()
        replicates[stratum]["mrr_standardised"] = np.nan
        if raked.is_estimable:
            replicates[stratum]["mrr_standardised"] = raked.replicates(values.mrr.to_numpy(), counts)
            means["mrr_standardised"] = raked.mean(values.mrr.to_numpy())
        between_seeds, estimates = seed_covariance(evaluation.mrr_by_seed(stratum)).item(), {}
        for name, mean in means.items():
            added = between_seeds if name in ("mrr", "mrr_standardised") else 0
            estimates[name] = estimate(mean, replicates[stratum][name].to_numpy(), settings.confidence, added)
        numbers[stratum] = _numbers(evaluation, stratum, estimates, raked)
        cells[stratum] = cell_table(membership, values, counts, settings.confidence, settings.small_cell)
    return Summary(numbers, by_stratum(cells), by_stratum(replicates))


def _values(evaluation: Evaluation, stratum: str) -> pd.DataFrame:
    """Return each molecule's value of every metric with intervals, for the scorer and each baseline."""
    molecules = evaluation.of(stratum)
    values = {metric.name: molecules[metric.column] for metric in IN_CELLS}
    for baseline in evaluation.every_blind(stratum):
        values |= {f"{baseline}_{m.name}": molecules[f"blind_{m.column}_{baseline}"] for m in IN_CELLS}
    return pd.DataFrame(values)


def _numbers(
    evaluation: Evaluation, stratum: str, estimates: dict[str, Estimate], raked: Standardiser
) -> dict[str, Any]:
    molecules, standardised = evaluation.of(stratum), estimates.get("mrr_standardised")
    numbers: dict[str, Any] = {"molecules": len(molecules), "spectra": int(molecules.spectra.sum())}
    for metric in METRICS:
        if metric.name in estimates:
            numbers |= _with_limits(metric.name, estimates[metric.name])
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
        numbers["clean"] = _on_part(molecules.rr[molecules.clean].to_numpy(), stratum, evaluation.bootstrap)
    if stratum == evaluation.protocol.deciding and (outside := evaluation.outside_database(stratum)).any():
        for name, part in (("in_database", ~outside), ("outside_database", outside)):
            numbers[name] = _on_part(molecules.rr[part].to_numpy(), stratum, evaluation.bootstrap)
    return numbers | {
        "se": estimates["mrr"].se,
        "pool_recall": float(molecules.in_pool.mean()),
        **_with_limits("mrr_standardised", standardised),
        "mrr_standardised_se": standardised.se if standardised else None,
        "effective_molecules": raked.effective_size,
        "target_uncovered": raked.uncovered,
        "raking_gap": raked.gap,
        "unadjusted": raked.unadjusted,
        "candidates": {f"p{q}": float(np.percentile(molecules.candidates, q)) for q in _PERCENTILES},
        "blind": {name: estimates[f"{name}_mrr"].value for name in evaluation.every_blind(stratum)},
    }


def _on_part(rr: np.ndarray, stratum: str, settings: BootstrapSettings) -> dict[str, Any]:
    if len(rr) < 2:
        return {"molecules": len(rr), "mrr": None, "se": None}
    return {"molecules": len(rr), **settings.mean(rr, f"{stratum} clean").as_mrr()}


def _with_limits(name: str, measured: Estimate | None) -> dict[str, float | None]:
    if measured is None:
        return dict.fromkeys([name, f"{name}_low", f"{name}_high"])
    return {name: measured.value, f"{name}_low": measured.low, f"{name}_high": measured.high}


def by_scenario(evaluation: Evaluation, column: str = "rr") -> pd.DataFrame:
    """Return a row per molecule, in the order of `scenario_counts`, and a column per available scenario.

    It is NaN in `known` for a molecule that keeps no spectrum, and 0 in `unlisted` for one not asked.
    """
    novel = novel_molecules(evaluation).set_index("molecule_id")[column]
    groups = evaluation.scenarios.groupby("scenario")
    stored = {name: rows.set_index("molecule_id")[column] for name, rows in groups}
    table = pd.DataFrame({NOVEL: novel})
    if KNOWN in stored:
        table.insert(0, KNOWN, stored[KNOWN])
    not_asked = "" if column == "ranking" else 0.0
    table[UNLISTED] = stored.get(UNLISTED, novel[:0]).reindex(novel.index, fill_value=not_asked)
    return table


def with_proposals(evaluation: Evaluation, column: str = "rr") -> pd.DataFrame:
    """Return `by_scenario`, and what proposals earn in `unlisted`: as asked, and with any swapped peaks."""
    table, proposed = by_scenario(evaluation, column), proposer_rows(evaluation)

    def earned(name: str) -> pd.Series:
        return proposed.get(name, pd.Series(dtype=float)).reindex(table.index, fill_value=0.0)

    table[PROPOSALS] = earned(column)
    if not lacks_swapped_proposals(evaluation):
        table[SWAPPED_PROPOSALS] = earned(SWAPPED_RR)
    return table


def proposer_rows(evaluation: Evaluation) -> pd.DataFrame:
    """Return the `unlisted` molecules that only a proposal could find, by id. Only a proposer has any."""
    rows = evaluation.scenarios[evaluation.scenarios.scenario == UNLISTED].set_index("molecule_id")
    if COVERED in rows:
        return rows[~rows[COVERED].astype(bool)]
    return rows if len(rows) > evaluation.info.extra_covered else rows[:0]  # format 2 has only their count


def lacks_swapped_proposals(evaluation: Evaluation) -> bool:
    return bool(proposer_rows(evaluation).reindex(columns=[SWAPPED_RR]).isna().any(axis=None))


def novel_molecules(evaluation: Evaluation) -> pd.DataFrame:
    return pd.concat(map(evaluation.of, evaluation.protocol.scenario_strata), ignore_index=True)


def scenario_counts(evaluation: Evaluation) -> np.ndarray:
    """Return the strata's own resamples, one below the other."""
    strata = evaluation.protocol.scenario_strata
    return np.concatenate([evaluation.counts(name) for name in strata])


def means_by_seed(evaluation: Evaluation) -> pd.DataFrame:
    """Return a row for each seed, and a column for each scenario."""
    means = {seed: with_proposals(evaluation, f"rr_seed_{seed}").mean() for seed in evaluation.info.seeds}
    return pd.DataFrame(means).T


def scenario_means(evaluation: Evaluation) -> ScenarioMeans:
    between_seeds = seed_covariance(means_by_seed(evaluation))
    table, counts = with_proposals(evaluation), scenario_counts(evaluation)
    means = ScenarioMeans.of(table, counts, evaluation.bootstrap.confidence, between_seeds)
    return replace(means, credit=evaluation.info.unlisted_discount)


def scenario_numbers(evaluation: Evaluation, means: ScenarioMeans, shares: Shares) -> dict[str, Any]:
    """Return a result's ``scenarios`` and ``mixture``. A scenario that is not available has no score."""
    scenarios: dict[str, Any] = {}
    measured: dict[str, Any]
    for name, share in shares.fractions().items():
        if name in means.molecules:
            measured = {"molecules": means.molecules[name], **means.estimate(name).as_mrr()}
        else:
            measured = {"molecules": 0, "mrr": None, "se": None, "not_available": evaluation.info.no_known}
        if de_novo := de_novo_means(evaluation.scenarios[evaluation.scenarios.scenario == name]):
            measured["de_novo"] = de_novo
        scenarios[name] = {"share": share, **measured}
    if len(proposer_rows(evaluation)) or evaluation.info.truths_seen:
        swapped = means.means.get(SWAPPED_PROPOSALS)
        scenarios[UNLISTED] |= {
            "proposals": float(means.means[PROPOSALS]),
            "swapped": None if swapped is None else float(swapped),
            "discount": means.credit,
            "seen": evaluation.info.truths_seen,
        }
    without = [name for name in scenarios if name not in means.molecules]
    return {"scenarios": scenarios, "mixture": {**means.mixture(shares).as_mrr(), "without": without}}
