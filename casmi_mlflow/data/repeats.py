"""Recognising a spectrum that is a copy of another, exactly or as a library has republished it."""

import numpy as np
from numba import njit

from casmi_mlflow.data.spectra import PeakArrays, PeakList, Peaks
from casmi_mlflow.runtime.digests import mix

_mix = njit(cache=True)(mix)
# Wide enough for m/z rounded to one decimal and intensities to whole percent. Two measurements that agree
# this well in every peak have so few peaks that nothing is lost with them.
_MZ_TOLERANCE = 0.051
_HEIGHT_TOLERANCE = 0.011
#: Smaller peaks are often left out by whoever republishes a spectrum.
_SMALLEST_COMPARED = 0.05


def peak_hashes(peaks: Peaks, limits: np.ndarray | None = None) -> np.ndarray:
    """A 64-bit hash of each list's m/z to 4 decimals and relative intensity to 3, up to its limit."""
    limits = np.full(len(peaks), np.inf) if limits is None else limits
    arrays = (*peaks.arrays, limits)
    return _hashes(*(np.require(array, requirements=["C", "W"]) for array in arrays))


@njit(cache=True, nogil=True)
def _hashes(mz: np.ndarray, intensity: np.ndarray, offsets: np.ndarray, limits: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(limits), np.uint64)
    for row in range(len(limits)):
        start = stop = offsets[row]
        top = 0.0
        while stop < offsets[row + 1] and mz[stop] <= limits[row]:
            top = max(top, intensity[stop])
            stop += 1
        for i in range(start, stop):
            # The odd offsets keep round decimals away from the edges, where float32 noise would tip them.
            position = np.uint64(mz[i] * 1e4 + 0.5371)
            height = np.uint64(intensity[i] / top * 1e3 + 0.5371)
            hashes[row] += _mix(position * np.uint64(1024) + height)
    return hashes


@njit(cache=True, nogil=True)
def mirrored(spectra: PeakArrays, queries: PeakArrays) -> np.ndarray:
    """Tell whether each spectrum repeats any of the queries. All have a base peak of 1."""
    (mz, height, offsets), (query_mz, query_height, query_offsets) = spectra, queries
    repeats = np.zeros(len(offsets) - 1, np.bool_)
    for i in range(len(repeats)):
        own = mz[offsets[i] : offsets[i + 1]], height[offsets[i] : offsets[i + 1]]
        for j in range(len(query_offsets) - 1):
            span = slice(query_offsets[j], query_offsets[j + 1])
            query = query_mz[span], query_height[span]
            if _all_partnered(own, query) and _all_partnered(query, own):
                repeats[i] = True
    return repeats


@njit(cache=True, nogil=True)
def _all_partnered(peaks: PeakList, others: PeakList) -> bool:
    (mz, height), (other_mz, other_height) = peaks, others
    start = 0
    for i in range(len(mz)):
        if height[i] < _SMALLEST_COMPARED:
            continue
        while start < len(other_mz) and other_mz[start] < mz[i] - _MZ_TOLERANCE:
            start += 1
        j = start
        while j < len(other_mz) and other_mz[j] <= mz[i] + _MZ_TOLERANCE:
            if abs(other_height[j] - height[i]) <= _HEIGHT_TOLERANCE:
                break
            j += 1
        else:
            return False
    return True
