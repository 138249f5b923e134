"""The cache: folders and tables that notice damage, what they hold, and removing them."""

import os
import pickle
import re
import sqlite3
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
from filelock import FileLock, Timeout

from casmi_mlflow.runtime.digests import file_digest
from casmi_mlflow.runtime.errors import CACHES, writing_to
from casmi_mlflow.runtime.files import locked, read_json, remove, write_json
from casmi_mlflow.runtime.progress import say, warn

CONTENTS = "contents.json"
PARTIAL = ".partial"
_PICKLE = "fit.pickle"
T = TypeVar("T")
#: A larger file is read again only if its size or time has changed.
_ALWAYS_READ_BYTES = 100_000_000
_BATCH = 900  # under SQLite's oldest limit on bound parameters
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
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
    "peers": "which wrong candidates could have been truths",
    "parents": "the parents of unlisted truths",
    "similarities": "candidates' likeness to the library",
    "files": "input files' digests",
}
KINDS = _FOLDERS | _FILES
#: Small for the time that they took, so pruning leaves them unless told otherwise.
COSTLY = {"splits", *_FILES}


def cached_folder(folder: Path, build: Callable[[Path], object], resumes: bool = False) -> Path:
    """Return ``folder``, first filling it with ``build`` unless it is there and whole.

    A ``build`` that ``resumes`` finds what a killed one had written.
    """
    if not is_whole(folder):
        with locked(folder):
            if not is_whole(folder):
                _build(folder, build, resumes)
    with suppress(OSError):  # a read-only cache
        os.utime(folder)  # pruning goes by the time of last use
    return folder


def pickled_once(folder: Path, build: Callable[[], T]) -> tuple[T, int]:
    """Return the result of ``build``, from the folder if it is there, and its size on disk."""
    built: list[T] = []

    def save(new: Path) -> None:
        built.append(build())
        with (new / _PICKLE).open("wb") as file:
            cloudpickle.dump(built[0], file, protocol=5)

    path = cached_folder(folder, save) / _PICKLE
    if not built:
        with path.open("rb") as file:
            built.append(pickle.load(file))
    return built[0], path.stat().st_size


def _build(folder: Path, build: Callable[[Path], object], resumes: bool) -> None:
    if folder.exists():
        if (folder / CONTENTS).exists():
            say(f"The cache entry {folder} is damaged, so it is built again")
        remove(folder)
    scratch = folder.with_name(folder.name + PARTIAL)
    if not resumes:
        remove(scratch)
    scratch.mkdir(exist_ok=True)
    try:
        with writing_to(folder):
            build(scratch)
            files = (path for path in sorted(scratch.iterdir()) if path.name != CONTENTS)
            write_json(scratch / CONTENTS, {path.name: [_stamp(path), file_digest(path)] for path in files})
    except BaseException as error:
        if not resumes or not isinstance(error, KeyboardInterrupt | OSError):
            remove(scratch)
        raise
    scratch.rename(folder)


def is_whole(folder: Path) -> bool:
    try:
        listed = read_json(folder / CONTENTS)
        touched = [name for name, (stamp, _) in listed.items() if _stamp(folder / name) != stamp]
        for name, (stamp, digest) in listed.items():
            is_read = name in touched or stamp[0] < _ALWAYS_READ_BYTES
            if is_read and file_digest(folder / name) != digest:
                return False
    except (OSError, ValueError, TypeError, AttributeError):
        return False
    if touched:  # as after a copy
        with suppress(OSError):
            write_json(folder / CONTENTS, {name: [_stamp(folder / name), listed[name][1]] for name in listed})
    return True


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


@dataclass(frozen=True)
class KeyValueStore:
    """This maps text to text or bytes on disk, and is safe for several processes and for a kill.

    It holds only what can be computed again, so a damaged value counts as absent and a damaged file as empty.
    The table ``checked`` has a checksum for each value. ``items`` is the first release's, without.
    """

    path: Path

    def get(self, names: Sequence[str]) -> dict[str, Any]:
        """Return the values of those names that are present."""

        def read(db: sqlite3.Connection) -> dict[str, Any]:
            values: dict[str, Any] = {}
            for start in range(0, len(names), _BATCH):
                batch = names[start : start + _BATCH]
                where = f"WHERE name IN ({','.join('?' * len(batch))})"
                values.update(db.execute(f"SELECT name, value FROM items {where}", batch))
                rows = db.execute(f"SELECT name, value, checksum FROM checked {where}", batch)
                values.update((name, value) for name, value, sum_ in rows if _checksum(name, value) == sum_)
            return values

        return self._using(read)

    def put(self, items: Iterable[tuple[str, str | bytes]]) -> None:
        rows = [(name, value, _checksum(name, value)) for name, value in items]
        self._using(lambda db: db.executemany("INSERT OR REPLACE INTO checked VALUES (?, ?, ?)", rows))

    def fetch(self, names: Sequence[str], compute: Callable[[list[int]], Iterable[str]]) -> list[str]:
        """Return each name's value. Absent ones are computed from their positions in ``names``, and kept."""
        values = self.get(names)
        if absent := {name: position for position, name in enumerate(names) if name not in values}:
            computed = dict(zip(absent, compute(list(absent.values())), strict=True))
            self.put(computed.items())
            values |= computed
        return [values[name] for name in names]

    def names(self) -> list[str]:
        query = "SELECT name FROM items UNION SELECT name FROM checked"
        return self._using(lambda db: [name for (name,) in db.execute(query)])

    def _using(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with suppress(sqlite3.DatabaseError):
            return self._in_transaction(work)
        # Workers meet the damage together. One empties the file, and the others then find it mended.
        with locked(self.path):
            try:
                return self._in_transaction(work)
            except sqlite3.DatabaseError as error:
                # Text that cannot be decoded has no error name.
                if not getattr(error, "sqlite_errorname", _DAMAGE[0]).startswith(_DAMAGE):
                    raise
            say(f"The cache file {self.path} is damaged, so it is filled again")
            os.truncate(self.path, 0)  # in place, since a new file would escape the others' locks
            return self._in_transaction(work)

    def _in_transaction(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=600)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS items (name TEXT PRIMARY KEY, value)")
            db.execute("CREATE TABLE IF NOT EXISTS checked (name TEXT PRIMARY KEY, value, checksum)")
            return work(db)


def _checksum(name: str, value: Any) -> int:
    if isinstance(value, float) and value != value:  # SQLite stores NaN as NULL
        value = None
    return zlib.crc32(value if isinstance(value, bytes) else str(value).encode(), zlib.crc32(name.encode()))


@dataclass(frozen=True)
class CacheEntry:
    kind: str
    path: Path
    bytes: int
    idle_days: float


def cache_entries(cache_dir: Path) -> Iterator[CacheEntry]:
    for kind in KINDS:
        if kind in _FOLDERS:
            inside = cache_dir.glob(f"{kind}/*")
            paths = [path for path in inside if _ENTRY.fullmatch(path.name) and path.suffix != ".lock"]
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
    CACHES.add(cache_dir.absolute())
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
            if (is_stale or PARTIAL in entry.path.name) and not _is_held(lock):
                remove(entry.path)
                removed.append(entry)
    return removed


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0) if lock.exists() else nullcontext():
            return False
    except Timeout:
        return True
