"""Compiled spectral search. Weights are scaled so that a perfect match sums to 1."""

import numpy as np
from numba import njit

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


@njit(cache=True, nogil=True)
def condense(
    mz: np.ndarray,
    intensity: np.ndarray,
    offsets: np.ndarray,
    limits: np.ndarray,
    groups: np.ndarray,
    tolerance: float,
    noise: float,
    max_peaks: int,
    entropy: bool,
) -> Arrays:
    """One weighted list per run of spectra in ``groups``, its peaks more than two tolerances apart."""
    room = min(len(mz), (len(groups) - 1) * max_peaks)
    out_mz, out_weight = np.empty(room, np.float32), np.empty(room, np.float32)
    out_offsets = np.zeros(len(groups), np.int64)
    for group in range(len(groups) - 1):
        first, last = groups[group], groups[group + 1]
        position, height = _pooled(mz, intensity, offsets, limits, first, last, noise)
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
def _pooled(
    mz: np.ndarray,
    intensity: np.ndarray,
    offsets: np.ndarray,
    limits: np.ndarray,
    first: int,
    last: int,
    noise: float,
) -> tuple[np.ndarray, np.ndarray]:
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
def _centroided(position: np.ndarray, height: np.ndarray, gap: float) -> tuple[np.ndarray, np.ndarray]:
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
def pair_similarities(
    query_mz: np.ndarray,
    query_weight: np.ndarray,
    mz: np.ndarray,
    weight: np.ndarray,
    offsets: np.ndarray,
    references: np.ndarray,
    tolerance: float,
    entropy: bool,
) -> np.ndarray:
    """The unshifted similarity of one query to each of a few references."""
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
def _floor(values: np.ndarray, keep: int) -> float:
    """The ``keep``-th largest value, by a min-heap."""
    heap = np.zeros(keep, np.float32)
    for value in values:
        if value > heap[0]:
            slot = 0
            while 2 * slot + 1 < keep:
                child = 2 * slot + 1
                if child + 1 < keep and heap[child + 1] < heap[child]:
                    child += 1
                if heap[child] >= value:
                    break
                heap[slot], slot = heap[child], child
            heap[slot] = value
    return heap[0]
