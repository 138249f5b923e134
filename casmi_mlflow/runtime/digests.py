"""Digests, and seeded randomness that does not depend on row order."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from casmi_mlflow.runtime.files import files_in

# The text of a long array would leave out its middle.
_JSON = json.JSONEncoder(sort_keys=True, default=lambda x: np.asarray(x).tolist() if np.ndim(x) else str(x))


def digest(*parts: Any) -> str:
    """Return 32 hex digits over numeric arrays, bytes and JSON values.

    >>> digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})
    True
    """
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            data = np.ascontiguousarray(part).tobytes()
        elif isinstance(part, bytes):
            data = part
        else:
            data = _JSON.encode(part).encode()
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def path_digest(path: Path) -> str:
    """Return the digest of a file's bytes, or of a folder's files."""
    return digest(list(map(file_digest, files_in(path)))) if path.is_dir() else file_digest(path)


def seed_from(*parts: Any) -> int:
    return int(digest(*parts)[:8], 16)


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    data = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(data, dtype="<u8").copy()


def mix(hashes: np.ndarray) -> np.ndarray:
    """Scramble 64-bit values (the SplitMix64 finaliser)."""
    hashes = (hashes ^ (hashes >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    hashes = (hashes ^ (hashes >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return hashes ^ (hashes >> np.uint64(31))


def lottery(hashes: np.ndarray, *salt: Any) -> np.ndarray:
    """Return one uniform number in [0, 1) per item, fixed by the item's hash and the salt alone."""
    return (mix(hashes ^ np.uint64(int(digest(*salt)[:16], 16))) >> np.uint64(11)) / 2.0**53
