"""The part of an index that has been read so far, saved batch by batch so that a kill loses one at most."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from casmi_mlflow.runtime.digests import digest, file_digest
from casmi_mlflow.runtime.files import read_json, remove, write_json

PEAK_BYTES = 16
PEAKS = "peaks.bin"


class Staging:
    """``rows`` counts the records that have been read from each file, dropped ones included."""

    def __init__(self, folder: Path, files: int) -> None:
        self._peaks, self._parts = folder / PEAKS, folder / "staged"
        self.rows = [0] * files
        self.dropped: Counter[str] = Counter()
        self.peak_count = 0
        self._count = 0
        self._parts.mkdir(exist_ok=True)
        with self._peaks.open("ab+") as peaks:
            peaks.seek(0)
            while note := self._whole_note():
                if digest(peaks.read(note["peaks"] * PEAK_BYTES)) != note["peaks_digest"]:
                    break
                self._count_in(note)
            peaks.truncate(self.peak_count * PEAK_BYTES)

    def add(
        self, file: int, rows: int, table: pa.Table, pairs: np.ndarray, dropped: Mapping[str, int]
    ) -> None:
        """``pairs`` has a row of m/z and intensity for each peak. The note, written last, makes it count."""
        with self._peaks.open("ab") as peaks:
            peaks.write(pairs.data)
            peaks.flush()
            os.fsync(peaks.fileno())
        path = self._part(self._count)
        with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        note = {"file": file, "rows": rows, "peaks": len(pairs), "dropped": dict(dropped)}
        note |= {"peaks_digest": digest(pairs), "table_digest": file_digest(path)}
        write_json(path.with_suffix(".json"), note)
        self._count_in(note)

    def table(self) -> pa.Table:
        parts = (self._part(number).read_bytes() for number in range(self._count))
        return pa.concat_tables(pa.ipc.open_stream(part).read_all() for part in parts)

    def close(self) -> None:
        remove(self._parts)

    def _part(self, number: int) -> Path:
        return self._parts / f"{number}.arrow"

    def _whole_note(self) -> dict | None:
        path = self._part(self._count)
        try:
            note = read_json(path.with_suffix(".json"))
            return note if file_digest(path) == note["table_digest"] else None
        except (OSError, ValueError, KeyError):
            return None

    def _count_in(self, note: dict) -> None:
        self.rows[note["file"]] += note["rows"]
        self.dropped.update(note["dropped"])
        self.peak_count += note["peaks"]
        self._count += 1
