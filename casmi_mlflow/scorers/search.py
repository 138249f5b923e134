"""Spectral search: condensed peak lists, and an inverted index over them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import joblib
import numpy as np
from pydantic import Field

from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.runtime.progress import progress
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers import search_kernels
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Query

# The precursor and its isotopes would match every reference once shifted, and every isomer unshifted.
_BELOW_PRECURSOR = 1.6
_CHUNK = 10_000
_ENTRY = np.dtype([("reference", "<i4"), ("weight", "<f4"), ("weight_log", "<f4"), ("mz", "<f4")])


class SearchSettings(Settings):
    """``merge`` pools the spectra of one structure, or one query, that share an adduct."""

    similarity: Literal["entropy", "cosine"]
    tolerance: float = Field(ge=0.0005, le=1)
    noise: float = Field(ge=0, lt=1)
    max_peaks: int = Field(ge=1, le=2000)
    merge: bool

    @property
    def entropy(self) -> bool:
        return self.similarity == "entropy"

    def condense(self, peaks: Peaks, precursors: np.ndarray, groups: np.ndarray) -> Peaks:
        arrays = (peaks.mz, peaks.intensity, peaks.offsets, precursors - _BELOW_PRECURSOR, groups)
        options = (self.tolerance, self.noise, self.max_peaks, self.entropy)
        return Peaks(*search_kernels.condense(*arrays, *options))


@dataclass(frozen=True)
class References:
    """Condensed peak lists, in order of ``structure``. For a query, that is all zeros."""

    peaks: Peaks
    precursor: np.ndarray
    positive: np.ndarray
    structure: np.ndarray


def query_references(query: Query, settings: SearchSettings) -> References:
    spectra = sorted(query.spectra, key=lambda spectrum: spectrum.adduct)
    firsts = [
        i for i, s in enumerate(spectra) if not (i and settings.merge and s.adduct == spectra[i - 1].adduct)
    ]
    precursors = np.array([s.precursor_mz for s in spectra])
    peaks = Peaks.of([s.mz for s in spectra], [s.intensity for s in spectra])
    condensed = settings.condense(peaks, precursors, np.array([*firsts, len(spectra)]))
    positive = np.array([spectra[i].positive for i in firsts])
    return References(condensed, precursors[firsts], positive, np.zeros(len(firsts), int))


def training_references(training: TrainingView, settings: SearchSettings) -> References:
    spectra = training.spectra
    # The nominal precursor keeps a mislabelled spectrum from shifting the losses of its whole group.
    by = [spectra.structure, spectra.positive, spectra.adduct, spectra.precursor_mz.round()]
    group = spectra.groupby(by).ngroup().to_numpy() if settings.merge else np.arange(len(spectra))
    order = np.argsort(group, kind="stable")
    edges = np.append(np.flatnonzero(np.diff(group[order], prepend=-1)), len(order))
    precursors = spectra.precursor_mz.to_numpy()[order]
    cuts = np.unique(np.append(np.searchsorted(edges, np.arange(0, len(order), _CHUNK)), len(edges) - 1))

    def task(first: int, last: int) -> Any:
        # The peaks are read here, by one thread at a time: small reads in several fight over the GIL.
        span = slice(edges[first], edges[last])
        groups = edges[first : last + 1] - span.start
        return joblib.delayed(settings.condense)(training.peaks(order[span]), precursors[span], groups)

    parts = []
    with progress("Condensing training spectra", len(cuts) - 1) as advance:
        threads = joblib.Parallel(min(joblib.cpu_count(), 4), prefer="threads", return_as="generator")
        for part in threads(task(*pair) for pair in pairwise(cuts)):
            parts.append(part)
            advance(1)
    offsets = np.concatenate([[0], np.cumsum(np.concatenate([part.sizes for part in parts]))])
    peaks = Peaks(
        np.concatenate([p.mz for p in parts]), np.concatenate([p.intensity for p in parts]), offsets
    )
    first = order[edges[:-1]]
    columns = (spectra[name].to_numpy()[first] for name in ("precursor_mz", "positive", "structure"))
    return References(peaks, *columns)


class Index:
    """The references of one polarity, sorted once by peak and once by loss from the precursor."""

    def __init__(self, references: References, positive: bool, settings: SearchSettings) -> None:
        chosen = np.flatnonzero(references.positive == positive)
        peaks = references.peaks.take(chosen)
        self.settings = settings
        self.structure = references.structure[chosen]
        entries = np.empty(len(peaks.mz), _ENTRY)
        entries["reference"] = peaks.owner
        entries["mz"] = peaks.mz
        entries["weight"] = peaks.intensity
        entries["weight_log"] = peaks.intensity * np.log2(peaks.intensity)
        loss = references.precursor[chosen].astype(np.float32)[entries["reference"]] - peaks.mz
        self.peak_values, self.peaks = _sorted_by(peaks.mz, entries)
        self.loss_values, self.losses = _sorted_by(loss, entries)

    def search(
        self, mz: np.ndarray, weight: np.ndarray, precursor: float, keep: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nearest references' structures, their unshifted similarity, and what the shift adds to it."""
        tolerance = self.settings.tolerance
        reach = np.array([-tolerance, tolerance], np.float32)
        peak_spans = np.searchsorted(self.peak_values, mz[:, None] + reach)
        loss_spans = np.searchsorted(self.loss_values, (np.float32(precursor) - mz)[:, None] + reach)
        best, direct, shifted = search_kernels.hybrid_search(
            mz, weight, peak_spans, loss_spans, self.peaks, self.losses,
            len(self.structure), tolerance, self.settings.entropy, keep,
        )  # fmt: skip
        return self.structure[best], direct, shifted


def _sorted_by(values: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Positive floats sort like their bits, and sorting plain integers is several times faster than argsort.
    packed = values.view(np.uint32).astype(np.uint64) << np.uint64(32)
    packed |= np.arange(len(values), dtype=np.uint64)
    packed.sort()
    order = packed.astype(np.uint32)
    return values[order], entries.view("V16").take(order).view(_ENTRY)
