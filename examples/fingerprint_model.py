"""A small fingerprint-prediction model: ridge regression from binned peaks and losses to Morgan bits.

casmi evaluate scorer=examples/fingerprint_model.yaml
"""

import numpy as np
from scipy import linalg, sparse

from casmi_mlflow import Candidates, Query, Scorer, TrainingView, unpack_fingerprints

BINS = 500  # of 1 Da, for peaks and again for losses


class FingerprintModel(Scorer):
    def __init__(self, ridge: float = 1.0, samples: int = 20_000) -> None:
        self.ridge, self.samples = ridge, samples

    def fit(self, training: TrainingView) -> None:
        def train() -> tuple[np.ndarray, np.ndarray]:
            # The weights draw spectra in the test's mix of adducts and energies, not the library's.
            random = np.random.default_rng(training.seed)
            rows = random.choice(len(training), self.samples, p=training.weights)
            spectra, peaks = training.spectra.iloc[rows], training.peaks(rows)
            vectors = [features(peaks[i][0], peaks[i][1], mz) for i, mz in enumerate(spectra.precursor_mz)]
            x = sparse.csr_array(np.array(vectors))
            y = unpack_fingerprints(training.fingerprints[spectra.structure]).astype(np.float32)
            mean = y.mean(axis=0)
            gram = (x.T @ x).toarray() + self.ridge * np.eye(2 * BINS)
            return linalg.solve(gram, x.T @ (y - mean), assume_a="pos"), mean

        # Named here are the parameters that shape the fit; a sweep over any others reuses it.
        # With a version, an edit to `score` keeps the fit. Raise it when you change `train` or `features`.
        self.weights, self.mean = training.cached(train, version=1, ridge=self.ridge, samples=self.samples)

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        x = np.mean([features(s.mz, s.intensity, s.precursor_mz) for s in query.spectra], axis=0)
        predicted, bits = x @ self.weights, unpack_fingerprints(candidates.fingerprints) - self.mean
        return (bits * predicted).sum(axis=1) / np.linalg.norm(bits, axis=1)


def features(mz: np.ndarray, intensity: np.ndarray, precursor: float) -> np.ndarray:
    below = mz < precursor - 1
    bins = [values[below].round().astype(int).clip(0, BINS - 1) for values in (mz, precursor - mz)]
    vector = np.concatenate([np.bincount(at, np.sqrt(intensity[below]), BINS) for at in bins])
    return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)
