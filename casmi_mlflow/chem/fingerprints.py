"""Morgan fingerprints (radius 2, 2,048 bits), packed 64 bits to a word."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from rdkit import DataStructs
from rdkit.Chem import rdFingerprintGenerator

from casmi_mlflow.chem.keys import largest_fragment, parse
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.errors import CasmiError

BITS = 2048
WORDS = BITS // 64
_CHUNK = 2000


def fingerprint(mol: Any) -> np.ndarray:
    return np.frombuffer(DataStructs.BitVectToBinaryText(_generator().GetFingerprint(mol)), dtype="<u8")


def fingerprints(smiles: Sequence[str], compute: Compute | None = None) -> np.ndarray:
    """One packed row per SMILES, as in ``candidates.fingerprints``. See `unpack_fingerprints`.

    A salt gives its largest fragment's, and a SMILES that does not parse all zeros.

    >>> int(unpack_fingerprints(fingerprints(["CCO"])).sum())
    6
    """
    if isinstance(smiles, str):
        raise CasmiError("fingerprints takes a list of SMILES. Put a single SMILES in a list.")
    if compute is None:
        return _chunk(None, smiles)
    chunks = [smiles[i : i + _CHUNK] for i in range(0, len(smiles), _CHUNK)]
    packed = np.zeros((len(smiles), WORDS), np.uint64)
    for i, rows in compute.map(_chunk, None, chunks, "Fingerprints", small=len(chunks) < 5):
        packed[i * _CHUNK : i * _CHUNK + len(rows)] = rows
    return packed


def unpack_fingerprints(packed: np.ndarray) -> np.ndarray:
    """Rows of 2,048 zeros and ones, from packed rows such as ``candidates.fingerprints``."""
    return np.unpackbits(np.ascontiguousarray(packed).view(np.uint8), axis=-1, bitorder="little")


def _chunk(_: None, smiles: Sequence[str]) -> np.ndarray:
    packed = np.zeros((len(smiles), WORDS), np.uint64)
    for row, text in zip(packed, smiles, strict=True):
        if (mol := parse(text)) is not None:
            row[:] = fingerprint(largest_fragment(mol))
    return packed


@cache
def _generator() -> Any:
    return rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=BITS)
