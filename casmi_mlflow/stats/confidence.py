"""The chance that a first guess is right: a logistic regression on what its list looks like.

A table of first guesses has the `FEATURES`, the ``scenario``, and ``right``, which is a share under ties.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from casmi_mlflow.runtime.settings import Record
from casmi_mlflow.stats.mixture import Shares
from casmi_mlflow.stats.protocol import UNLISTED

FEATURES = ("log_candidates", "single", "log_ties", "top_z", "margin_z", "library_similarity")
CHANCE, CHANCE_IF_UNLISTED = "chance_right", "chance_right_if_mostly_unlisted"
MOSTLY_UNLISTED = Shares(known=0.05, novel=0.25, unlisted=0.70)
_FEWEST = 30  # lists
_UPDATE_SD = 0.5  # of each coefficient, before the user's own standards are seen
_BINS = 10


def list_features(best_first: np.ndarray, similarity: float, has_scores: bool = True) -> dict[str, float]:
    """Describe one list by its scores. An unscored candidate counts as the lowest."""
    finite = best_first[np.isfinite(best_first)]
    scores = np.maximum(best_first, finite.min()) if len(finite) and has_scores else np.zeros(len(best_first))
    spread = scores.std() if np.ptp(scores) else math.inf
    values = (
        math.log(len(scores)),
        len(scores) == 1,
        math.log((best_first == best_first[0]).sum()) if has_scores else 0,
        (scores[0] - scores.mean()) / spread,
        (scores[0] - scores[:2][-1]) / spread,
        similarity,
    )
    return dict(zip(FEATURES, map(float, values), strict=True))


def scenario_weights(guesses: pd.DataFrame, shares: Shares) -> np.ndarray:
    """Weigh the rows to a mean of 1. A list that is empty without its truth has no `unlisted` weight."""
    is_unlisted = guesses.scenario == UNLISTED
    asked = guesses.groupby("scenario").scenario.transform("size")
    asked[is_unlisted] = max(is_unlisted.sum(), (~is_unlisted).sum())
    weights = guesses.scenario.map(shares.fractions()) / asked
    return (weights / (weights.mean() or 1)).to_numpy()


class Logistic(Record):
    """The log-odds are ``intercept`` plus the sum of coefficient x (feature - mean) / scale."""

    means: dict[str, float]
    scales: dict[str, float]
    coefficients: dict[str, float]
    intercept: float

    @classmethod
    def fitted(cls, guesses: pd.DataFrame, shares: Shares) -> "Logistic":
        """Fit with an L2 penalty of C = 1, on standardised features."""
        features = guesses[list(FEATURES)]
        start = cls(
            means=features.mean().to_dict(),
            scales=features.std(ddof=0).where(lambda scale: scale > 1e-9, 1).to_dict(),
            coefficients=dict.fromkeys(FEATURES, 0),
            intercept=0,
        )
        precision = np.append(np.ones(len(FEATURES)), 1e-6)
        return start._posterior(guesses, shares, precision)

    def updated(self, guesses: pd.DataFrame, shares: Shares) -> "Logistic":
        return self._posterior(guesses, shares, np.full(len(FEATURES) + 1, _UPDATE_SD**-2))

    def chances(self, features: pd.DataFrame) -> np.ndarray:
        return expit(self._design(features) @ self._vector())

    def _posterior(self, guesses: pd.DataFrame, shares: Shares, precision: np.ndarray) -> "Logistic":
        """Find the posterior's mode by capped Newton steps, with a normal prior round the present values."""
        # scikit-learn's prior is always round 0, so it cannot update a fit.
        design, right, prior = self._design(guesses), guesses.right.to_numpy(), self._vector()
        vector, weights = prior.copy(), scenario_weights(guesses, shares)
        for _ in range(200):
            chance = expit(design @ vector)
            slope = design.T @ (weights * (chance - right)) + precision * (vector - prior)
            curvature = (design.T * weights * chance * (1 - chance)) @ design + np.diag(precision)
            step = np.linalg.solve(curvature, slope)
            vector -= step / max(size := np.abs(step).max(), 1)
            if size < 1e-9:
                break
        coefficients = dict(zip(FEATURES, vector[:-1].tolist(), strict=True))
        return self.model_copy(update={"coefficients": coefficients, "intercept": float(vector[-1])})

    def _design(self, table: pd.DataFrame) -> np.ndarray:
        scaled = [(table[name].to_numpy(float) - self.means[name]) / self.scales[name] for name in FEATURES]
        return np.column_stack([*scaled, np.ones(len(table))])

    def _vector(self) -> np.ndarray:
        return np.array([*(self.coefficients[name] for name in FEATURES), self.intercept])


class Confidence(Record):
    """One model for a sample with the ``shares``, and one for a sample that is `MOSTLY_UNLISTED`."""

    shares: Shares
    assumed: Logistic
    mostly_unlisted: Logistic

    @classmethod
    def fitted(cls, guesses: pd.DataFrame, shares: Shares) -> "Confidence | None":
        """Return None if there is too little to learn from."""
        if (guesses.scenario != UNLISTED).sum() < _FEWEST:
            return None
        assumed, mostly_unlisted = Logistic.fitted(guesses, shares), Logistic.fitted(guesses, MOSTLY_UNLISTED)
        return cls(shares=shares, assumed=assumed, mostly_unlisted=mostly_unlisted)

    def updated(self, standards: pd.DataFrame) -> "Confidence":
        assumed = self.assumed.updated(standards, _known_as_novel(self.shares))
        mostly_unlisted = self.mostly_unlisted.updated(standards, _known_as_novel(MOSTLY_UNLISTED))
        return Confidence(shares=self.shares, assumed=assumed, mostly_unlisted=mostly_unlisted)

    def against(self, standards: pd.DataFrame) -> dict[str, float]:
        """Give the mean chance, the share that is right, and the standard error of their difference."""
        weights = scenario_weights(standards, _known_as_novel(self.shares))
        chance, molecules = self.assumed.chances(standards), standards.molecule_id.to_numpy()
        spreads = pd.Series(weights * np.sqrt(chance * (1 - chance))).groupby(molecules)
        return {
            "estimated": float(np.average(chance, weights=weights)),
            "observed": float(np.average(standards.right, weights=weights)),
            "se": float(np.sqrt((spreads.max() ** 2).sum()) / weights.sum()),
        }

    def columns(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        return {CHANCE: self.assumed.chances(table), CHANCE_IF_UNLISTED: self.mostly_unlisted.chances(table)}


def _known_as_novel(shares: Shares) -> Shares:
    """The user's standards are known or novel as they come, and all go by the second name."""
    return Shares(known=0, novel=shares.known + shares.novel, unlisted=shares.unlisted)


def reliability(chance: np.ndarray, right: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """Give the AUROC, the calibration error, and each tenth of the chance's weight, mean and share right."""
    table = pd.DataFrame({"weight": weights, "estimated": weights * chance, "observed": weights * right})
    bins = table.groupby(np.minimum(chance * _BINS, _BINS - 1).astype(int)).sum().query("weight > 0")
    # The AUROC is ours, since importing scikit-learn would slow every evaluation.
    by_chance = table.groupby(chance).sum()
    hits, misses = by_chance.observed, by_chance.weight - by_chance.observed
    pairs = hits.sum() * misses.sum()
    return {
        "auroc": float((hits * (misses.cumsum() - misses / 2)).sum() / pairs) if pairs else None,
        "calibration_error": float((bins.estimated - bins.observed).abs().sum() / weights.sum()),
        "bins": bins.div(bins.weight, axis=0).assign(weight=bins.weight / weights.sum()).to_dict("records"),
    }


def across_strata(guesses: pd.DataFrame, shares: Shares) -> dict[str, dict[str, Any]]:
    """Measure in each stratum the `reliability` of a model that was fitted on the others."""
    tested = {}
    for stratum, own in guesses.groupby("stratum"):
        others = Confidence.fitted(guesses[guesses.stratum != stratum], shares)
        weights = scenario_weights(own, shares)
        if others and weights.any():
            tested[stratum] = reliability(others.assumed.chances(own), own.right.to_numpy(), weights)
    return tested
