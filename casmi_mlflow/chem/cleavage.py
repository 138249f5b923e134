"""The pieces that a structure falls into when one or two of its bonds break."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from rdkit import Chem

from casmi_mlflow.chem.keys import largest_fragment, parse

HYDROGEN = 1.00782503207
_TABLE = Chem.GetPeriodicTable()


_MASSES = np.array([0.0, *map(_TABLE.GetMostCommonIsotopeMass, range(1, 119))])


def heavy_atoms(mol: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return their atomic numbers, and their masses with their hydrogens."""
    atoms = list(map(mol.GetAtomWithIdx, range(mol.GetNumAtoms())))
    element = np.array(list(map(Chem.Atom.GetAtomicNum, atoms)))
    return element, _MASSES[element] + HYDROGEN * np.array(list(map(Chem.Atom.GetTotalNumHs, atoms)))


def fragments(smiles: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each piece's mass with its own hydrogens, the bonds broken, and how many of those were C-C.

    Aromatic and multiple bonds do not break.

    >>> fragments("CO")[0].round(2).tolist()
    [15.02, 17.0]
    """
    mol = parse(smiles)
    if mol is None:
        return np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64)
    if "." in smiles:
        mol = largest_fragment(mol)
    element, mass = heavy_atoms(mol)
    orders = Chem.GetAdjacencyMatrix(mol, useBO=True)
    bonds = np.argwhere(orders)
    bonds = bonds[bonds[:, 0] < bonds[:, 1]]
    return _pieces(mass, element, orders, bonds)


@lru_cache(maxsize=50_000)
def piece_masses(smiles: str) -> tuple[np.ndarray, np.ndarray]:
    """The masses of the pieces that one break gives, and of those that two give, ascending."""
    mass, breaks, _ = fragments(smiles)
    mass = mass.round(6)
    return np.sort(mass[breaks == 1]), np.sort(mass[breaks == 2])


@njit(cache=True, nogil=True)
def _pieces(
    mass: np.ndarray, element: np.ndarray, orders: np.ndarray, bonds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    weak, carbon = np.empty(len(bonds), np.int64), np.empty(len(bonds), np.bool_)
    # For each weak bond, the pieces that breaking it alone leaves. A ring bond leaves one.
    alone, in_ring = np.empty((len(bonds), len(mass)), np.int64), np.empty(len(bonds), np.bool_)
    count = 0
    for bond in range(len(bonds)):
        a, b = bonds[bond, 0], bonds[bond, 1]
        carbon[bond] = element[a] == element[b] == 6
        if orders[a, b] == 1:
            _label(alone[count], bonds, bond, bond)
            weak[count], in_ring[count] = bond, alone[count, a] == alone[count, b]
            count += 1
    weak = weak[:count]
    room = 2 * len(weak) * (len(weak) + 1)
    masses, breaks, hard = np.empty(room), np.empty(room, np.int64), np.empty(room, np.int64)
    count, root = 0, np.empty(len(mass), np.int64)
    for i, first in enumerate(weak):
        for j in range(i, len(weak)):
            second = weak[j]
            if in_ring[i] != in_ring[j]:
                continue  # a ring still holds
            if in_ring[i]:
                _label(root, bonds, first, second)
            else:
                for atom in range(len(mass)):
                    root[atom] = alone[i, atom] * len(mass) + alone[j, atom]
            ends = (
                root[bonds[first, 0]],
                root[bonds[first, 1]],
                root[bonds[second, 0]],
                root[bonds[second, 1]],
            )
            if ends[0] == ends[1] or ends[2] == ends[3]:
                continue
            for piece in ends[:2]:
                if piece == ends[2] or piece == ends[3]:  # other pieces come from one break alone
                    total = 0.0
                    for atom in range(len(mass)):
                        total += mass[atom] * (root[atom] == piece)
                    masses[count] = total
                    breaks[count] = 1 + (first != second)
                    hard[count] = int(carbon[first]) + int(first != second and carbon[second])
                    count += 1
    return masses[:count], breaks[:count], hard[:count]


@njit(cache=True, nogil=True)
def _label(root: np.ndarray, bonds: np.ndarray, first: int, second: int) -> None:
    """Give each atom the lowest number in its piece."""
    for atom in range(len(root)):
        root[atom] = atom
    for bond in range(len(bonds)):
        if bond != first and bond != second:
            a, b = bonds[bond, 0], bonds[bond, 1]
            while root[a] != a:
                a = root[a]
            while root[b] != b:
                b = root[b]
            root[max(a, b)] = min(a, b)
    for atom in range(len(root)):
        root[atom] = root[root[atom]]
