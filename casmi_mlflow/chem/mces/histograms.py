"""The first lower bound: bond weight counted by element pair and level, compared by L1 distance."""

import numpy as np
from numba import njit

from casmi_mlflow.chem.mces.graphs import Graphs

_LEVELS = 4
_BINS = 128
_C, _N, _O, _F, _P, _S, _CL, _BR = 6, 7, 8, 9, 15, 16, 17, 35
_COMMON = [(_C, z) for z in (_C, _N, _O, _F, _P, _S, _CL, _BR)] + [
    (_N, _N), (_N, _O), (_N, _S), (_O, _O), (_O, _P), (_O, _S), (_S, _S),
]  # fmt: skip


def _pair_bins() -> np.ndarray:
    """The first bin of each element pair. Rare pairs share bins, which can only lower the bound."""
    z = np.arange(256)
    pairs = len(_COMMON) + (z[:, None] * 3 + z) % (_BINS // _LEVELS - len(_COMMON))
    for index, pair in enumerate(_COMMON):
        pairs[pair] = index
    return (pairs * _LEVELS).astype(np.uint8)


_PAIR_BINS = _pair_bins()


def histograms(graphs: Graphs) -> np.ndarray:
    """One row of bytes per graph."""
    atom = np.repeat(np.arange(len(graphs.element)), np.diff(graphs.first_bond))
    owner = np.searchsorted(graphs.first_atom, atom, side="right") - 1
    other = graphs.first_atom[owner] + graphs.neighbour
    once = atom < other
    bins = owner[once] * _BINS + _PAIR_BINS[graphs.element[atom[once]], graphs.element[other[once]]]
    weight = graphs.weight[once]
    counts = np.zeros((len(graphs.first_atom) - 1) * _BINS, np.int64)
    # The weight up to single, from there to aromatic, from there to double, and beyond.
    for level, (low, high) in enumerate([(0, 2), (2, 3), (3, 4), (4, None)]):
        np.add.at(counts, bins + level, np.clip(weight, low, high) - low)
    return np.minimum(counts, 255).astype(np.uint8).reshape(-1, _BINS)  # clipping only lowers the bound


def candidates(histogram: np.ndarray, others: np.ndarray, limit: int) -> np.ndarray:
    """The rows of ``others`` that the bound leaves within ``limit``, nearest first."""
    bounds = _distances(histogram, others)
    near = np.flatnonzero(bounds <= limit)
    return near[np.argsort(bounds[near], kind="stable")]


@njit(cache=True, nogil=True)
def _distances(histogram: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = np.empty(len(others), np.int32)
    for i in range(len(others)):
        total = np.int32(0)  # a narrow sum lets the compiler use byte-wide instructions
        for k in range(len(histogram)):
            total = np.int32(total + abs(np.int32(np.int32(histogram[k]) - np.int32(others[i, k]))))
        distances[i] = total
    return distances
