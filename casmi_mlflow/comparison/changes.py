"""Paired differences between two runs.

Cells, target and resamples are the baseline's, so that a candidate cannot choose its own yardstick.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from casmi_mlflow.comparison.records import Difference, MeanDifference, ProposalDifference, StratumDifference
from casmi_mlflow.evaluation.validation.summary import (
    by_scenario,
    means_by_seed,
    novel_molecules,
    scenario_counts,
    with_proposals,
)
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.bootstrap import (
    BootstrapSettings,
    Estimate,
    estimate,
    resampled_means,
    seed_covariance,
)
from casmi_mlflow.stats.casemix import Standardiser, standardiser
from casmi_mlflow.stats.mixture import PROPOSALS, SWAPPED_PROPOSALS, ScenarioMeans, Shares
from casmi_mlflow.stats.protocol import NOVEL
from casmi_mlflow.stats.ranks import ZERO, reciprocal_rank
from casmi_mlflow.stats.rule import SWAPPED, PeerChanges

POWER_80 = 0.8416  # the normal quantile
FEWEST = 30  # molecules, for a check on a part of them
_MEASURES = ["whole", "among_peers", "stand_in"]
_ENTRY = ["molecule_id", "key"]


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

    @cached_property
    def mrr(self) -> Estimate:
        return self._estimate("delta", self._seed_variance)

    @cached_property
    def blind(self) -> dict[str, Estimate]:
        return {name: self._estimate(name) for name in self.blind_deltas}

    @property
    def beyond_swapped(self) -> Estimate | None:
        return self._estimate("beyond_swapped", self._seed_variance) if SWAPPED in self.blind_deltas else None

    @property
    def in_database(self) -> Estimate | None:
        """Return the difference on the molecules that the database holds, unless they are too few."""
        if len(delta := self.delta[~self.baseline.outside_database(self.stratum)]) < FEWEST:
            return None
        return self.baseline.bootstrap.mean(delta, "database", self._seed_variance)

    @cached_property
    def replicates(self) -> pd.DataFrame:
        counts = self.baseline.counts(self.stratum)
        raked = self.raked.replicates(self.delta, counts) if self.raked.is_estimable else np.nan
        return self._replicates.assign(standardised=raked)

    @cached_property
    def _values(self) -> pd.DataFrame:
        values = {"delta": self.delta, **self.blind_deltas}
        if SWAPPED in values:
            values["beyond_swapped"] = self.delta - values[SWAPPED]
        return pd.DataFrame(values)

    @cached_property
    def _replicates(self) -> pd.DataFrame:
        means = resampled_means(self.baseline.counts(self.stratum), self._values.to_numpy())
        return pd.DataFrame(means, columns=self._values.columns)

    @cached_property
    def raked(self) -> Standardiser:
        return standardiser(self.baseline.membership(self.stratum), self.baseline.info.target)

    @cached_property
    def _seed_variance(self) -> float:
        before, after = self.baseline.mrr_by_seed(self.stratum), self.candidate.mrr_by_seed(self.stratum)
        return seed_covariance(after, before).item()

    def _estimate(self, column: str, between_seeds: float = 0) -> Estimate:
        mean, replicates = self._values[column].mean(), self._replicates[column].to_numpy()
        return estimate(mean, replicates, self.baseline.bootstrap.confidence, between_seeds)

    def _standardised(self) -> Difference:
        mean, replicates = self.raked.mean(self.delta), self.replicates.standardised.to_numpy()
        confidence = self.baseline.bootstrap.confidence
        return Difference.of(estimate(mean, replicates, confidence, self._seed_variance))

    def record(self, sigmas: float) -> StratumDifference:
        return StratumDifference.from_baseline(
            float(self.baseline.of(self.stratum).rr.to_numpy().mean()),
            self.mrr,
            molecules=len(self.delta),
            standardised=self._standardised() if self.raked.is_estimable else None,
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
        return cls(before[shared].mean(), delta, identical=then.equals(now))

    def records(self) -> dict[str, MeanDifference]:
        return {
            name: MeanDifference.from_baseline(self.before[name], self.delta.estimate(name), molecules)
            for name, molecules in self.delta.molecules.items()
        }

    def proposals_record(self) -> ProposalDifference | None:
        """Return None where proposals earn alike in both runs, as when neither proposes."""
        if not (change := self.delta.estimate(PROPOSALS)).se and not change.value:
            return None
        beyond = self.delta.beyond_swapped
        return ProposalDifference.of(
            change,
            swapped=beyond and Difference.of(self.delta.estimate(SWAPPED_PROPOSALS)),
            beyond_swapped=beyond and Difference.of(beyond),
            credit=self.delta.credit,
        )

    def mixture_record(self, shares: Shares) -> MeanDifference:
        before = sum(weight * self.before[name] for name, weight in self.delta.terms(shares).items())
        return MeanDifference.from_baseline(before, self.delta.mixture(shares), self.delta.molecules[NOVEL])


def peers_of(baseline: Evaluation, candidate: Evaluation) -> pd.DataFrame | None:
    """Find the peers in both runs' lists. They depend on the split alone, so one run's marks will do."""
    marked = [run.scores for run in (baseline, candidate) if "peer" in run.scores]
    if not marked:
        return None
    peers = marked[0].loc[marked[0].peer, _ENTRY].drop_duplicates()
    if baseline.info.pool != candidate.info.pool:
        for run in (baseline, candidate):
            peers = peers.merge(run.candidate_scores()[_ENTRY].drop_duplicates())
    return peers


def peer_changes(baseline: Evaluation, candidate: Evaluation) -> PeerChanges | None:
    """Return None if too few molecules have a peer, or no run marks them."""
    return changes_in(peer_ranks(baseline, candidate), baseline.bootstrap)


def peer_ranks(baseline: Evaluation, candidate: Evaluation) -> pd.DataFrame:
    """List the reciprocal ranks that `PeerChanges` compares, for each run, molecule with a peer and seed."""
    peers = peers_of(baseline, candidate)
    runs = {} if peers is None or peers.empty else {"baseline": baseline, "candidate": candidate}
    rows = [(role, *row) for role, run in runs.items() for row in _ranks_of_run(run, peers)]
    return pd.DataFrame(rows, columns=["role", "molecule_id", "seed", *_MEASURES])


def changes_in(ranks: pd.DataFrame, bootstrap: BootstrapSettings) -> PeerChanges | None:
    """Measure the differences in a table of `peer_ranks`. With a column ``family``, resample families."""
    if (molecules := ranks.molecule_id.nunique()) < FEWEST:
        return None
    families = ranks.groupby("molecule_id").family.first().to_numpy() if "family" in ranks else None
    ranks = ranks.assign(beyond_selection=ranks.whole - ranks.stand_in)

    def change(measure: str) -> Estimate:
        then, now = (
            ranks[ranks.role == role].pivot(index="molecule_id", columns="seed", values=measure)
            for role in ("baseline", "candidate")
        )
        delta = (now.mean(axis=1) - then.mean(axis=1)).to_numpy()
        between_seeds = seed_covariance(now.mean().to_frame(), then.mean().to_frame()).item()
        return bootstrap.mean(delta, "peers", between_seeds, families)

    return PeerChanges(molecules, *map(change, [*_MEASURES, "beyond_selection"]))


def _ranks_of_run(run: Evaluation, peers: pd.DataFrame) -> Iterator[tuple[str, int, float, float, float]]:
    molecules = novel_molecules(run).set_index("molecule_id")
    truths, own_peers = molecules.key.to_dict(), peers.groupby("molecule_id").key.agg(set).to_dict()
    whole = {seed: molecules[f"rr_seed_{seed}"].to_dict() for seed in run.info.seeds}
    # A scorer's unscored candidates tie for last. What a list of guesses leaves out earns nothing.
    ranks_all = (molecules.unscored > 0).to_dict()
    entries = run.scores[run.scores.molecule_id.isin(own_peers)]
    all_keys, all_scores = entries.key.to_numpy(), entries.score.to_numpy()
    for (name, seed), rows in entries.groupby(["molecule_id", "seed"]).indices.items():
        keys, scores = all_keys[rows], all_scores[rows]
        # A structure can be there twice, as a candidate and as a guess in another spelling.
        of_peers = np.array([scores[keys == key].max() for key in sorted(own_peers[name])])
        of_truth = scores[keys == truths[name]]
        others = scores[[key != truths[name] and key not in own_peers[name] for key in keys]]
        against = partial(_rank_against, ranks_all=ranks_all[name])
        among_peers = against(of_truth.max(keepdims=True), of_peers) if len(of_truth) else 0.0
        yield name, seed, whole[seed][name], among_peers, against(of_peers, others)


def _rank_against(scores: np.ndarray, rivals: np.ndarray, ranks_all: bool) -> float:
    """Return the mean reciprocal rank that each of these scores would have, alone among the rivals."""
    better, tied = (rivals > scores[:, None]).sum(axis=1), (rivals == scores[:, None]).sum(axis=1) + 1
    return float((reciprocal_rank(better, tied) * (ranks_all | np.isfinite(scores))).mean())
