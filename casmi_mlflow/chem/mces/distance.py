"""The myopic MCES distance itself, by one search that keeps the best map so far."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numba import njit

from casmi_mlflow.chem.keys import MAX_HEAVY_ATOMS, parse
from casmi_mlflow.chem.mces import decision
from casmi_mlflow.chem.mces.branch_and_bound import nearest_within, workspace
from casmi_mlflow.chem.mces.graphs import Graph, graph, stack
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.messages import CasmiError

THRESHOLD = 15
_MAX_NODES = 1 << 20  # beyond this, the integer programme is quicker


def mces_distance(first: Sequence[str], second: Sequence[str], threshold: float = THRESHOLD) -> np.ndarray:
    """Return the distance of each pair of SMILES, as myopic-mces gives it with ``always_stronger_bound``.

    It is exact up to ``threshold``. Beyond, it is that package's lower bound, or the threshold if that is
    higher. SMILES are taken as drawn, salts whole.

    >>> mces_distance(["CCO", "c1ccccc1"], ["CCN", "C1CCCCC1"]).tolist()
    [2.0, 3.0]
    """
    if isinstance(first, str) or isinstance(second, str) or len(first) != len(second):
        raise CasmiError("mces_distance takes two lists of SMILES of the same length.")
    if not threshold >= 0:
        raise CasmiError(f"The threshold must be 0 or more, not {threshold}.")
    pairs = [(str(one), [str(other)]) for one, other in zip(first, second, strict=True)]
    distances = Compute().each(lambda pair: least_distance(*pair, threshold), pairs, "MCES distances", 500)
    return np.array(distances, float)


def least_distance(
    truth: str, guesses: Sequence[str], threshold: float = THRESHOLD, at_most: float = np.inf
) -> float:
    """Return the least of the guesses' distances. A guess whose bound is no better is not searched."""
    own, least = _graph(truth), at_most
    others = list(map(_graph, guesses))
    for bound, position in sorted((_star_bound(own, other), i) for i, other in enumerate(others)):
        if bound >= least:
            break
        least = min(least, _distance(own, others[position], bound, min(threshold, least)))
    return least


def _distance(a: Graph, b: Graph, bound: float, threshold: float) -> float:
    """In the search's units, which are half bonds, it is ``low`` or more, and ``high`` comes down to it."""
    if bound >= threshold:
        return bound
    both = stack([a, b])
    work = workspace(both, both)
    total = int(both.weight.sum()) // 2
    low = int(np.ceil(2 * bound))
    low += (total - low) % 2  # the distance is the total less twice what is matched
    high = int(np.ceil(2 * min(threshold, total + 1)))
    high += (total - high) % 2
    if low < high:
        ended, high = nearest_within(both, low, high - 2, _MAX_NODES, work)
        while not ended and low < high and decision.within_by_ilp(a, b, high - 2):
            high -= 2
    return min(high / 2, threshold)


def _star_bound(a: Graph, b: Graph) -> float:
    """Return the package's stronger bound: the best assignment of atoms by the bonds that meet in them."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    overlaps = _star_overlaps(a, b)
    matched = overlaps[linear_sum_assignment(overlaps, maximize=True)].sum()
    return float(a.weight.sum() + b.weight.sum() - 2 * matched) / 4


@njit(cache=True, nogil=True)
def _star_overlaps(a: Graph, b: Graph) -> np.ndarray:
    """Both list their bonds heaviest first, so each takes the first unused one to the same element."""
    overlaps = np.zeros((len(a.element), len(b.element)))
    for i in range(len(a.element)):
        for j in range(len(b.element)):
            used = 0
            for own in range(a.first_bond[i], a.first_bond[i + 1] if a.element[i] == b.element[j] else 0):
                for other in range(b.first_bond[j], b.first_bond[j + 1]):
                    bit = 1 << (other - b.first_bond[j])
                    if not used & bit and a.element[a.neighbour[own]] == b.element[b.neighbour[other]]:
                        overlaps[i, j] += min(a.weight[own], b.weight[other])
                        used |= bit
                        break
    return overlaps


@lru_cache(maxsize=4096)
def _graph(smiles: str) -> Graph:
    if (mol := parse(smiles)) is None:
        raise CasmiError(f"Cannot read {smiles!r} as a SMILES of 1 to {MAX_HEAVY_ATOMS} atoms.")
    return graph(mol)
