"""The three scenarios and their share-weighted mean. A molecule is resampled with all its scenarios."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat, model_validator

from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.bootstrap import Estimate, estimate, resampled_sums
from casmi_mlflow.stats.protocol import KNOWN, SCENARIOS, UNLISTED

#: Beside the scenarios: the part of `unlisted` that proposals earn, and that part with swapped peaks.
PROPOSALS, SWAPPED_PROPOSALS = "proposals", "swapped_proposals"
DISCOUNT = 0.35  # for runs that state none
UNLISTED_CAVEAT = "That is a belief: no set of standards can test unlisted."


class Shares(Settings):
    """A belief about how a real sample divides, in any unit."""

    known: NonNegativeFloat
    novel: NonNegativeFloat
    unlisted: NonNegativeFloat

    @model_validator(mode="after")
    def _not_all_zero(self) -> Self:
        if not self.known + self.novel + self.unlisted:
            raise ValueError("the shares are all 0")
        return self

    def fractions(self) -> dict[str, float]:
        shares = self.model_dump()
        return {name: share / sum(shares.values()) for name, share in shares.items()}

    def with_known(self, fraction: float) -> "Shares":
        """Set the known share. The other two keep their ratio."""
        novel = self.novel / (self.novel + self.unlisted) if self.unlisted else 1.0
        return Shares(known=fraction, novel=(1 - fraction) * novel, unlisted=(1 - fraction) * (1 - novel))

    def __str__(self) -> str:
        return ", ".join(f"{name} {fraction:.0%}" for name, fraction in self.fractions().items())


@dataclass(frozen=True)
class ScenarioMeans:
    """Each available scenario's mean, as it varies with the molecules drawn and with the seeds."""

    molecules: dict[str, int]
    means: pd.Series
    replicates: pd.DataFrame
    seed_covariance: np.ndarray
    confidence: float
    #: What the mixture multiplies the earnings of proposals by.
    credit: float = 1.0

    @classmethod
    def of(cls, values: pd.DataFrame, counts: np.ndarray, confidence: float, seeds: Any = None) -> Self:
        """``values`` has a row per molecule and a column per scenario, NaN where a molecule is not in it."""
        seeds = np.zeros((values.shape[1],) * 2) if seeds is None else seeds
        drawn = resampled_sums(counts, values.notna().to_numpy(float))
        sums = resampled_sums(counts, values.fillna(0).to_numpy())
        means = np.divide(sums, drawn, out=np.full_like(sums, np.nan), where=drawn > 0)
        molecules = values.filter(SCENARIOS).count().to_dict()
        return cls(molecules, values.mean(), pd.DataFrame(means, columns=values.columns), seeds, confidence)

    @property
    def has_known(self) -> bool:
        return KNOWN in self.molecules

    def estimate(self, scenario: str) -> Estimate:
        return self._weighted({scenario: 1.0})

    def weights(self, shares: Shares) -> dict[str, float]:
        """Scale the shares of the available scenarios to add up to 1. All are 0 if those have none."""
        available = {name: share for name, share in shares.fractions().items() if name in self.molecules}
        return {name: share / (sum(available.values()) or 1) for name, share in available.items()}

    def mixture(self, shares: Shares) -> Estimate:
        return self._weighted(self.terms(shares))

    def terms(self, shares: Shares) -> dict[str, float]:
        """Give the weight of each column in the mixture."""
        weights = self.weights(shares)
        if PROPOSALS not in self.means:
            return weights
        return weights | {PROPOSALS: weights[UNLISTED] * (self.credit - 1)}

    @property
    def beyond_swapped(self) -> Estimate | None:
        """What proposals earn more than with swapped peaks, if they were asked so."""
        if SWAPPED_PROPOSALS not in self.means:
            return None
        return self._weighted({PROPOSALS: 1.0, SWAPPED_PROPOSALS: -1.0})

    def mixture_replicates(self, shares: Shares) -> np.ndarray:
        return self.replicates.to_numpy() @ self._vector(self.terms(shares))

    def _vector(self, weights: Mapping[str, float]) -> np.ndarray:
        return np.array([weights.get(name, 0.0) for name in self.means.index])

    def _weighted(self, weights: Mapping[str, float]) -> Estimate:
        vector = self._vector(weights)
        mean, replicates = self.means.to_numpy() @ vector, self.replicates.to_numpy() @ vector
        return estimate(mean, replicates, self.confidence, max(vector @ self.seed_covariance @ vector, 0))
