"""Spectrum bias: is a gain spread over the cells, or does it sit in one?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import Field

from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.cells import AXES
from casmi_mlflow.stats.ranks import ZERO


class BiasSettings(Settings):
    min_cell: float = Field(gt=0)
    positive_share: float = Field(gt=0, le=1)
    moved_share: float = Field(ge=0, le=1)
    alpha: float = Field(gt=0, lt=1)
    permutations: int = Field(ge=100, le=100_000)
    gate: bool


@dataclass(frozen=True)
class Bias:
    """``verdict`` is believable, concentrated, inconclusive or no_gain. Shares are of the target weight."""

    verdict: str
    cells: int
    moved_share: float
    positive_share: float
    p_value: float | None = None
    cell: str | None = None


def merged_cells(membership: pd.DataFrame, minimum: float) -> pd.Series:
    """Name each row's cell, dropping class, then energies, then adduct until cells are large enough."""
    names = pd.Series(None, index=membership.index, dtype=object)
    axes = list(AXES)
    for dropped in ("superclass", "energies", "adduct", "tercile"):
        rest = membership[names.isna()]
        if rest.empty:
            break
        label = rest[axes].agg(" x ".join, axis=1) + ("" if len(axes) == len(AXES) else " (rest)")
        names.update(label[rest.share.groupby(label).transform("sum") >= minimum - 1e-9])
        axes.remove(dropped)
    left = names.isna()
    if left.all() or membership.share[left].sum() >= minimum - 1e-9:
        return names.where(~left, "all others")
    return names.where(~left, membership.share.groupby(names).sum().idxmin())


def judge_bias(
    membership: pd.DataFrame, weights: np.ndarray, delta: np.ndarray, settings: BiasSettings, seed: int
) -> Bias:
    """``weights`` is the target weight of each membership row and ``delta`` the change per molecule."""
    cell, names = pd.factorize(merged_cells(membership, settings.min_cell), sort=True)
    shares = np.zeros((len(delta), len(names)))
    np.add.at(shares, (membership.molecule.to_numpy(), cell), membership.share.to_numpy())
    size = shares.sum(axis=0)
    target = np.bincount(cell, weights)
    change = delta @ shares / size
    moved = float(target[np.abs(change) > ZERO].sum())
    positive = float(target[change > ZERO].sum() / moved) if moved else 0.0
    if delta.mean() <= ZERO:
        return Bias("no_gain", len(names), moved, positive)
    # Without the second test a gain in one cell alone would pass: it is positive in all that moved.
    if positive >= settings.positive_share and moved >= settings.moved_share:
        return Bias("believable", len(names), moved, positive)
    centred = delta - delta.mean()
    order = np.argsort(np.random.PCG64(abs(seed)).random_raw((settings.permutations, len(delta))), axis=1)
    scale = np.sqrt((shares**2).sum(axis=0))
    excess = centred @ shares / scale
    as_large = (centred[order] @ shares / scale).max(axis=1) >= excess.max() - ZERO
    p_value = float((1 + as_large.sum()) / (1 + settings.permutations))
    if p_value < settings.alpha:
        return Bias("concentrated", len(names), moved, positive, p_value, str(names[excess.argmax()]))
    return Bias("inconclusive", len(names), moved, positive, p_value)
