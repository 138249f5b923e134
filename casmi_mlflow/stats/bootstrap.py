"""One set of resamples per stratum, shared by every cell, baseline and run, so differences are paired."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from casmi_mlflow.runtime.digests import seed_from
from casmi_mlflow.runtime.settings import Settings

_BLOCK = 500
_DRAWS = 64_000  # at a time, to stay in the processor's cache


class BootstrapSettings(Settings):
    resamples: int = Field(ge=200, le=100_000)
    seed: int
    confidence: float = Field(gt=0.5, lt=1)
    small_cell: float = Field(ge=0)

    def counts(self, stratum: str, molecules: int) -> np.ndarray:
        """Count how often each molecule (row) is drawn in each resample (column)."""
        return _counts(molecules, self.resamples, seed_from(self.seed, stratum))

    def grouped_counts(self, stratum: str, groups: Sequence[str] | np.ndarray) -> np.ndarray:
        """Count as `counts` does, but draw the molecules that share a group together."""
        names, group = np.unique(groups, return_inverse=True)
        return self.counts(stratum, len(names))[group]

    def mean(self, values: np.ndarray, stratum: str, seeds: float = 0, groups: Any = None) -> "Estimate":
        """Estimate a mean, with the variance that ``seeds`` add. Each of the ``groups`` is drawn whole."""
        counts = self.grouped_counts(stratum, np.arange(len(values)) if groups is None else groups)
        return estimate(values.mean(), resampled_means(counts, values), self.confidence, seeds)


class Estimate(NamedTuple):
    value: float
    se: float
    low: float
    high: float

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, self.se, -self.high, -self.low)

    def to_dict(self, name: str) -> dict[str, float]:
        """Give its fields by name, with the value under ``name``."""
        return {name: self.value, "se": self.se, "low": self.low, "high": self.high}

    def as_mrr(self) -> dict[str, float]:
        """Give its fields as a result names those of an MRR."""
        return {"mrr": self.value, "se": self.se, "mrr_low": self.low, "mrr_high": self.high}


@lru_cache(maxsize=4)
def _counts(molecules: int, resamples: int, seed: int) -> np.ndarray:
    # Raw bits, because NumPy keeps only those stable between releases and old verdicts are recomputed.
    bits = np.random.PCG64(seed)
    counts = np.empty((molecules, resamples), np.uint8)
    step = max(_DRAWS // molecules, 1)
    for start in range(0, resamples, step):
        size = min(step, resamples - start)
        drawn = ((bits.random_raw((size, molecules)) >> 32) * molecules >> 32).astype(np.int64)
        drawn += np.arange(size)[:, None] * molecules
        block = np.bincount(drawn.ravel(), minlength=size * molecules)
        counts[:, start : start + size] = block.reshape(size, molecules).T
    counts.flags.writeable = False
    return counts


def resampled_sums(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum each column of ``values`` (or of one vector) in each resample, resamples first."""
    starts = range(0, counts.shape[1], _BLOCK)
    return np.concatenate([counts[:, i : i + _BLOCK].astype(float).T @ values for i in starts])


def resampled_means(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    sizes = counts.sum(axis=0, dtype=np.int64)  # which differ where molecules are drawn in groups
    return (resampled_sums(counts, values).T / sizes).T


def interval(replicates: np.ndarray, confidence: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the percentile limits along the last axis."""
    ordered = np.sort(replicates, axis=-1)
    last = ordered.shape[-1] - 1
    tail = round(last * (1 - confidence) / 2)
    return ordered[..., tail], ordered[..., last - tail]


def estimate(value: float, replicates: np.ndarray, confidence: float, between_seeds: float = 0) -> Estimate:
    """Take the error from the resamples. The variance ``between_seeds`` widens the interval in proportion."""
    value, replicates = float(value), replicates[np.isfinite(replicates)]
    (low, high), narrow = map(float, interval(replicates, confidence)), float(replicates.std(ddof=1))
    if not between_seeds:
        return Estimate(value, narrow, low, high)
    se = math.sqrt(narrow**2 + between_seeds)
    if not narrow:
        return Estimate(value, se, value - 2 * se, value + 2 * se)
    return Estimate(value, se, value + (low - value) * se / narrow, value + (high - value) * se / narrow)


def seed_covariance(means: pd.DataFrame, minus: pd.DataFrame | None = None) -> np.ndarray:
    """Return what the seeds add to the covariance of some means, or of their differences from another
    run's. Each table has a row for each seed. Runs with the same seeds may share fits, whose luck cancels.
    """
    if minus is not None and not means.index.equals(minus.index):
        return seed_covariance(means) + seed_covariance(minus)
    values = means if minus is None else means - minus
    return values.cov().to_numpy() / len(values) if len(values) > 1 else np.zeros((values.shape[1],) * 2)


def bca_interval(values: np.ndarray, confidence: float, resamples: int, seed: int) -> tuple[float, float]:
    """Return the bias-corrected and accelerated interval of a mean, with every value drawn on its own."""
    # SciPy's has a quadratic jackknife and draws each value, which is too slow for 17,000 spectra.
    levels, sizes = np.unique(values, return_counts=True)
    if len(levels) == 1:
        return float(levels[0]), float(levels[0])
    random, mean, normal = np.random.default_rng(abs(seed)), values.mean(), NormalDist()
    shares = sizes / len(values)
    blocks = (random.multinomial(len(values), shares, _BLOCK) for _ in range(0, resamples, _BLOCK))
    means = np.concatenate([drawn @ levels for drawn in blocks]) / len(values)
    bias = normal.inv_cdf(((means < mean - 1e-12).mean() + (means <= mean + 1e-12).mean()) / 2)
    acceleration = ((values - mean) ** 3).sum() / (6 * ((values - mean) ** 2).sum() ** 1.5)
    tails = bias + normal.inv_cdf((1 - confidence) / 2) * np.array([1, -1])
    low, high = np.quantile(means, [normal.cdf(bias + z / (1 - acceleration * z)) for z in tails])
    return float(low), float(high)
