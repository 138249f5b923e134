"""A weighted sum of other scorers' scores or ranks."""

from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeFloat, validate_call

from casmi_mlflow.scorers.framework.composite import Composite


class Fusion(Composite):
    """Adds ``scores`` as they are, ``zscores`` standardised per molecule, or mean ``ranks``."""

    @validate_call
    def __init__(
        self,
        parts: dict[str, Any],
        weights: dict[str, NonNegativeFloat],
        mode: Literal["scores", "zscores", "ranks"],
    ) -> None:
        if set(parts) != set(weights) or not any(weights.values()):
            raise ValueError(f"weights needs one number for each of {', '.join(parts)}, not all 0")
        used = [name for name in parts if weights[name]]
        super().__init__([parts[name] for name in used])
        self.weights = [weights[name] for name in used]
        self.mode = mode

    def combine(self, scores: np.ndarray) -> np.ndarray:
        total = sum(weight * self._scaled(row) for weight, row in zip(self.weights, scores, strict=True))
        return np.where(np.isneginf(scores).all(axis=0), -np.inf, total)

    def _scaled(self, scores: np.ndarray) -> np.ndarray:
        if self.mode == "ranks":
            ordered = np.sort(scores)
            return (ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")) / (2 * len(scores))
        # Sorted, so that the sums do not depend on the order of the candidates.
        given = np.sort(scores[np.isfinite(scores)])
        if not len(given):
            return np.zeros(len(scores))
        scores = np.maximum(scores, given[0])  # unscored counts as the part's lowest
        if self.mode == "scores":
            return scores
        return (scores - given.mean()) / given.std() if given[0] < given[-1] else np.zeros(len(scores))
