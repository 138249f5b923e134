"""Paired differences between two runs. Cells, target and resamples are the baseline's, so that a candidate
cannot choose its own yardstick.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from casmi_mlflow.comparison.records import Difference, StratumDifference
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.bootstrap import Estimate, estimate, resampled_means, seed_variance, widened
from casmi_mlflow.stats.casemix import standardiser
from casmi_mlflow.stats.evidence import SWAPPED
from casmi_mlflow.stats.ranks import ZERO

_POWER_80 = 0.8416  # the normal quantile


@dataclass(frozen=True)
class Change:
    """Candidate minus baseline in one stratum. ``delta`` has a value for each molecule."""

    delta: np.ndarray
    baseline_mrr: float
    mrr: Estimate
    standardised: Estimate
    blind: dict[str, Estimate]
    beyond_swapped: Estimate | None
    replicates: pd.DataFrame
    weights: np.ndarray

    def record(self, sigmas: float) -> StratumDifference:
        return StratumDifference(
            **Difference.of(self.mrr).to_json(),
            molecules=len(self.delta),
            baseline_mrr=self.baseline_mrr,
            candidate_mrr=self.baseline_mrr + self.mrr.value,
            standardised=Difference.of(self.standardised),
            wins=int((self.delta > ZERO).sum()),
            ties=int((abs(self.delta) <= ZERO).sum()),
            losses=int((self.delta < -ZERO).sum()),
            detectable=sigmas * self.mrr.se,
            detectable_80=(sigmas + _POWER_80) * self.mrr.se,
            blind={name: Difference.of(moved) for name, moved in self.blind.items()},
        )


def change_in(stratum: str, baseline: Evaluation, candidate: Evaluation) -> Change:
    before = baseline.of(stratum).rr.to_numpy()
    delta = candidate.of(stratum).rr.to_numpy() - before
    blind_before, blind_after = baseline.blind(stratum), candidate.blind(stratum)
    blind = {name: blind_after[name] - rr for name, rr in blind_before.items() if name in blind_after}
    values = pd.DataFrame({"delta": delta, **blind})
    if SWAPPED in blind:
        values["beyond_swapped"] = delta - blind[SWAPPED]

    counts = baseline.bootstrap.counts(stratum, len(delta))
    raked = standardiser(baseline.membership(stratum), baseline.target)
    replicates = pd.DataFrame(resampled_means(counts, values.to_numpy()), columns=values.columns)
    replicates["standardised"] = raked.replicates(delta, counts)
    means = values.mean().to_dict() | {"standardised": raked.mean(delta)}
    estimates = {
        name: estimate(mean, replicates[name].to_numpy(), baseline.bootstrap.confidence)
        for name, mean in means.items()
    }
    same_seeds = baseline.info.seeds == candidate.info.seeds
    variance = variance_from_seeds(baseline.fits(stratum), candidate.fits(stratum), same_seeds)
    with_seeds = {name: widened(value, variance) for name, value in estimates.items() if name not in blind}
    return Change(
        delta=delta,
        baseline_mrr=float(before.mean()),
        mrr=with_seeds["delta"],
        standardised=with_seeds["standardised"],
        blind={name: estimates[name] for name in blind},
        beyond_swapped=with_seeds.get("beyond_swapped"),
        replicates=replicates,
        weights=raked.weights,
    )


def variance_from_seeds(before: np.ndarray, after: np.ndarray, same_seeds: bool) -> float:
    """Each is molecules by seeds. Runs with the same seeds may share fits, whose luck then cancels."""
    return seed_variance(after - before) if same_seeds else seed_variance(before) + seed_variance(after)
