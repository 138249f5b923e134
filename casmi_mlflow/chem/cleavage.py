"""The pieces that a structure falls into when one or two of its bonds break."""

from typing import Any

import numpy as np
from numba import njit
from rdkit import Chem

from casmi_mlflow.chem.keys import largest_fragment, parse

HYDROGEN = 1.00782503207
_TABLE = Chem.GetPeriodicTable()


def atom_masses(mol: Any) -> np.ndarray:
    """Each heavy atom with its hydrogens."""
    atoms = map(mol.GetAtomWithIdx, range(mol.GetNumAtoms()))
    return np.array(
        [_TABLE.GetMostCommonIsotopeMass(a.GetAtomicNum()) + HYDROGEN * a.GetTotalNumHs() for a in atoms]
    )


def fragments(smiles: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each piece's mass with its own hydrogens, the bonds broken, and how many of those were C-C.

    Aromatic and multiple bonds do not break.

    >>> fragments("CO")[0].round(2).tolist()
    [15.02, 17.0]
    """
    mol = parse(smiles)
    if mol is None:
        return np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64)
    mol = largest_fragment(mol)
    element = np.array([mol.GetAtomWithIdx(i).GetAtomicNum() for i in range(mol.GetNumAtoms())])
    orders = np.triu(Chem.GetAdjacencyMatrix(mol, useBO=True))
    bonds = np.ascontiguousarray(np.argwhere(orders))
    weak = np.flatnonzero(orders[bonds[:, 0], bonds[:, 1]] == 1)
    return _pieces(atom_masses(mol), bonds, weak, (element[bonds] == 6).all(axis=1))


@njit(cache=True, nogil=True)
def _pieces(
    mass: np.ndarray, bonds: np.ndarray, weak: np.ndarray, carbon: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    room = 2 * len(weak) * (len(weak) + 1)
    masses, breaks, hard = np.empty(room), np.empty(room, np.int64), np.empty(room, np.int64)
    count, root = 0, np.empty(len(mass), np.int64)
    for i, first in enumerate(weak):
        for second in weak[i:]:
            _label(root, bonds, first, second)
            ends = (
                root[bonds[first, 0]],
                root[bonds[first, 1]],
                root[bonds[second, 0]],
                root[bonds[second, 1]],
            )
            if ends[0] == ends[1] or ends[2] == ends[3]:
                continue  # a ring still holds
            for piece in ends[:2]:
                if piece == ends[2] or piece == ends[3]:  # other pieces come from one break alone
                    masses[count] = 0.0
                    for atom in range(len(mass)):
                        if root[atom] == piece:
                            masses[count] += mass[atom]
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
