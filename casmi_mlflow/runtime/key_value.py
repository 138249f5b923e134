"""A table of text to text or bytes on disk, safe for several processes and for a kill.

It holds only what can be computed again, so a damaged value counts as absent and a damaged file as empty.
"""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from casmi_mlflow.runtime.files import locked
from casmi_mlflow.runtime.progress import say

T = TypeVar("T")
_BATCH = 900  # under SQLite's oldest limit on bound parameters
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


@dataclass(frozen=True)
class KeyValueStore:
    """The table ``checked`` has a checksum for each value. ``items`` is the first release's, without."""

    path: Path

    def get(self, names: Sequence[str]) -> dict[str, Any]:
        """The values of those names that are present."""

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
