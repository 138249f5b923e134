"""A table of text to text or bytes on disk, safe for several processes and for a kill."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_BATCH = 900  # under SQLite's oldest limit on bound parameters


@dataclass(frozen=True)
class KeyValueStore:
    path: Path

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=600)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS items (name TEXT PRIMARY KEY, value)")
            yield db

    def get(self, names: Sequence[str]) -> dict[str, Any]:
        """The values of those names that are present."""
        values: dict[str, Any] = {}
        with self._open() as db:
            for start in range(0, len(names), _BATCH):
                batch = names[start : start + _BATCH]
                marks = ",".join("?" * len(batch))
                values.update(db.execute(f"SELECT name, value FROM items WHERE name IN ({marks})", batch))
        return values

    def put(self, items: Iterable[tuple[str, str | bytes]]) -> None:
        with self._open() as db:
            db.executemany("INSERT OR REPLACE INTO items VALUES (?, ?)", items)
