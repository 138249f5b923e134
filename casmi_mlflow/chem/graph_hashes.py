"""A hash of the heavy-atom graph, straight from the SMILES text, a hundred times faster than through RDKit.

Spellings, stereoisomers, tautomers and charge states share it, so it tells what is worth keying.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit

_HYDROGEN = ord("H") << 8


def graph_hashes(smiles: Any) -> np.ndarray:
    """Of a list, a series or an Arrow array.

    >>> len(set(graph_hashes(["Oc1ccccn1", "O=C1C=CC=C[NH]1", "[2H]Oc%10[nH+]cccc%10", "Oc1cccnc1"])))
    2
    """
    if isinstance(smiles, pa.ChunkedArray):
        smiles = smiles.combine_chunks()
    kind = pa.large_string()
    texts = smiles.cast(kind) if isinstance(smiles, pa.Array) else pa.array(smiles, kind)
    if not len(texts):
        return np.zeros(0, np.uint64)
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return _hashes(np.frombuffer(data or b"", np.uint8).copy(), starts.copy())


@njit(cache=True, nogil=True)
def _hashes(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    room = (starts[1:] - starts[:-1]).max() + 1
    atoms, sums, bonds = np.empty(room, np.uint64), np.empty(room, np.uint64), np.empty((room, 2), np.int64)
    branches, rings = np.empty(room, np.int64), np.empty(100, np.int64)
    hashes = np.zeros(len(starts) - 1, np.uint64)
    for row in range(len(hashes)):
        count, bond_count = _read(data[starts[row] : starts[row + 1]], atoms, bonds, branches, rings)
        for _ in range(count // 3 + 1):  # enough to tell the lengths of a lipid's chains
            for atom in range(count):
                atoms[atom] = _mixed(atoms[atom])
                sums[atom] = atoms[atom] * np.uint64(31)
            for bond in range(bond_count):
                sums[bonds[bond, 0]] += atoms[bonds[bond, 1]]
                sums[bonds[bond, 1]] += atoms[bonds[bond, 0]]
            atoms, sums = sums, atoms
        for atom in range(count):
            hashes[row] += _mixed(atoms[atom])
    return hashes


@njit(cache=True, nogil=True)
def _read(
    text: np.ndarray, atoms: np.ndarray, bonds: np.ndarray, branches: np.ndarray, rings: np.ndarray
) -> tuple[int, int]:
    """Fill ``atoms`` with elements and ``bonds`` with pairs, and count both. -1 is no heavy atom."""
    rings[:] = -2  # not open
    count = bond_count = depth = at = 0
    last = -1
    while at < len(text) and text[at] > ord(" "):
        mark, element, partner = text[at], 0, -1
        at += 1
        if mark == ord("("):
            branches[depth] = last
            depth += 1
        elif mark == ord(")") and depth:
            depth -= 1
            last = branches[depth]
        elif mark == ord("."):
            last = -1
        elif _is_digit(mark) or (mark == ord("%") and at + 1 < len(text)):
            ring = mark - ord("0")
            if mark == ord("%"):
                ring, at = (10 * (text[at] - ord("0")) + text[at + 1] - ord("0")) % 100, at + 2
            partner, rings[ring] = rings[ring], last if rings[ring] == -2 else -2
        elif mark == ord("["):
            element, at = _in_brackets(text, at)
        elif _is_lower(mark | 32):
            element = (mark & ~32) << 8
            if at < len(text) and (text[at] == ord("l") or text[at] == ord("r")):  # Cl and Br
                element, at = element + text[at], at + 1
        if element == _HYDROGEN:
            last = -1
        elif element:
            atoms[count] = element
            partner, last, count = last, count, count + 1
        if partner >= 0 and last >= 0:
            bonds[bond_count, 0], bonds[bond_count, 1] = partner, last
            bond_count += 1
    return count, bond_count


@njit(cache=True, nogil=True)
def _in_brackets(text: np.ndarray, at: int) -> tuple[int, int]:
    """The element, and the position after the closing bracket."""
    while at < len(text) - 1 and _is_digit(text[at]):
        at += 1
    if at >= len(text) - 1:
        return 0, len(text)
    element = ((text[at] & ~32) << 8) + (text[at + 1] if _is_lower(text[at + 1]) else 0)
    while at < len(text) and text[at] != ord("]"):
        at += 1
    return element, at + 1


@njit(cache=True, nogil=True)
def _is_digit(mark: int) -> bool:
    return ord("0") <= mark <= ord("9")


@njit(cache=True, nogil=True)
def _is_lower(mark: int) -> bool:
    return ord("a") <= mark <= ord("z")


@njit(cache=True, nogil=True)
def _mixed(value: Any) -> Any:
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return value ^ (value >> np.uint64(27))
