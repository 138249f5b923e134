"""Case-mix standardisation: what the MRR would be on molecules mixed like the target's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat, field_validator

from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.bootstrap import resampled_sums
from casmi_mlflow.stats.cells import UNCLASSIFIED

OTHER = "other"
UNKNOWN = "unknown"
#: With fewer effective molecules, the resampled interval of a weighted mean covers too seldom to be shown.
MIN_EFFECTIVE = 30
NOT_ESTIMABLE = "not estimable"
_SWEEPS = 200
_TOLERANCE = 1e-7


class Target(Settings):
    """Shares per level, in any unit. An empty margin is left as it is.

    ``classes`` is keyed by ``pathway/superclass``; ``other`` under ``adducts`` is every adduct not named.
    """

    adducts: dict[str, NonNegativeFloat]
    energies: dict[str, NonNegativeFloat]
    classes: dict[str, NonNegativeFloat]
    rare: NonNegativeFloat

    @field_validator("energies")
    @classmethod
    def _known_energies(cls, shares: dict[str, float]) -> dict[str, float]:
        if strange := set(shares) - {"single", "merged"}:
            raise ValueError(f"the levels are single and merged, not {', '.join(sorted(strange))}")
        return shares


class Margin(NamedTuple):
    """``level`` codes each membership row; ``shares`` is the target per code, NaN for one left as it is."""

    level: np.ndarray
    shares: np.ndarray
    uncovered: float


@dataclass(frozen=True)
class Standardiser:
    """Raked weights for one stratum. ``weights`` has one value per membership row and sums to 1."""

    weights: np.ndarray
    effective_size: float
    uncovered: float
    unadjusted: dict[str, float]
    gap: float
    _molecule: np.ndarray
    _shares: np.ndarray  # molecules by groups, a group being one combination of pooled levels
    _margins: list[Margin]  # coded per group

    @property
    def is_estimable(self) -> bool:
        return round(self.effective_size) >= MIN_EFFECTIVE

    def mean(self, values: np.ndarray) -> float:
        return float(self.weights @ values[self._molecule])

    def replicates(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the standardised mean in each resample, raked again each time."""
        totals = resampled_sums(counts, self._shares)
        sums = resampled_sums(counts, self._shares * values[:, None])
        means = np.divide(sums, totals, out=np.zeros_like(sums), where=totals > 0)
        return (_rake(totals, self._margins)[0] * means).sum(axis=1)


def standardiser(membership: pd.DataFrame, target: Target) -> Standardiser:
    share = membership.share.to_numpy()
    molecule = membership.molecule.to_numpy()
    named = membership.adduct.where(membership.adduct.isin([*target.adducts, UNKNOWN]), OTHER)
    margins = {
        "adduct": _flat_margin(named, share, target.adducts, target.rare),
        "energies": _flat_margin(membership.energies, share, target.energies, 0),
        "superclass": _class_margin(membership, target),
    }
    codes, group = np.unique([m.level for m in margins.values()], axis=1, return_inverse=True)
    per_group = [m._replace(level=level) for m, level in zip(margins.values(), codes, strict=True)]
    shares = np.zeros((molecule.max() + 1, codes.shape[1]))
    np.add.at(shares, (molecule, group), share)
    totals = shares.sum(axis=0)
    raked, gap = _rake(totals[None], per_group)
    weights = share * (raked[0] / totals)[group]
    left = {name: share[np.isnan(m.shares)[m.level]].sum() for name, m in margins.items()}
    return Standardiser(
        weights=weights,
        effective_size=float(1 / (np.bincount(molecule, weights) ** 2).sum()),
        uncovered=float(1 - np.prod([1 - m.uncovered for m in margins.values()])),
        unadjusted={name: float(part / share.sum()) for name, part in left.items()},
        gap=gap,
        _molecule=molecule,
        _shares=shares,
        _margins=per_group,
    )


def _flat_margin(levels: pd.Series, share: np.ndarray, target: dict[str, float], rare: float) -> Margin:
    seen = pd.Series(share).groupby(levels.to_numpy()).sum()
    pooled = {name: OTHER if weight < rare else name for name, weight in seen.items() if name != UNKNOWN}
    return _margin(levels.map(pooled), share, [(pooled.get(name), part) for name, part in target.items()])


def _class_margin(membership: pd.DataFrame, target: Target) -> Margin:
    """Rare superclasses fall back to their pathway, and rare pathways to ``other``."""
    share = membership.share.to_numpy()
    pathway = membership.pathway.where(membership.superclass != UNCLASSIFIED)
    full = pathway + "/" + membership.superclass

    def common(names: pd.Series) -> pd.Series:
        return pd.Series(share, index=names.index).groupby(names).transform("sum") >= target.rare - 1e-9

    level = full.where(common(full), pathway)
    level = level.where(common(level) | level.isna(), OTHER)
    home = dict(zip(full, level, strict=True))
    # A superclass that the stratum lacks is stood in for by the rare ones of its pathway, if it has any.
    stand_in = dict(zip(pathway[level != full], level[level != full], strict=True))
    parts = [(home.get(name, stand_in.get(name.split("/")[0])), n) for name, n in target.classes.items()]
    return _margin(level, share, parts)


def _margin(level: pd.Series, share: np.ndarray, parts: list[tuple[str | None, float]]) -> Margin:
    """``level`` is null where unknown; ``parts`` sends each piece of the target to a level, or to None."""
    codes, names = pd.factorize(level, sort=True)
    shares = np.array([sum(part for to, part in parts if to == name) for name in names], float)
    total = sum(part for _, part in parts)
    known = share[codes >= 0].sum() / share.sum()
    uncovered = known * (1 - shares.sum() / total) if total else 0.0
    if not shares.sum():
        return Margin(np.zeros(len(codes), int), np.array([np.nan]), uncovered)
    return Margin(np.where(codes < 0, len(names), codes), np.append(shares, np.nan), max(uncovered, 0.0))


def _rake(totals: np.ndarray, margins: list[Margin]) -> tuple[np.ndarray, float]:
    """Fit each row of ``totals`` to the margins by raking, and return the largest miss of any margin too."""
    start = totals / totals.sum(axis=1, keepdims=True)
    steps = []
    for margin in margins:
        member = np.eye(len(margin.shares))[margin.level]
        seen = start @ member
        free = np.isnan(margin.shares)
        wanted = np.where(free | (seen == 0), 0, margin.shares)
        goal = _ratio(wanted, wanted.sum(axis=1, keepdims=True)) * (1 - seen[:, free].sum(axis=1))[:, None]
        steps.append((member, np.where(free, seen, goal)))
    weights = start.copy()
    gaps = np.full(len(weights), np.inf)
    for _ in range(_SWEEPS):
        active = np.flatnonzero(gaps > _TOLERANCE)
        if not len(active):
            break
        moving = weights[active]
        gap = np.zeros(len(active))
        for member, goal in steps:
            now = moving @ member
            gap = np.maximum(gap, np.abs(now - goal[active]).max(axis=1))
            moving *= _ratio(goal[active], now) @ member.T
        weights[active] = moving
        gaps[active] = gap
    # Margins can contradict one another so far that nothing is left; such a row stays unadjusted.
    total = weights.sum(axis=1, keepdims=True)
    return np.where(total > 0, _ratio(weights, total), start), float(gaps.max())


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 1e-200)
