"""`fragments` against a plain loop over candidates, on the example's queries and their swaps."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from casmi_mlflow import Candidates, Query, make_scorer
from casmi_mlflow.chem.cleavage import piece_masses
from casmi_mlflow.config.composition import configure
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.runtime.cache import Resources


def plain_scores(scorer: Any, query: Query, candidates: Candidates) -> np.ndarray:
    scores = np.zeros(len(candidates))
    for spectrum in query.spectra:
        below = spectrum.mz < spectrum.precursor_mz - 1
        weight = spectrum.intensity[below] ** scorer.intensity_power
        neutral = spectrum.mz[below, None] - scorer._carriers(spectrum)
        low, high = neutral - scorer.tolerance, neutral + scorer.tolerance
        for i, smiles in enumerate(candidates.smiles if len(weight) else ()):
            one, two = (
                (m.searchsorted(high) > m.searchsorted(low)).any(axis=1) for m in piece_masses(smiles)
            )
            scores[i] += np.maximum(one, scorer.second_break * two) @ weight / weight.sum()
    return scores / len(query.spectra)


def speedups(resources: Resources) -> dict[str, float]:
    """Both sides cut each structure into pieces at first sight, and the second pass finds those kept."""
    task = (
        Inputs(configure(["data=example", f"cache_dir={resources.cache_dir}"])).prepared().questions("s_np")
    )
    lists = [
        (query, task.candidates.take(task.pool.members[query.molecule_id]))
        for swap in range(task.asked.swaps + 1)
        for query in task.queries(swap)
    ]

    def two_passes(score: Callable[[Query, Candidates], Any]) -> tuple[np.ndarray, list[float]]:
        score(*lists[0])  # keeps compilation off the clock
        piece_masses.cache_clear()
        seconds = []
        for _ in range(2):
            start = time.process_time()
            scores = np.concatenate([score(*pair) for pair in lists])
            seconds.append(time.process_time() - start)
        return scores, seconds

    scorer = make_scorer("fragments")
    (scores, ours), (expected, peer) = two_passes(scorer.score), two_passes(partial(plain_scores, scorer))
    return {
        "speedup": peer[0] / ours[0],
        "warm_speedup": peer[1] / ours[1],
        "largest_difference": float(np.abs(scores - expected).max()),
    }
