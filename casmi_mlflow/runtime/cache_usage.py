"""What the cache holds, and removing it. Only names that this package writes are counted or touched."""

import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from casmi_mlflow.runtime.cache_entries import PARTIAL
from casmi_mlflow.runtime.files import locked, remove
from casmi_mlflow.runtime.progress import warn

_DAY = 86_400
_CLAIMS = "in_use"
_ENTRY = re.compile(r"[0-9a-f]{32}.*|\..*\.partial.*")
#: Folders of entries, with what each is for.
_FOLDERS = {
    "libraries": "indexed spectra",
    "fits": "scorers' fits and searches",
    "pools": "candidate pools",
    "databases": "indexed structure files",
    "predictions": "unfinished predictions' answers",
    "demo": "simulated data",
    "splits": "strata and their purges",
}
#: Single files, by the start of their name.
_FILES = {
    "keys": "structures' keys",
    "inchikeys": "structures' ordinary InChIKeys",
    "masses": "structures' masses",
    "flat": "structures without stereochemistry",
    "skeletons": "what an earlier release matched structures by",
    "descriptors": "candidates' fingerprints and priors",
    "purge": "finished parts of purges",
    "peers": "which decoys could have been truths",
    "parents": "the parents of unlisted truths",
    "similarities": "first guesses' library matches",
    "files": "input files' digests",
}
KINDS = _FOLDERS | _FILES
#: Small for the time that they took, so pruning leaves them unless told otherwise.
COSTLY = {"splits", *_FILES}


@dataclass(frozen=True)
class CacheEntry:
    kind: str
    path: Path
    bytes: int
    idle_days: float

    @property
    def is_unfinished(self) -> bool:
        return PARTIAL in self.path.name


def cache_entries(cache_dir: Path) -> Iterator[CacheEntry]:
    for kind in KINDS:
        if kind in _FOLDERS:
            paths = [
                p for p in cache_dir.glob(f"{kind}/*") if _ENTRY.fullmatch(p.name) and p.suffix != ".lock"
            ]
        else:
            paths = [*cache_dir.glob(f"{kind}.sqlite"), *cache_dir.glob(f"{kind}-v*-rdkit-*.sqlite")]
        for path in paths:
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
            yield CacheEntry(kind, path, size, (time.time() - path.stat().st_mtime) / _DAY)


@contextmanager
def in_use(cache_dir: Path) -> Iterator[None]:
    """Keep `prune` away. The system frees the claim when its holder dies."""
    path = cache_dir / _CLAIMS / f"{uuid.uuid4().hex}.lock"
    claim = FileLock(path)
    with suppress(OSError), locked(cache_dir / _CLAIMS):  # a read-only cache cannot be pruned either
        claim.acquire()
    try:
        yield
    finally:
        claim.release()
        remove(path)


def prune(cache_dir: Path, older_than: float, everything: bool) -> list[CacheEntry]:
    """Remove what has been idle for so many days, and all unfinished work, unless the cache is in use."""
    removed = []
    with locked(cache_dir / _CLAIMS):
        if any(map(_is_held, (cache_dir / _CLAIMS).glob("*.lock"))):
            warn(
                "A running command is using this cache, so nothing was removed. Prune it once that has ended."
            )
            return []
        remove(cache_dir / _CLAIMS)
        for entry in list(cache_entries(cache_dir)):
            is_stale = entry.idle_days >= older_than and (everything or entry.kind not in COSTLY)
            lock = entry.path.with_name(entry.path.name.removesuffix(PARTIAL) + ".lock")
            if (is_stale or entry.is_unfinished) and not _is_held(lock):
                remove(entry.path)
                removed.append(entry)
    return removed


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0) if lock.exists() else nullcontext():
            return False
    except Timeout:
        return True
