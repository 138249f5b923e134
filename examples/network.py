"""A torch network that stops early, logs its curves, resumes after a kill and survives edits to `score`.

casmi evaluate scorer=examples/network.yaml
"""

from functools import partial

import numpy as np
from network_training import predicted_bits, train

from casmi_mlflow import Candidates, Query, Scorer, TrainingView, unpack_fingerprints


class Network(Scorer):
    def __init__(self, hidden: int = 512, epochs: int = 30, patience: int = 3, steps: int = 100) -> None:
        self.hidden, self.epochs, self.patience, self.steps = hidden, epochs, patience, steps

    def fit(self, training: TrainingView) -> None:
        # The fit is kept until these arguments change, or the file that `train` is in.
        self.net = training.cached(
            partial(train, training, self.hidden, self.epochs, self.patience, self.steps)
        )

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        bits = unpack_fingerprints(candidates.fingerprints)
        return (bits * predicted_bits(self.net, query)).sum(axis=1) / np.sqrt(bits.sum(axis=1) + 1)
