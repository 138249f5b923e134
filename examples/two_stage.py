"""A second stage of your own, trained without a leak.

casmi evaluate scorer=examples/two_stage.yaml
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from casmi_mlflow import Candidates, Query, Scorer, TrainingView, make_scorer


class TwoStage(Scorer):
    deterministic = True

    def __init__(self, folds: int = 5, strength: float = 1.0) -> None:
        self.folds, self.strength = folds, strength

    def fit(self, training: TrainingView) -> None:
        rows, labels = [], []
        for fold in training.lists(self.folds) + training.lists(2, kind="known"):
            channels = fitted_channels(fold.training)  # which has never seen this fold's queries
            for query, candidates, is_truth in zip(fold.queries, fold.candidates, fold.labels, strict=True):
                if is_truth.any():
                    rows.append(features(channels, query, candidates))
                    labels.append(is_truth)
        self.model = LogisticRegression(C=self.strength).fit(np.concatenate(rows), np.concatenate(labels))
        self.channels = fitted_channels(training)

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        return self.model.decision_function(features(self.channels, query, candidates))


def fitted_channels(training: TrainingView) -> list[Scorer]:
    channels = [make_scorer(name) for name in ("analog", "fragments", "library")]
    for channel in channels:
        channel.fit(training)
    return channels


def features(channels: list[Scorer], query: Query, candidates: Candidates) -> np.ndarray:
    scores = np.column_stack([channel.score_batch([query], [candidates])[0] for channel in channels])
    z_scores = (scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-6)
    return np.column_stack([z_scores, scores[:, -1] ** 2])  # a library hit counts by how good it is
