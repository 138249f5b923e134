"""A prior that orders only the candidates that the base scorer ties."""

from typing import Any

import numpy as np

from casmi_mlflow.scorers.framework.contract import Composite
from casmi_mlflow.stats.ranks import dense_ranks


class TieBreak(Composite):
    def __init__(self, base: Any, prior: Any) -> None:
        super().__init__([base, prior])
        self.base, self.prior = self.parts

    def combine(self, scores: np.ndarray) -> np.ndarray:
        """Move each of the base's scores by no more than it takes, so that margins keep their meaning."""
        base, prior = map(dense_ranks, scores)
        _, first, level = np.unique(base * len(prior) + prior, return_index=True, return_inverse=True)
        scored = scores[0][np.isfinite(scores[0])]
        values = np.maximum(scores[0][first], scored.min() if len(scored) else 0)
        steps = np.arange(len(values)) * 1e-10 * (np.abs(values).max() or 1)
        return (np.maximum.accumulate(values - steps) + steps)[level]
