"""An evaluation's scenarios side by side, and the numbers that they come to."""

from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.de_novo import de_novo_means
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.bootstrap import Estimate, seed_covariance
from casmi_mlflow.stats.mixture import ScenarioMeans, Shares
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, UNLISTED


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


def novel_molecules(evaluation: Evaluation) -> pd.DataFrame:
    return pd.concat(map(evaluation.of, evaluation.protocol.scenario_strata), ignore_index=True)


def scenario_counts(evaluation: Evaluation) -> np.ndarray:
    """The strata's own resamples, one below the other."""
    strata = evaluation.protocol.scenario_strata
    return np.concatenate([evaluation.bootstrap.counts(name, len(evaluation.of(name))) for name in strata])


def means_by_seed(evaluation: Evaluation) -> pd.DataFrame:
    """A row for each seed, and a column for each scenario."""
    means = {seed: by_scenario(evaluation, f"rr_seed_{seed}").mean() for seed in evaluation.info.seeds}
    return pd.DataFrame(means).T


def scenario_means(evaluation: Evaluation) -> ScenarioMeans:
    between_seeds = seed_covariance(means_by_seed(evaluation))
    confidence = evaluation.bootstrap.confidence
    return ScenarioMeans.of(by_scenario(evaluation), scenario_counts(evaluation), confidence, between_seeds)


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
    without = [name for name in scenarios if name not in means.molecules]
    return {"scenarios": scenarios, "mixture": {**_named(means.mixture(shares)), "without": without}}


def _named(mrr: Estimate) -> dict[str, float]:
    return {"mrr": mrr.value, "se": mrr.se, "mrr_low": mrr.low, "mrr_high": mrr.high}
