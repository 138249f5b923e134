"""The cache: folders and tables that notice damage, and the resources through which work reaches them."""

import json
import os
import pickle
import sqlite3
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
from filelock import FileLock

from casmi_mlflow.runtime.compute import Compute, on_each
from casmi_mlflow.runtime.digests import digest, file_digest, path_digest
from casmi_mlflow.runtime.files import files_in, locked, read_json, remove, stamp_of, write_json
from casmi_mlflow.runtime.messages import CACHES, say, writing_to

CONTENTS = "contents.json"
PARTIAL = ".partial"
_PICKLE = "fit.pickle"
T = TypeVar("T")
#: A larger file is read again only if its size or time has changed.
_ALWAYS_READ_BYTES = 100_000_000
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
CLAIMS = "in_use"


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
        for name, (stamp, content) in listed.items():
            is_read = name in touched or stamp[0] < _ALWAYS_READ_BYTES
            if is_read and file_digest(folder / name) != content:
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
    """

    path: Path

    def get(self, names: Sequence[str]) -> dict[str, Any]:
        """Return the values of those names that are present."""
        query = "SELECT name, value, checksum FROM checked WHERE name IN (SELECT value FROM json_each(?))"
        rows = self._using(lambda db: db.execute(query, [json.dumps(list(names))]).fetchall())
        return {name: value for name, value, checksum in rows if _checksum(name, value) == checksum}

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
        return self._using(lambda db: [name for (name,) in db.execute("SELECT name FROM checked")])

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
            db.execute("CREATE TABLE IF NOT EXISTS checked (name TEXT PRIMARY KEY, value, checksum)")
            return work(db)


def _checksum(name: str, value: Any) -> int:
    if isinstance(value, float) and value != value:  # SQLite stores NaN as NULL
        value = None
    return zlib.crc32(value if isinstance(value, bytes) else str(value).encode(), zlib.crc32(name.encode()))


@contextmanager
def in_use(cache_dir: Path) -> Iterator[None]:
    """Keep `casmi cache prune` away. The system frees the claim when its holder dies."""
    path = cache_dir / CLAIMS / f"{uuid.uuid4().hex}.lock"
    claim = FileLock(path)
    CACHES.add(cache_dir.absolute())
    with suppress(OSError), locked(cache_dir / CLAIMS):  # a read-only cache cannot be pruned either
        claim.acquire()
    try:
        yield
    finally:
        claim.release()
        remove(path)


@dataclass(frozen=True)
class Resources:
    cache_dir: Path
    compute: Compute = field(default_factory=Compute)
    #: Where scorers keep their fits, if not in the cache.
    own_fits_dir: Path | None = None

    @property
    def fits_dir(self) -> Path:
        return self.own_fits_dir or self.cache_dir / "fits"

    def store(self, name: str) -> KeyValueStore:
        return KeyValueStore(self.cache_dir / f"{name}.sqlite")

    def remembered(
        self, name: str, work: Callable[[str], Any], texts: Sequence[str], description: str, chunk: int
    ) -> list[Any]:
        """Compute ``work`` of each text in parallel and saved chunk by chunk, so a kill loses little."""
        store = self.store(name)
        known = store.get(texts)
        new = sorted(set(texts) - known.keys())
        # Strided, because neighbours in sorted order are alike, and so all slow or all quick.
        count = -(-len(new) // chunk)
        chunks = [new[i::count] for i in range(count)]
        for i, results in self.compute.map(on_each, work, chunks, description, small=count < 4):
            items = list(zip(chunks[i], results, strict=True))
            store.put(items)
            known.update(items)
        return [known[text] for text in texts]

    def content_digest(self, path: Path) -> str:
        """Return `path_digest`, read again only when a file has been touched."""
        files = files_in(path) if path.is_dir() else [path]
        stamp = digest(str(path.resolve()), [(file.name, stamp_of(file)) for file in files])
        store = self.store("files")
        if not (known := store.get([stamp])):
            known[stamp] = path_digest(path)
            store.put(known.items())
        return known[stamp]
