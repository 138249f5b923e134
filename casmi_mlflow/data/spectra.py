"""Many peak lists as three flat arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

# Peaks further above the precursor cannot be its fragments or isotopes; the competition's test has none.
ABOVE_PRECURSOR = 2.0
ENERGIES = ("unknown", "single", "merged")
#: A peak list: m/z and intensity.
PeakList = tuple[np.ndarray, np.ndarray]
#: `Peaks` as a compiled function takes them: m/z, intensities and offsets.
PeakArrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def energy_kind(counts: np.ndarray) -> np.ndarray:
    return np.array(ENERGIES, dtype=object)[np.minimum(counts, 2)]


def energy_values(text: str) -> tuple[float, ...]:
    """Read energies as the index keeps them, joined by commas."""
    return tuple(float(value) for value in text.split(",") if value)


def energy_text(values: Iterable[float | None] | float | None) -> str:
    given = values if isinstance(values, Iterable) else [values]
    return ",".join(f"{value:g}" for value in given if value is not None and np.isfinite(value))


def spans(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions covered by each (start, size) in turn, and the offsets at which each begins."""
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes), offsets


@dataclass(frozen=True)
class Peaks:
    """Peak list ``i`` is ``mz[offsets[i]:offsets[i + 1]]``, ascending, with its intensities."""

    mz: np.ndarray
    intensity: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, mz: Sequence[np.ndarray], intensity: Sequence[np.ndarray]) -> "Peaks":
        offsets = np.concatenate([[0], np.cumsum([len(part) for part in mz], dtype=np.int64)])
        return cls(np.concatenate([[], *mz]), np.concatenate([[], *intensity]), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.offsets[index], self.offsets[index + 1])
        return self.mz[span], self.intensity[span]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def arrays(self) -> PeakArrays:
        return self.mz, self.intensity, self.offsets

    @property
    def owner(self) -> np.ndarray:
        """For each peak, this is the number of the list that it is in."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def take(self, rows: np.ndarray) -> "Peaks":
        positions, offsets = spans(self.offsets[rows], self.sizes[rows])
        return Peaks(self.mz[positions], self.intensity[positions], offsets)

    def where(self, keep: np.ndarray) -> "Peaks":
        kept = np.concatenate([[0], np.cumsum(keep)])
        return Peaks(self.mz[keep], self.intensity[keep], kept[self.offsets])

    def below(self, limits: np.ndarray) -> "Peaks":
        """Drop the peaks above each list's limit, and rescale to a base peak of 1."""
        cut = self.where(self.mz <= np.repeat(limits, self.sizes))
        return Peaks(cut.mz, cut.intensity / np.repeat(cut.reduce(np.maximum), cut.sizes), cut.offsets)

    def reduce(self, how: np.ufunc, values: np.ndarray | None = None) -> np.ndarray:
        """Reduce each list's intensities, or other per-peak values, to a number. An empty list gives 0."""
        values = self.intensity if values is None else values
        result = np.zeros(len(self), values.dtype)
        filled = self.sizes > 0
        result[filled] = how.reduceat(values, self.offsets[:-1][filled])
        return result

    def columns(self) -> dict[str, pa.Array]:
        """Return the competition's two list columns."""
        offsets = pa.array(self.offsets, pa.int32())
        return {
            "ms2_mzs": pa.ListArray.from_arrays(offsets, self.mz),
            "ms2_normalized_intensities": pa.ListArray.from_arrays(offsets, self.intensity),
        }
