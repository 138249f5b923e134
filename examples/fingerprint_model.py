"""A small fingerprint-prediction model: ridge regression from binned peaks and losses to Morgan bits.

casmi evaluate scorer=examples/fingerprint_model.yaml
"""

from functools import partial

import numpy as np
from fingerprint_training import features, train

from casmi_mlflow import Candidates, Query, Scorer, TrainingView, unpack_fingerprints


class FingerprintModel(Scorer):
    def __init__(self, ridge: float = 1.0, samples: int = 20_000) -> None:
        self.ridge, self.samples = ridge, samples

    def fit(self, training: TrainingView) -> None:
        # The fit is kept until these arguments change, or the file that `train` is in.
        self.weights, self.mean = training.cached(partial(train, training, self.ridge, self.samples))

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        x = np.mean([features(s.mz, s.intensity, s.precursor_mz) for s in query.spectra], axis=0)
        predicted, bits = x @ self.weights, unpack_fingerprints(candidates.fingerprints) - self.mean
        return (bits * predicted).sum(axis=1) / np.linalg.norm(bits, axis=1)
