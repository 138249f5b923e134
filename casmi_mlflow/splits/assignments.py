"""What a split fixes besides its molecules: a sweep's halves and the swapped spectra."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from casmi_mlflow.chem.tanimoto import tanimoto
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR
from casmi_mlflow.runtime.digests import lottery


def halves(fingerprints: np.ndarray, threshold: float) -> np.ndarray:
    """0 or 1 per molecule: connected groups of similar ones, largest first, into the smaller half."""
    _, group = connected_components(tanimoto(fingerprints, fingerprints) >= threshold, directed=False)
    sizes = np.bincount(group)
    half, filled = np.zeros(len(sizes), int), [0, 0]
    for member in np.argsort(-sizes, kind="stable"):
        half[member] = side = 1 if filled[1] < filled[0] else 0
        filled[side] += sizes[member]
    return half[group]


def donors(spectra: pd.DataFrame, formula: np.ndarray, swaps: int, seed: int) -> np.ndarray:
    """For each query spectrum and swap, the library position of the spectrum that lends its peaks.

    The donor molecule has the same polarity and another formula. -1 where the stratum has none.
    """
    lent = np.full((len(spectra), swaps), -1)
    positions = spectra.index.to_numpy()
    hashes = spectra["hash"].to_numpy()
    lowest = spectra.lowest_mz.to_numpy()
    limit = spectra.precursor_mz.to_numpy() + ABOVE_PRECURSOR
    groups = list(spectra.groupby(["structure", "polarity"]).indices.values())
    first = np.array([rows[0] for rows in groups])
    polarity = spectra.polarity.to_numpy()[first]
    formulas = pd.factorize(formula[first])[0]
    floor = np.array([lowest[rows].max() for rows in groups])
    for i, rows in enumerate(groups):
        fit = (polarity == polarity[i]) & (formulas != formulas[i])
        survives = fit & (floor < limit[rows].min())  # so that the cut leaves a peak, where it can
        options = np.flatnonzero(survives if survives.any() else fit)
        if len(options):
            drawn = options[np.argsort(lottery(hashes[first[options]], seed, int(hashes[rows[0]])))[:swaps]]
            for swap, donor in enumerate(np.resize(drawn, swaps)):
                lent[rows, swap] = positions[np.resize(groups[donor], len(rows))]
    return lent
