"""Whether a gain comes from how the truths were chosen, told from two runs' stored scores."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.scenarios import novel_molecules
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.bootstrap import BootstrapSettings, Estimate, mean_estimate, seed_covariance, widened
from casmi_mlflow.stats.evidence import PeerChanges
from casmi_mlflow.stats.ranks import reciprocal_rank

FEWEST = 30  # molecules with a peer
_MEASURES = ["whole", "among_peers", "stand_in"]
_ENTRY = ["molecule_id", "key"]


def peers_of(baseline: Evaluation, candidate: Evaluation) -> pd.DataFrame | None:
    """Those in both runs' lists. They depend on the split alone, so one run's marks serve for both."""
    marked = [run.scores for run in (baseline, candidate) if "peer" in run.scores]
    if not marked:
        return None
    peers = marked[0].loc[marked[0].peer, _ENTRY].drop_duplicates()
    if baseline.info.pool != candidate.info.pool:
        for run in (baseline, candidate):
            peers = peers.merge(run.candidate_scores()[_ENTRY].drop_duplicates())
    return peers


def peer_changes(baseline: Evaluation, candidate: Evaluation) -> PeerChanges | None:
    """None if too few molecules have a peer, or no run marks them."""
    return changes_in(peer_ranks(baseline, candidate), baseline.bootstrap)


def peer_ranks(baseline: Evaluation, candidate: Evaluation) -> pd.DataFrame:
    """The reciprocal ranks that `PeerChanges` describes, for each run, molecule with a peer and seed."""
    peers = peers_of(baseline, candidate)
    runs = {} if peers is None or peers.empty else {"baseline": baseline, "candidate": candidate}
    rows = [(role, *row) for role, run in runs.items() for row in _measured(run, peers)]
    return pd.DataFrame(rows, columns=["role", "molecule_id", "seed", *_MEASURES])


def changes_in(ranks: pd.DataFrame, bootstrap: BootstrapSettings) -> PeerChanges | None:
    """The differences in a table of `peer_ranks`. If it has a column ``family``, families are resampled."""
    if (molecules := ranks.molecule_id.nunique()) < FEWEST:
        return None
    families = ranks.groupby("molecule_id").family.first().to_numpy() if "family" in ranks else None

    def change(measure: str) -> Estimate:
        then, now = (
            ranks[ranks.role == role].pivot(index="molecule_id", columns="seed", values=measure)
            for role in ("baseline", "candidate")
        )
        delta = (now.mean(axis=1) - then.mean(axis=1)).to_numpy()
        between_seeds = seed_covariance(now.mean().to_frame(), then.mean().to_frame()).item()
        return widened(mean_estimate(delta, "peers", bootstrap, families), between_seeds)

    return PeerChanges(molecules, *map(change, _MEASURES))


def _measured(run: Evaluation, peers: pd.DataFrame) -> Iterator[tuple[str, int, float, float, float]]:
    """For each molecule and seed, the reciprocal ranks that `PeerChanges` describes."""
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
        against = partial(_against, ranks_all=ranks_all[name])
        among_peers = against(of_truth.max(keepdims=True), of_peers) if len(of_truth) else 0.0
        yield name, seed, whole[seed][name], among_peers, against(of_peers, others)


def _against(scores: np.ndarray, rivals: np.ndarray, ranks_all: bool) -> float:
    """The mean reciprocal rank that each of these scores would have, alone among the rivals."""
    better, tied = (rivals > scores[:, None]).sum(axis=1), (rivals == scores[:, None]).sum(axis=1) + 1
    return float((reciprocal_rank(better, tied) * (ranks_all | np.isfinite(scores))).mean())
