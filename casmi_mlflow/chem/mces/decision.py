"""From cheap to costly: the histogram bound, searches with growing budgets, and the integer programme."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from casmi_mlflow.chem.mces.branch_and_bound import FAR, NEAR, OPEN, search, workspace
from casmi_mlflow.chem.mces.graphs import Graph, Graphs, limit_below, stack
from casmi_mlflow.chem.mces.histograms import candidates, histograms

_FIRST_BUDGET = 64
_GROWTH = 8


@dataclass(frozen=True)
class Batch:
    """Graphs made ready for `decide`."""

    graphs: Sequence[Graph]
    stacked: Graphs
    histograms: np.ndarray

    @classmethod
    def of(cls, graphs: Sequence[Graph]) -> "Batch":
        stacked = stack(graphs)
        return cls(graphs, stacked, histograms(stacked))


def decide(library: Batch, held_out: Batch, threshold: float, max_nodes: int, resolve: bool) -> np.ndarray:
    """For each library graph, NEAR if a held-out graph is under ``threshold`` away, FAR if none is, or OPEN.

    Each pair has its own budget, so the outcome does not depend on the order in which pairs are tried.
    """
    limit = limit_below(threshold)
    work = workspace(library.stacked, held_out.stacked)
    outcomes = np.full(len(library.graphs), FAR, np.int8)
    for index, histogram in enumerate(library.histograms):
        others = candidates(histogram, held_out.histograms, limit)
        nodes = 0
        # One analog is enough, so no pair gets a large budget until all have had a small one.
        while len(others) and nodes < max_nodes:
            nodes = min(max(nodes * _GROWTH, _FIRST_BUDGET), max_nodes)
            left = search(library.stacked, index, held_out.stacked, others, limit, nodes, work)
            if left < 0:
                outcomes[index] = NEAR
            others = others[: max(left, 0)]
        if len(others) and resolve:
            from casmi_mlflow.chem.mces.ilp import within_by_ilp  # scipy.optimize is slow to import

            near = any(within_by_ilp(library.graphs[index], held_out.graphs[i], limit) for i in others)
            outcomes[index] = NEAR if near else FAR
        elif len(others):
            outcomes[index] = OPEN
    return outcomes
