"""An evaluation's scenarios side by side, and the numbers that they come to."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.de_novo import de_novo_means
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.bootstrap import Estimate, seed_covariance
from casmi_mlflow.stats.mixture import PROPOSALS, SWAPPED_PROPOSALS, ScenarioMeans, Shares
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, UNLISTED

#: Columns of the stored table: whether an extra pool file keeps the truth, and the score with swapped peaks.
COVERED, SWAPPED_RR = "covered", "blind_rr_swapped"


def by_scenario(evaluation: Evaluation, column: str = "rr") -> pd.DataFrame:
    """A row per molecule, in the order of `scenario_counts`, and a column per available scenario.

    It is NaN in `known` for a molecule that keeps no spectrum, and 0 in `unlisted` for one not asked.
    """
    novel = novel_molecules(evaluation).set_index("molecule_id")[column]
    stored = {
        name: rows.set_index("molecule_id")[column] for name, rows in evaluation.scenarios.groupby("scenario")
    }
    table = pd.DataFrame({NOVEL: novel})
    if KNOWN in stored:
        table.insert(0, KNOWN, stored[KNOWN])
    not_asked = "" if column == "ranking" else 0.0
    table[UNLISTED] = stored.get(UNLISTED, novel[:0]).reindex(novel.index, fill_value=not_asked)
    return table


def with_proposals(evaluation: Evaluation, column: str = "rr") -> pd.DataFrame:
    """`by_scenario`, and what proposals earn in `unlisted`: as asked, and with any swapped peaks."""
    table, proposed = by_scenario(evaluation, column), proposer_rows(evaluation)

    def earned(name: str) -> pd.Series:
        return proposed.get(name, pd.Series(dtype=float)).reindex(table.index, fill_value=0.0)

    table[PROPOSALS] = earned(column)
    if not lacks_swapped_proposals(evaluation):
        table[SWAPPED_PROPOSALS] = earned(SWAPPED_RR)
    return table


def proposer_rows(evaluation: Evaluation) -> pd.DataFrame:
    """The `unlisted` molecules that only a proposal could find, by id. Empty for a method that only ranks."""
    rows = evaluation.scenarios[evaluation.scenarios.scenario == UNLISTED].set_index("molecule_id")
    if COVERED in rows:
        return rows[~rows[COVERED].astype(bool)]
    return rows if len(rows) > evaluation.info.extra_covered else rows[:0]  # format 2 has only their count


def lacks_swapped_proposals(evaluation: Evaluation) -> bool:
    return bool(proposer_rows(evaluation).reindex(columns=[SWAPPED_RR]).isna().any(axis=None))


def novel_molecules(evaluation: Evaluation) -> pd.DataFrame:
    return pd.concat(map(evaluation.of, evaluation.protocol.scenario_strata), ignore_index=True)


def scenario_counts(evaluation: Evaluation) -> np.ndarray:
    """The strata's own resamples, one below the other."""
    strata = evaluation.protocol.scenario_strata
    return np.concatenate([evaluation.counts(name) for name in strata])


def means_by_seed(evaluation: Evaluation) -> pd.DataFrame:
    """A row for each seed, and a column for each scenario."""
    means = {seed: with_proposals(evaluation, f"rr_seed_{seed}").mean() for seed in evaluation.info.seeds}
    return pd.DataFrame(means).T


def scenario_means(evaluation: Evaluation) -> ScenarioMeans:
    between_seeds = seed_covariance(means_by_seed(evaluation))
    confidence = evaluation.bootstrap.confidence
    means = ScenarioMeans.of(
        with_proposals(evaluation), scenario_counts(evaluation), confidence, between_seeds
    )
    return replace(means, credit=evaluation.info.unlisted_discount)


def scenario_numbers(evaluation: Evaluation, means: ScenarioMeans, shares: Shares) -> dict[str, Any]:
    """``scenarios`` and ``mixture`` as a result has them. A scenario that is not available has no score."""
    scenarios: dict[str, Any] = {}
    measured: dict[str, Any]
    for name, share in shares.fractions().items():
        if name in means.molecules:
            measured = {"molecules": means.molecules[name], **_named(means.estimate(name))}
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
    return {"scenarios": scenarios, "mixture": {**_named(means.mixture(shares)), "without": without}}


def _named(mrr: Estimate) -> dict[str, float]:
    return {"mrr": mrr.value, "se": mrr.se, "mrr_low": mrr.low, "mrr_high": mrr.high}
