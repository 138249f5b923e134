"""Any number of runs on one test set or split, side by side. It judges nothing, and moves no title."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.marking import de_novo_means
from casmi_mlflow.evaluation.validation.benchmark import massspecgym_numbers
from casmi_mlflow.evaluation.validation.summary import scenario_means
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.bootstrap import estimate, resampled_means, seed_covariance
from casmi_mlflow.stats.ranks import HITS, SLOTS, ZERO, hit


@dataclass(frozen=True)
class Entrant:
    """All that is kept of a run. ``replicates`` are its MRR in the resamples that all entrants share."""

    row: dict[str, Any]
    rr: np.ndarray
    replicates: np.ndarray
    by_seed: pd.DataFrame
    #: hit@k for k from 1 to `SLOTS`.
    curve: np.ndarray


def entrant(about: dict[str, Any], evaluation: Evaluation, first: Evaluation) -> Entrant:
    """The resamples are those of the ``first`` run, so that every difference is paired."""
    stratum = first.protocol.deciding
    molecules = evaluation.of(stratum)
    rr, by_seed = molecules.rr.to_numpy(), evaluation.mrr_by_seed(stratum)
    replicates = resampled_means(first.counts(stratum), rr)
    mrr = estimate(rr.mean(), replicates, first.bootstrap.confidence, seed_covariance(by_seed).item())
    better, tied = molecules.better.to_numpy(), molecules.tied.to_numpy()
    curve = np.array([hit(better, tied, k).mean() for k in range(1, SLOTS + 1)])
    blind = {name: float(values.mean()) for name, values in evaluation.every_blind(stratum).items()}
    row = {
        **about,
        **mrr.as_mrr(),
        **{f"hit_{k}": float(np.mean(molecules.get(f"hit_{k}", curve[k - 1]))) for k in HITS},
        **de_novo_means(molecules),
        "blind": blind,
        # Not "clean", which in a table of a test set would be read as having no leak.
        "training": "" if (status := evaluation.info.training_check.status) == "clean" else status,
        **(_leakage(molecules) if evaluation.info.given_test else _other_strata(evaluation)),
    }
    if evaluation.info.given_test and evaluation.info.config["benchmark"]["name"] == "massspecgym":
        row["massspecgym"] = massspecgym_numbers(evaluation, is_retrieval=bool(evaluation.info.pool))
    return Entrant(row, rr, replicates, by_seed, curve)


def paired_differences(entrants: Sequence[Entrant], confidence: float) -> pd.DataFrame:
    """Make a row for every pair, the later entrant minus the earlier.

    Holm's correction is over all of them, since which one is best was not known beforehand.
    """
    rows = []
    for (i, first), (j, second) in combinations(enumerate(entrants), 2):
        delta, between_seeds = second.rr - first.rr, seed_covariance(second.by_seed, first.by_seed).item()
        change = estimate(delta.mean(), second.replicates - first.replicates, confidence, between_seeds)
        wins, losses = int((delta > ZERO).sum()), int((delta < -ZERO).sum())
        rows.append((i, j, *change, wins, losses, _p_value(change.value, change.se)))
    columns = ["first", "second", "delta", "delta_se", "delta_low", "delta_high", "wins", "losses", "p"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(p_holm=holm(table.p.to_numpy(float)))


def _p_value(difference: float, se: float) -> float:
    """The test is two-sided, by the normal approximation."""
    if se <= ZERO:
        return 1.0 if abs(difference) <= ZERO else 0.0
    return math.erfc(abs(difference) / se / math.sqrt(2))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Correct p-values by Holm's method.

    >>> holm(np.array([0.01, 0.04, 0.03])).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def _leakage(molecules: pd.DataFrame) -> dict[str, float | None]:
    if "leak" not in molecules:
        return {"leaked": None, "clean_molecules": None, "mrr_clean": None}
    clean = molecules.rr[molecules.leak == "clean"]
    return {
        "leaked": float((~molecules.leak.isin(["clean", ""])).mean()),
        "clean_molecules": len(clean),
        "mrr_clean": float(clean.mean()) if len(clean) else None,
    }


def _other_strata(evaluation: Evaluation) -> dict[str, Any]:
    guards = {guard.name: float(evaluation.of(guard.name).rr.mean()) for guard in evaluation.protocol.guards}
    means = scenario_means(evaluation)
    # Without known it is another quantity, which must not stand in one column with the whole mixture.
    mixture = means.mixture(evaluation.info.scenario_shares).value if means.has_known else None
    return {"guards": guards, "mixture": mixture}
