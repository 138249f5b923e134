"""Reading a long table that is sorted by one column, a range at a time."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from casmi_mlflow.runtime.errors import CasmiError


class SortedStream:
    def __init__(self, chunks: Iterable[pa.Table], column: str, name: str) -> None:
        self._chunks, self._column, self._name = iter(chunks), column, name
        self._held: pa.Table | None = None
        self._reached = -math.inf

    def up_to(self, limit: float) -> Iterator[pa.Table]:
        """The rows that have not been given yet, up to and including this value."""
        while self._held is not None or self._read():
            assert self._held is not None
            count = np.searchsorted(self._held[self._column].to_numpy(), limit, "right")
            yield self._held[:count]
            if count < len(self._held):
                self._held = self._held[count:]
                return
            self._held = None

    def _read(self) -> bool:
        if (chunk := next(filter(len, self._chunks), None)) is None:
            return False
        self._held = chunk.sort_by(self._column)
        values = self._held[self._column]
        if values[0].as_py() < self._reached:
            raise CasmiError(f"{self._name} is not in order of {self._column}. Sort it.")
        self._reached = values[-1].as_py()
        return True
