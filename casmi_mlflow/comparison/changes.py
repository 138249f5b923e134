"""Paired differences between two runs.

Cells, target and resamples are the baseline's, so that a candidate cannot choose its own yardstick.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from casmi_mlflow.comparison.records import Difference, MeanDifference, ProposalDifference, StratumDifference
from casmi_mlflow.evaluation.scenarios import by_scenario, means_by_seed, scenario_counts, with_proposals
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.bootstrap import (
    Estimate,
    estimate,
    resampled_means,
    seed_covariance,
    widened,
)
from casmi_mlflow.stats.casemix import Standardiser, standardiser
from casmi_mlflow.stats.evidence import SWAPPED
from casmi_mlflow.stats.mixture import PROPOSALS, SWAPPED_PROPOSALS, ScenarioMeans, Shares
from casmi_mlflow.stats.protocol import NOVEL
from casmi_mlflow.stats.ranks import ZERO

POWER_80 = 0.8416  # the normal quantile


@dataclass(frozen=True)
class Change:
    """Candidate minus baseline in one stratum. No rule reads the standardised part, so it is lazy."""

    stratum: str
    baseline: Evaluation
    candidate: Evaluation

    @cached_property
    def delta(self) -> np.ndarray:
        return self.candidate.of(self.stratum).rr.to_numpy() - self.baseline.of(self.stratum).rr.to_numpy()

    @cached_property
    def blind_deltas(self) -> dict[str, np.ndarray]:
        before, after = self.baseline.blind(self.stratum), self.candidate.blind(self.stratum)
        # A prior that the baseline lacks tells it no more than chance.
        before = dict.fromkeys(self.candidate.info.priors, before["chance"]) | before
        return {name: rr - before[name] for name, rr in after.items() if name in before}

    @property
    def baseline_mrr(self) -> float:
        return float(self.baseline.of(self.stratum).rr.to_numpy().mean())

    @cached_property
    def mrr(self) -> Estimate:
        return widened(self._estimate("delta"), self._seed_variance)

    @cached_property
    def blind(self) -> dict[str, Estimate]:
        return {name: self._estimate(name) for name in self.blind_deltas}

    @property
    def beyond_swapped(self) -> Estimate | None:
        if SWAPPED not in self.blind_deltas:
            return None
        return widened(self._estimate("beyond_swapped"), self._seed_variance)

    @cached_property
    def standardised(self) -> Estimate:
        replicates = self.replicates.standardised.to_numpy()
        over_molecules = estimate(
            self._raked.mean(self.delta), replicates, self.baseline.bootstrap.confidence
        )
        return widened(over_molecules, self._seed_variance)

    @cached_property
    def replicates(self) -> pd.DataFrame:
        raked = self._raked.replicates(self.delta, self._counts) if self._raked.is_estimable else np.nan
        return self._replicates.assign(standardised=raked)

    @property
    def weights(self) -> np.ndarray:
        return self._raked.weights

    @cached_property
    def _values(self) -> pd.DataFrame:
        values = {"delta": self.delta, **self.blind_deltas}
        if SWAPPED in values:
            values["beyond_swapped"] = self.delta - values[SWAPPED]
        return pd.DataFrame(values)

    @property
    def _counts(self) -> np.ndarray:
        return self.baseline.counts(self.stratum)

    @cached_property
    def _replicates(self) -> pd.DataFrame:
        return pd.DataFrame(
            resampled_means(self._counts, self._values.to_numpy()), columns=self._values.columns
        )

    @cached_property
    def _raked(self) -> Standardiser:
        return standardiser(self.baseline.membership(self.stratum), self.baseline.target)

    @cached_property
    def _seed_variance(self) -> float:
        return seed_covariance(
            *(run.mrr_by_seed(self.stratum) for run in (self.candidate, self.baseline))
        ).item()

    def _estimate(self, column: str) -> Estimate:
        replicates = self._replicates[column].to_numpy()
        return estimate(self._values[column].mean(), replicates, self.baseline.bootstrap.confidence)

    def record(self, sigmas: float) -> StratumDifference:
        return StratumDifference(
            **_mean_difference(self.mrr, self.baseline_mrr, len(self.delta)).to_json(),
            standardised=Difference.of(self.standardised) if self._raked.is_estimable else None,
            wins=int((self.delta > ZERO).sum()),
            ties=int((abs(self.delta) <= ZERO).sum()),
            losses=int((self.delta < -ZERO).sum()),
            detectable=sigmas * self.mrr.se,
            detectable_80=(sigmas + POWER_80) * self.mrr.se,
            blind={name: Difference.of(moved) for name, moved in self.blind.items()},
        )


@dataclass(frozen=True)
class ScenarioChanges:
    """Candidate minus baseline in the scenarios that both runs have. ``before`` has the baseline's MRRs."""

    before: pd.Series
    delta: ScenarioMeans
    identical: bool

    @classmethod
    def of(cls, baseline: Evaluation, candidate: Evaluation) -> "ScenarioChanges":
        before, after = with_proposals(baseline), with_proposals(candidate)
        shared = [name for name in before if name in after]
        between_seeds = seed_covariance(means_by_seed(candidate)[shared], means_by_seed(baseline)[shared])
        counts, confidence = scenario_counts(baseline), baseline.bootstrap.confidence
        delta = ScenarioMeans.of(after[shared] - before[shared], counts, confidence, between_seeds)
        then, now = (by_scenario(run, "ranking")[list(delta.molecules)] for run in (baseline, candidate))
        identical = then.equals(now)
        return cls(before[shared].mean(), delta, identical)

    def records(self) -> dict[str, MeanDifference]:
        return {
            name: _mean_difference(self.delta.estimate(name), self.before[name], molecules)
            for name, molecules in self.delta.molecules.items()
        }

    def proposals_record(self) -> ProposalDifference | None:
        """None where proposals earn alike in both runs, as when neither proposes."""
        if not (change := self.delta.estimate(PROPOSALS)).se and not change.value:
            return None
        beyond = self.delta.beyond_swapped
        return ProposalDifference(
            **Difference.of(change).to_json(),
            swapped=beyond and Difference.of(self.delta.estimate(SWAPPED_PROPOSALS)),
            beyond_swapped=beyond and Difference.of(beyond),
            credit=self.delta.credit,
        )

    def mixture_record(self, shares: Shares) -> MeanDifference:
        before = sum(weight * self.before[name] for name, weight in self.delta.terms(shares).items())
        return _mean_difference(self.delta.mixture(shares), before, self.delta.molecules[NOVEL])


def _mean_difference(change: Estimate, before: float, molecules: int) -> MeanDifference:
    return MeanDifference(
        **Difference.of(change).to_json(),
        molecules=molecules,
        baseline_mrr=before,
        candidate_mrr=before + change.value,
    )
