"""Recognising a repeated peak list, whatever its label, scale or stored precision."""

import numpy as np
from numba import njit

from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.runtime.digests import mix

_mix = njit(cache=True)(mix)


def peak_hashes(peaks: Peaks, limits: np.ndarray | None = None) -> np.ndarray:
    """A 64-bit hash of each list's m/z to 4 decimals and relative intensity to 3, up to its limit."""
    limits = np.full(len(peaks), np.inf) if limits is None else limits
    arrays = (peaks.mz, peaks.intensity, peaks.offsets, limits)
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
