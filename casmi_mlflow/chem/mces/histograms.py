"""The first lower bound: the L1 distance between histograms of bond weight.

Each end of a bond is counted under its own element, the element at the other end, and the bond's rank by
weight among those that join this atom to that element. No atom map can match more than these bins share.
"""

import numpy as np
from numba import njit

from casmi_mlflow.chem.mces.graphs import Graphs

_PAIRS, _RANKS, _LEVELS = 21, 3, 4
_BINS = 256  # room for the product of those, in whole vector registers
_C, _N, _O, _P, _S = 6, 7, 8, 15, 16
_HALOGENS = (9, 17, 35)
_COMMON = [
    *((_C, z) for z in (_C, _N, _O, _S, *_HALOGENS)),
    *((_N, z) for z in (_C, _N, _O)),
    *((_O, z) for z in (_C, _N, _S)),
    *((_S, z) for z in (_C, _O)),
    (_P, _O),
]


def _pair_numbers() -> np.ndarray:
    """Rare pairs of elements share their bins, which can only lower the bound."""
    z = np.arange(256)
    numbers = len(_COMMON) + (z[:, None] * 2 + z) % (_PAIRS - len(_COMMON))
    for number, pair in enumerate(_COMMON):
        numbers[pair] = number
    return numbers.astype(np.uint8)


_PAIR_NUMBER = _pair_numbers()


@njit(cache=True, nogil=True)
def histograms(graphs: Graphs) -> np.ndarray:
    """One row of bytes per graph. Counts stop at 255, which too can only lower the bound."""
    first_atom, element, first_bond, neighbour, weight = graphs
    counts = np.zeros((len(first_atom) - 1, _BINS), np.uint8)
    for index in range(len(counts)):
        start = first_atom[index]
        for atom in range(start, first_atom[index + 1]):
            for bond in range(first_bond[atom], first_bond[atom + 1]):
                other, rank = element[start + neighbour[bond]], 0
                for heavier in range(first_bond[atom], bond):
                    rank += element[start + neighbour[heavier]] == other
                first_bin = (_PAIR_NUMBER[element[atom], other] * _RANKS + min(rank, _RANKS - 1)) * _LEVELS
                for unit in range(weight[bond]):
                    # The levels: up to single, from there to aromatic, from there to double, and beyond.
                    at = first_bin + min(max(unit - 1, 0), _LEVELS - 1)
                    counts[index, at] = min(counts[index, at] + 1, 255)
    return counts


def candidates(histogram: np.ndarray, others: np.ndarray, limit: int) -> np.ndarray:
    """The rows of ``others`` that the bound leaves within ``limit``, nearest first."""
    bounds = _distances(histogram, others)
    near = (bounds <= 2 * limit).nonzero()[0]  # every bond is counted from both ends
    return near[bounds[near].argsort(kind="stable")]


@njit(cache=True, nogil=True)
def _distances(histogram: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = np.empty(len(others), np.int32)
    for i in range(len(others)):
        total = np.int32(0)  # a narrow sum lets the compiler use byte-wide instructions
        for k in range(len(histogram)):
            total = np.int32(total + abs(np.int32(np.int32(histogram[k]) - np.int32(others[i, k]))))
        distances[i] = total
    return distances
