"""Training for fingerprint_model.py. It has a module of its own, so that editing `score` costs no fit."""

import numpy as np
from scipy import linalg, sparse

from casmi_mlflow import TrainingView, unpack_fingerprints

BINS = 500  # of 1 Da, for peaks and again for losses


def train(training: TrainingView, ridge: float, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of a ridge regression, and the mean fingerprint that it is centred on."""
    # The weights draw spectra in the test's mix of adducts and energies, not the library's.
    random = np.random.default_rng(training.seed)
    rows = random.choice(len(training), samples, p=training.weights)
    spectra, peaks = training.spectra.iloc[rows], training.peaks(rows)
    vectors = [features(peaks[i][0], peaks[i][1], mz) for i, mz in enumerate(spectra.precursor_mz)]
    x = sparse.csr_array(np.array(vectors))
    y = unpack_fingerprints(training.fingerprints[spectra.structure]).astype(np.float32)
    mean = y.mean(axis=0)
    gram = (x.T @ x).toarray() + ridge * np.eye(2 * BINS)
    return linalg.solve(gram, x.T @ (y - mean), assume_a="pos"), mean


def features(mz: np.ndarray, intensity: np.ndarray, precursor: float) -> np.ndarray:
    below = mz < precursor - 1
    bins = [values[below].round().astype(int).clip(0, BINS - 1) for values in (mz, precursor - mz)]
    vector = np.concatenate([np.bincount(at, np.sqrt(intensity[below]), BINS) for at in bins])
    return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)
