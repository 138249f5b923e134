"""A trained MS2DeepScore encoder as plain arrays, so that a cached fit needs neither torch nor a GPU."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse

from casmi_mlflow.data.spectra import ABOVE_PRECURSOR, Peaks
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Query

METADATA_INPUTS = 2  # the precursor and the polarity
_PRECURSOR_SCALE = 1000.0


class NetworkSettings(Settings):
    hidden: PositiveInt
    dimensions: PositiveInt
    bin_width: PositiveFloat
    epochs: PositiveInt
    patience: PositiveInt
    pairs_per_structure: int = Field(ge=2)
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    validation_share: float = Field(gt=0, lt=0.5)
    max_structures: PositiveInt


@dataclass(frozen=True)
class Spectra:
    """This is what an encoder reads. Training spectra and queries are cut alike, at the precursor + 2."""

    peaks: Peaks
    precursor: np.ndarray
    positive: np.ndarray

    @classmethod
    def of_training(cls, training: TrainingView, rows: np.ndarray) -> "Spectra":
        precursor = training.spectra.precursor_mz.to_numpy()[rows]
        peaks = training.peaks(rows).below(precursor + ABOVE_PRECURSOR)
        return cls(peaks, precursor, training.spectra.positive.to_numpy()[rows])

    @classmethod
    def of_query(cls, query: Query) -> "Spectra":
        peaks = Peaks.of([s.mz for s in query.spectra], [s.intensity for s in query.spectra])
        precursor = np.array([s.precursor_mz for s in query.spectra])
        return cls(peaks, precursor, np.array([s.positive for s in query.spectra]))

    def metadata(self) -> np.ndarray:
        return np.column_stack([self.precursor / _PRECURSOR_SCALE, self.positive]).astype(np.float32)

    def binned(self, width: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each filled bin's spectrum, its number, and the square root of its highest peak."""
        owner, number = self.peaks.owner, (self.peaks.mz / width).astype(np.int64)
        starts = np.flatnonzero(np.diff(owner, prepend=-1) | np.diff(number, prepend=-1))
        heights = np.sqrt(np.maximum.reduceat(self.peaks.intensity, starts))
        return owner[starts], number[starts], heights.astype(np.float32)

    def matrix(self, width: float, bins: np.ndarray) -> sparse.csr_array:
        """Return a row per spectrum and a column for each of ``bins``. Peaks in other bins are left out."""
        owner, number, heights = self.binned(width)
        known = np.isin(number, bins)
        places = owner[known], np.searchsorted(bins, number[known])
        return sparse.csr_array((heights[known], places), shape=(len(self.peaks), len(bins)))


class Encoder(Protocol):
    def embed(self, spectra: Spectra) -> np.ndarray: ...


@dataclass(frozen=True)
class TrainedEncoder:
    """``bins`` are those in which a training spectrum has a peak, at any m/z. Of others nothing is learnt."""

    bin_width: float
    bins: np.ndarray
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray

    def embed(self, spectra: Spectra) -> np.ndarray:
        from_metadata = spectra.metadata() @ self.hidden_weights[:METADATA_INPUTS]
        from_peaks = spectra.matrix(self.bin_width, self.bins) @ self.hidden_weights[METADATA_INPUTS:]
        hidden = np.maximum(from_metadata + from_peaks + self.hidden_bias, 0)
        return np.tanh(hidden @ self.output_weights + self.output_bias)
