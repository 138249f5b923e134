"""Whether two structures are within a distance: by histograms, then searches, then an integer programme."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse

from casmi_mlflow.chem.mces.branch_and_bound import FAR, NEAR, OPEN, search, workspace
from casmi_mlflow.chem.mces.graphs import Graph, Graphs, limit_below, stack
from casmi_mlflow.runtime.messages import CasmiError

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
_SOLVED, _INFEASIBLE = 0, 2
_FIRST_BUDGET = 64
_GROWTH = 8


def _pair_numbers() -> np.ndarray:
    """Rare pairs of elements share their bins, which can only lower the bound."""
    z = np.arange(256)
    numbers = len(_COMMON) + (z[:, None] * 2 + z) % (_PAIRS - len(_COMMON))
    for number, pair in enumerate(_COMMON):
        numbers[pair] = number
    return numbers.astype(np.uint8)


_PAIR_NUMBER = _pair_numbers()


@dataclass(frozen=True)
class Batch:
    """These are graphs made ready for `decide`."""

    graphs: Sequence[Graph]
    stacked: Graphs
    histograms: np.ndarray

    @classmethod
    def of(cls, graphs: Sequence[Graph]) -> "Batch":
        stacked = stack(graphs)
        return cls(graphs, stacked, histograms(stacked))


def decide(library: Batch, held_out: Batch, threshold: float, max_nodes: int, resolve: bool) -> np.ndarray:
    """Call each library graph NEAR if a held-out graph is under ``threshold`` away, FAR if none is, or OPEN.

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
            near = any(within_by_ilp(library.graphs[index], held_out.graphs[i], limit) for i in others)
            outcomes[index] = NEAR if near else FAR
        elif len(others):
            outcomes[index] = OPEN
    return outcomes


@njit(cache=True, nogil=True)
def histograms(graphs: Graphs) -> np.ndarray:
    """Return one row of bytes per graph. Counts stop at 255, which too can only lower the bound.

    The L1 distance between two is a lower bound. Each end of a bond is counted under its own element, the
    element at the other end, and the bond's rank by weight among those that join this atom to that element.
    No atom map can match more than these bins share.
    """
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
    """Return the rows of ``others`` that the bound leaves within ``limit``, nearest first."""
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


def within_by_ilp(a: Graph, b: Graph, limit: int) -> bool:
    """Tell whether the distance is at most ``limit``. There is no budget: this runs until it knows.

    A binary variable maps an atom to an atom. A continuous one lays a bond on a bond in one direction, and
    the ways to lay a bond, in either molecule, with one end on a given atom sum to at most that atom pair.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import

    needed = -((limit - int(a.weight.sum() + b.weight.sum()) // 2) // 2)
    if needed <= 0:
        return True
    tail_a, tail_b = (np.repeat(np.arange(len(g.element)), np.diff(g.first_bond)) for g in (a, b))
    alike = a.element[:, None] == b.element
    atom_a, atom_b = np.nonzero(alike)
    atom_pair = np.cumsum(alike).reshape(alike.shape) - 1
    fits = alike[np.ix_(tail_a, tail_b)] & alike[np.ix_(a.neighbour, b.neighbour)]
    bond_a, bond_b = np.nonzero(fits & (tail_a < a.neighbour)[:, None])
    if not len(bond_a):
        return False
    atoms, bonds = len(atom_a), len(bond_a)

    def ones(rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        shape = (rows.max() + 1, atoms + bonds)
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)

    ends_a = np.stack([tail_a[bond_a], a.neighbour[bond_a]])
    ends_b = np.stack([tail_b[bond_b], b.neighbour[bond_b]])
    anchors = atom_pair[ends_a, ends_b].ravel()
    laid = np.tile(atoms + np.arange(bonds), 2)
    gain = np.append(np.zeros(atoms), np.minimum(a.weight[bond_a], b.weight[bond_b]))
    constraints = [LinearConstraint(gain, lb=needed)]
    for atom, ends in ((atom_a, ends_a), (atom_b, ends_b)):
        constraints.append(LinearConstraint(ones(atom, np.arange(atoms)), ub=1))
        far_ends = ends[::-1].ravel()
        sums, row = np.unique(np.stack([anchors, far_ends]), axis=1, return_inverse=True)
        excess = ones(row.ravel(), laid) - ones(np.arange(sums.shape[1]), sums[0])
        constraints.append(LinearConstraint(excess, ub=0))
    result = milp(
        -gain,
        constraints=constraints,
        integrality=np.arange(atoms + bonds) < atoms,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 1e9},  # any feasible map settles the question
    )
    if result.status not in (_SOLVED, _INFEASIBLE):
        raise CasmiError(f"The MCES solver failed ({result.message}). Turn resolve_undecided off.")
    return result.status == _SOLVED
