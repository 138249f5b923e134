"""A weighted sum of other scorers' scores or ranks."""

from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeFloat, validate_call

from casmi_mlflow.scorers.framework.contract import Composite, Scorer, Traits, as_scorer


class Fusion(Composite):
    """This adds ``scores`` as they are, ``zscores`` standardised per molecule, or mean ``ranks``."""

    @validate_call
    def __init__(
        self,
        parts: dict[str, Any],
        weights: dict[str, NonNegativeFloat],
        mode: Literal["scores", "zscores", "ranks"],
    ) -> None:
        if set(parts) != set(weights) or not any(weights.values()):
            raise ValueError(f"weights needs one number for each of {', '.join(parts)}, not all 0")
        self.parts = {name: as_scorer(part) for name, part in parts.items()}
        self.weights, self.mode = weights, mode
        self.traits = Traits.combined([part.traits for part in self.members])

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A model of format 2 holds its parts and weights as lists."""
        listed = [name for name in ("parts", "weights") if isinstance(state[name], list)]
        vars(self).update(state | {name: dict(enumerate(state[name])) for name in listed})

    @property
    def members(self) -> list[Scorer]:
        return [part for name, part in self.parts.items() if self.weights[name]]

    def combine(self, scores: np.ndarray) -> np.ndarray:
        weights = [self.weights[name] for name in self.parts if self.weights[name]]
        total = sum(weight * self._scaled(row) for weight, row in zip(weights, scores, strict=True))
        return np.where(np.isneginf(scores).all(axis=0), -np.inf, total)

    def _scaled(self, scores: np.ndarray) -> np.ndarray:
        if self.mode == "ranks":
            ordered = np.sort(scores)
            return (ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")) / (2 * len(scores))
        # Sorted, so that the sums do not depend on the order of the candidates.
        scored = np.sort(scores[np.isfinite(scores)])
        if not len(scored):
            return np.zeros(len(scores))
        scores = np.maximum(scores, scored[0])  # unscored counts as the part's lowest
        if self.mode == "scores":
            return scores
        return (scores - scored.mean()) / scored.std() if scored[0] < scored[-1] else np.zeros(len(scores))
