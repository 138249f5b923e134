"""Morgan fingerprints (radius 2, 2,048 bits) packed 64 bits to a word, and their Tanimoto similarity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from rdkit import DataStructs
from rdkit.Chem import rdFingerprintGenerator

from casmi_mlflow.chem.keys import largest_fragment, parse
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.messages import CasmiError

BITS = 2048
WORDS = BITS // 64
_CHUNK = 2000
_MORGAN = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=BITS)
_SKETCH_WORDS = 4


def fingerprint(mol: Any) -> np.ndarray:
    return np.frombuffer(DataStructs.BitVectToBinaryText(_MORGAN.GetFingerprint(mol)), dtype="<u8")


def fingerprints(smiles: Sequence[str], compute: Compute | None = None) -> np.ndarray:
    """Return one packed row per SMILES, as in ``candidates.fingerprints``. See `unpack_fingerprints`.

    A salt gives its largest fragment's, and a SMILES that does not parse all zeros.

    >>> int(unpack_fingerprints(fingerprints(["CCO"])).sum())
    6
    """
    if isinstance(smiles, str):
        raise CasmiError("fingerprints takes a list of SMILES. Put a single SMILES in a list.")
    rows = compute.each(_row, smiles, "Fingerprints", _CHUNK, min_chunks=5) if compute else map(_row, smiles)
    return np.array(list(rows), np.uint64).reshape(-1, WORDS)


def unpack_fingerprints(packed: np.ndarray) -> np.ndarray:
    """Return rows of 2,048 zeros and ones, from packed rows such as ``candidates.fingerprints``."""
    return np.unpackbits(np.ascontiguousarray(packed).view(np.uint8), axis=-1, bitorder="little")


def _row(smiles: str) -> np.ndarray:
    mol = parse(smiles)
    return np.zeros(WORDS, np.uint64) if mol is None else fingerprint(largest_fragment(mol))


def tanimoto(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the similarity of every row of ``a`` to every row of ``b``.

    >>> tanimoto(np.array([[0b0111]], np.uint64), np.array([[0b1110], [0b1000]], np.uint64)).tolist()
    [[0.5, 0.0]]
    """
    a, b = _rows(a, b)
    return _matrix(a, b, _sizes(a), _sizes(b))


def highest_tanimoto(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return each row's highest similarity to a row of ``b``, or 0 if there is none."""
    a, b = _rows(a, b)
    folded = (-1, WORDS // _SKETCH_WORDS, _SKETCH_WORDS)
    sketches = (np.bitwise_xor.reduce(rows.reshape(folded), axis=1) for rows in (a, b))
    return _highest(a, b, _sizes(a), _sizes(b), *sketches)


def _rows(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Read-only views, since numba would compile once for each mix of writable and read-only arguments."""
    a, b = np.ascontiguousarray(a, np.uint64).view(), np.ascontiguousarray(b, np.uint64).view()
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError(f"Expected rows of packed fingerprints of one length, got {a.shape} and {b.shape}")
    a.flags.writeable = b.flags.writeable = False
    return a, b


@intrinsic
def popcount(_context: Any, word: Any) -> Any:
    """The number of set bits in a 64-bit word, as one instruction. For use inside kernels."""
    return types.int64(word), lambda _context, builder, _signature, args: builder.ctpop(args[0])


def _sizes(rows: np.ndarray) -> np.ndarray:
    return np.bitwise_count(rows).sum(axis=1, dtype=np.int64)


@njit(inline="always")
def _similarity(a: np.ndarray, i: int, b: np.ndarray, j: int, sizes: int) -> float:
    common = 0
    for word in range(a.shape[1]):
        common += popcount(a[i, word] & b[j, word])
    return common / max(sizes - common, 1)


@njit(cache=True, nogil=True, error_model="numpy")
def _matrix(a: np.ndarray, b: np.ndarray, size_a: np.ndarray, size_b: np.ndarray) -> np.ndarray:
    similarities = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            similarities[i, j] = _similarity(a, i, b, j, size_a[i] + size_b[j])
    return similarities


@njit(cache=True, nogil=True, error_model="numpy")
def _highest(a: Any, b: Any, size_a: Any, size_b: Any, sketch_a: Any, sketch_b: Any) -> np.ndarray:
    """Two sketches differ in no more bits than their rows do, which rules most pairs out."""
    best = np.zeros(len(a))
    for i in range(len(a)):
        for j in range(len(b)):
            sizes, differing = size_a[i] + size_b[j], 0
            for word in range(_SKETCH_WORDS):
                differing += popcount(sketch_a[i, word] ^ sketch_b[j, word])
            if sizes - differing + 1 > best[i] * (sizes + differing):
                best[i] = max(best[i], _similarity(a, i, b, j, sizes))
    return best
