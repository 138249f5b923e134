"""Molecules as flat arrays. Weights are twice the bond order, so all arithmetic is on integers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from rdkit import Chem


class Graph(NamedTuple):
    """Atoms are sorted by element. Each lists its bonds, heaviest first, so a bond appears twice."""

    element: np.ndarray
    first_bond: np.ndarray  # atom i has the bonds first_bond[i]:first_bond[i + 1]
    neighbour: np.ndarray
    weight: np.ndarray


class Graphs(NamedTuple):
    """Graphs laid end to end. ``neighbour`` still counts from the first atom of its own graph."""

    first_atom: np.ndarray
    element: np.ndarray
    first_bond: np.ndarray
    neighbour: np.ndarray
    weight: np.ndarray


def graph(mol: Any) -> Graph:
    atom = mol.GetAtomWithIdx
    element = np.array([atom(i).GetAtomicNum() for i in range(mol.GetNumAtoms())], np.int32)
    order = np.argsort(element, kind="stable")
    return Graph(element[order], *_bonds(Chem.GetAdjacencyMatrix(mol, useBO=True, force=True), order))


def stack(graphs: Sequence[Graph]) -> Graphs:
    def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int32), *parts])

    return Graphs(
        np.cumsum([0, *(len(g.element) for g in graphs)], dtype=np.int64),
        joined([g.element for g in graphs]),
        np.append(0, np.cumsum(joined([np.diff(g.first_bond) for g in graphs]), dtype=np.int64)),
        joined([g.neighbour for g in graphs]),
        joined([g.weight for g in graphs]),
    )


def limit_below(threshold: float) -> int:
    """The largest distance under ``threshold``, in the units of the weights.

    >>> limit_below(10), limit_below(0.1)
    (19, 0)
    """
    return math.ceil(2 * min(threshold, 1e6)) - 1  # no two molecules are that far apart


@njit(cache=True, nogil=True)
def _bonds(orders: np.ndarray, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = len(atoms)
    room = 0
    for i in range(count):
        for j in range(count):
            room += orders[i, j] > 0 or orders[j, i] > 0
    first = np.empty(count + 1, np.int32)
    neighbour, weight = np.empty(room, np.int32), np.empty(room, np.int32)
    end = 0
    for i in range(count):
        first[i] = end
        for j in range(count):
            # RDKit enters a dative bond on one side of the diagonal only.
            order = max(orders[atoms[i], atoms[j]], orders[atoms[j], atoms[i]])
            if order > 0:
                at = end
                while at > first[i] and weight[at - 1] < 2 * order:
                    neighbour[at], weight[at] = neighbour[at - 1], weight[at - 1]
                    at -= 1
                neighbour[at], weight[at] = j, int(2 * order)
                end += 1
    first[count] = end
    return first, neighbour, weight
