"""A prior that orders only the candidates that the base scorer ties."""

from typing import Any

import numpy as np

from casmi_mlflow.scorers.composite import Composite
from casmi_mlflow.stats.ranks import dense_ranks


class TieBreak(Composite):
    def __init__(self, base: Any, prior: Any) -> None:
        super().__init__([base, prior])

    def combine(self, scores: np.ndarray) -> np.ndarray:
        base, prior = map(dense_ranks, scores)
        return base + prior / len(prior)
