"""Recognising a spectrum that another library has republished with other rounding."""

import numpy as np
from numba import njit

from casmi_mlflow.data.spectra import Peaks

# Wide enough for m/z rounded to one decimal and intensities to whole percent. Two measurements that agree
# this well in every peak have so few peaks that nothing is lost with them.
_MZ_TOLERANCE = 0.051
_HEIGHT_TOLERANCE = 0.011
#: Smaller peaks are often left out by whoever republishes a spectrum.
_SMALLEST_COMPARED = 0.05


def mirrored(spectra: Peaks, queries: Peaks) -> np.ndarray:
    """Whether each spectrum repeats any of the queries. All have a base peak of 1."""
    return _mirrored(
        spectra.mz, spectra.intensity, spectra.offsets, queries.mz, queries.intensity, queries.offsets
    )


@njit(cache=True, nogil=True)
def _mirrored(
    mz: np.ndarray,
    height: np.ndarray,
    offsets: np.ndarray,
    query_mz: np.ndarray,
    query_height: np.ndarray,
    query_offsets: np.ndarray,
) -> np.ndarray:
    repeats = np.zeros(len(offsets) - 1, np.bool_)
    for i in range(len(repeats)):
        own = mz[offsets[i] : offsets[i + 1]], height[offsets[i] : offsets[i + 1]]
        for j in range(len(query_offsets) - 1):
            span = slice(query_offsets[j], query_offsets[j + 1])
            query = query_mz[span], query_height[span]
            if _all_partnered(*own, *query) and _all_partnered(*query, *own):
                repeats[i] = True
    return repeats


@njit(cache=True, nogil=True)
def _all_partnered(
    mz: np.ndarray, height: np.ndarray, other_mz: np.ndarray, other_height: np.ndarray
) -> bool:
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
