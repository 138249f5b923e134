"""Spectral search: condensed peak lists, and an inverted index over them."""

import heapq
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import joblib
import numpy as np
from numba import njit
from pydantic import Field

from casmi_mlflow.data.spectra import PeakArrays, PeakList, Peaks
from casmi_mlflow.runtime.messages import progress
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Query

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]
# The precursor and its isotopes would match every reference once shifted, and every isomer unshifted.
_BELOW_PRECURSOR = 1.6
_CHUNK = 10_000
_ENTRY = np.dtype([("reference", "<i4"), ("weight", "<f4"), ("weight_log", "<f4"), ("mz", "<f4")])


@njit(cache=True, nogil=True)
def _condense(
    peaks: PeakArrays,
    limits: np.ndarray,
    groups: np.ndarray,
    tolerance: float,
    noise: float,
    max_peaks: int,
    entropy: bool,
) -> Arrays:
    """Return one weighted list per run of spectra in ``groups``, its peaks more than two tolerances apart."""
    room = min(len(peaks[0]), (len(groups) - 1) * max_peaks)
    out_mz, out_weight = np.empty(room, np.float32), np.empty(room, np.float32)
    out_offsets = np.zeros(len(groups), np.int64)
    for group in range(len(groups) - 1):
        position, height = _pooled(peaks, limits, groups[group], groups[group + 1], noise)
        position, height = _centroided(position, height, 2 * tolerance)
        if len(height) > max_peaks:
            strongest = np.sort(np.argsort(-height, kind="mergesort")[:max_peaks])
            position, height = position[strongest], height[strongest]
        start = out_offsets[group]
        out_offsets[group + 1] = start + len(height)
        weight = _weighted(height, entropy)
        for i in range(len(height)):
            out_mz[start + i], out_weight[start + i] = position[i], weight[i]
    return out_mz[: out_offsets[-1]], out_weight[: out_offsets[-1]], out_offsets


@njit(cache=True, nogil=True)
def _pooled(peaks: PeakArrays, limits: np.ndarray, first: int, last: int, noise: float) -> PeakList:
    mz, intensity, offsets = peaks
    position = np.empty(offsets[last] - offsets[first])
    height, count = np.empty(len(position)), 0
    for row in range(first, last):
        top, total, begin = 0.0, 0.0, count
        for i in range(offsets[row], offsets[row + 1]):
            if mz[i] <= limits[row]:
                top = max(top, intensity[i])
        for i in range(offsets[row], offsets[row + 1]):
            if mz[i] <= limits[row] and intensity[i] >= noise * top:
                position[count], height[count] = mz[i], intensity[i]
                total += intensity[i]
                count += 1
        for i in range(begin, count):
            height[i] /= total
    order = np.argsort(position[:count], kind="mergesort")
    return position[order], height[order]


@njit(cache=True, nogil=True)
def _centroided(position: np.ndarray, height: np.ndarray, gap: float) -> PeakList:
    centre, total, count = np.zeros(len(position)), np.zeros(len(position)), 0
    for i in range(len(position)):
        if i == 0 or position[i] - position[i - 1] > gap:
            count += 1
        centre[count - 1] += position[i] * height[i]
        total[count - 1] += height[i]
    for i in range(count):
        centre[i] /= total[i]
    return centre[:count], total[:count]


@njit(cache=True, nogil=True)
def _weighted(height: np.ndarray, entropy: bool) -> np.ndarray:
    total, disorder = height.sum(), 0.0
    for value in height:
        disorder -= value / total * np.log(value / total)
    # Li et al. 2021: flatten spectra whose entropy is under 3.
    power = min(0.25 + 0.25 * disorder, 1.0) if entropy else 1.0
    weight = np.empty(len(height))
    for i in range(len(height)):
        weight[i] = height[i] ** power
    total = weight.sum()
    for i in range(len(height)):
        weight[i] = 0.5 * weight[i] / total if entropy else np.sqrt(weight[i] / total)
    return weight


@njit(cache=True, nogil=True, inline="always")
def _term(a: float, a_log: float, b: float, b_log: float, entropy: bool) -> float:
    return (a + b) * np.log2(a + b) - a_log - b_log if entropy else a * b


@njit(cache=True, nogil=True)
def _pair_similarities(
    query: PeakList, peaks: PeakArrays, references: np.ndarray, tolerance: float, entropy: bool
) -> np.ndarray:
    (query_mz, query_weight), (mz, weight, offsets) = query, peaks
    similarities = np.zeros(len(references))
    for slot, reference in enumerate(references):
        i, j = 0, offsets[reference]
        while i < len(query_mz) and j < offsets[reference + 1]:
            difference = query_mz[i] - mz[j]
            if abs(difference) <= tolerance:
                a, b = query_weight[i], weight[j]
                similarities[slot] += _term(a, a * np.log2(a), b, b * np.log2(b), entropy)
            if difference <= 0:
                i += 1
            else:
                j += 1
    return similarities


@njit(cache=True, nogil=True)
def hybrid_search(
    query_mz: np.ndarray,
    query_weight: np.ndarray,
    peak_spans: np.ndarray,
    loss_spans: np.ndarray,
    peaks: np.ndarray,
    losses: np.ndarray,
    references: int,
    tolerance: float,
    entropy: bool,
    keep: int,
) -> Arrays:
    """The best references without the precursor shift and with it: their numbers and both parts.

    The spans say which entries of the two sorted indexes lie within tolerance of each query peak.
    """
    direct, shifted = np.zeros(references, np.float32), np.zeros(references, np.float32)
    matched_by = np.full(references, -1, np.int16)
    # The query peak, if any, within reach of each stretch of m/z; at most one is, as they are well apart.
    step = tolerance / 2
    reach = np.full(int((query_mz[-1] + tolerance) / step) + 2 if len(query_mz) else 0, -1, np.int16)
    for i in range(len(query_mz)):
        reach[max(int((query_mz[i] - tolerance) / step), 0) : int((query_mz[i] + tolerance) / step) + 1] = i
    for i in range(len(query_mz)):
        a = query_weight[i]
        a_log = a * np.log2(a)
        for j in range(peak_spans[i, 0], peak_spans[i, 1]):
            entry = peaks[j]
            direct[entry.reference] += _term(a, a_log, entry.weight, entry.weight_log, entropy)
            matched_by[entry.reference] = i
        for j in range(loss_spans[i, 0], loss_spans[i, 1]):
            entry = losses[j]
            if matched_by[entry.reference] == i:
                continue
            stretch = int(entry.mz / step)
            near = reach[stretch] if stretch < len(reach) else -1
            if near >= 0 and (
                abs(query_mz[near] - entry.mz) <= tolerance
                or (near > 0 and abs(query_mz[near - 1] - entry.mz) <= tolerance)
            ):
                continue  # this reference peak is already matched without the shift
            shifted[entry.reference] += _term(a, a_log, entry.weight, entry.weight_log, entropy)
    total = direct + shifted
    floors = _floor(direct, keep), _floor(total, keep)
    best = np.flatnonzero(((direct >= floors[0]) & (direct > 0)) | ((total >= floors[1]) & (total > 0)))
    return best, direct[best], shifted[best]


@njit(cache=True, nogil=True)
def _floor(values: np.ndarray, keep: int) -> np.float32:
    """Return the ``keep``-th largest value. A heap takes one pass, and no copy."""
    heap = [np.float32(0)] * keep
    for value in values:
        if value > heap[0]:
            heapq.heapreplace(heap, value)
    return heap[0]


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
        options = (self.tolerance, self.noise, self.max_peaks, self.entropy)
        return Peaks(*_condense(peaks.arrays, precursors - _BELOW_PRECURSOR, groups, *options))

    def similarities(self, query: PeakList, references: Peaks, rows: np.ndarray) -> np.ndarray:
        """Return the unshifted similarity of one condensed query to each of a few references."""
        return _pair_similarities(query, references.arrays, rows, self.tolerance, self.entropy)


@dataclass(frozen=True)
class References:
    """Condensed peak lists, in order of ``structure``. For a query, that is all zeros."""

    peaks: Peaks
    precursor: np.ndarray
    positive: np.ndarray
    structure: np.ndarray


def query_references(query: Query, settings: SearchSettings) -> References:
    spectra = sorted(query.spectra, key=lambda spectrum: spectrum.adduct)
    adducts = [s.adduct for s in spectra]
    firsts = [
        i for i, adduct in enumerate(adducts) if not (i and settings.merge and adduct == adducts[i - 1])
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
    mz, weights = np.concatenate([p.mz for p in parts]), np.concatenate([p.intensity for p in parts])
    first = order[edges[:-1]]
    columns = (spectra[name].to_numpy()[first] for name in ("precursor_mz", "positive", "structure"))
    return References(Peaks(mz, weights, offsets), *columns)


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

    def search(self, mz: np.ndarray, weight: np.ndarray, precursor: float, keep: int) -> Arrays:
        """Return the nearest references' structures, their unshifted similarity, and what the shift adds."""
        tolerance = self.settings.tolerance
        reach = np.array([-tolerance, tolerance], np.float32)
        peak_spans = np.searchsorted(self.peak_values, mz[:, None] + reach)
        loss_spans = np.searchsorted(self.loss_values, (np.float32(precursor) - mz)[:, None] + reach)
        best, direct, shifted = hybrid_search(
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
