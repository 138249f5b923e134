"""Metrics per cell. A molecule belongs to a cell by the share of its spectra in it.

A *membership* frame has one row per molecule and cell: ``molecule`` (its position in the stratum),
``pathway``, the four `AXES`, and ``share``.
"""

import operator
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.bootstrap import interval
from casmi_mlflow.stats.ranks import ZERO

AXES = ("superclass", "adduct", "energies", "tercile")
TERCILES = ("light", "middle", "heavy")
UNCLASSIFIED = "unclassified"
ALL = "all"
_BLOCK = 32  # molecules at a time, so that their resamples stay in the processor's cache
LEVELS: dict[str, tuple[str, ...]] = {
    "stratum": (),
    **{axis: (axis,) for axis in AXES},
    "core": ("adduct", "energies", "tercile"),
    "full": AXES,
}


def cell_table(
    membership: pd.DataFrame, values: pd.DataFrame, counts: np.ndarray, confidence: float, small: float
) -> pd.DataFrame:
    """Make a row per cell of every level, with its weight and each column of ``values`` with its interval."""
    molecule = membership.molecule.to_numpy()
    share = membership.share.to_numpy()
    weighted = np.column_stack([share, values.to_numpy(float)[molecule] * share[:, None]])
    full = membership.groupby(list(AXES)).indices
    parts: dict[tuple[str, ...], list[Any]] = {}
    for (level, axes), name in product(LEVELS.items(), sorted(full)):
        cell = (level, *(part if axis in axes else ALL for axis, part in zip(AXES, name, strict=True)))
        parts.setdefault(cell, []).append(name)
    labels, estimates = [], []
    limits = {}  # cells of several levels often hold the same rows
    for cell in sorted(parts, key=lambda cell: (list(LEVELS).index(cell[0]), cell)):
        rows = np.concatenate([full[name] for name in parts[cell]])
        members, position = np.unique(molecule[rows], return_inverse=True)
        per_member = np.zeros((len(members), weighted.shape[1]))
        np.add.at(per_member, position, weighted[rows])
        if (same := tuple(parts[cell])) not in limits:
            limits[same] = _limits(per_member, counts, members, confidence)
        total = per_member.sum(axis=0)
        labels.append((*cell, total[0], len(members)))
        estimates.append(np.concatenate([total[1:] / total[0], limits[same]]))
    table = pd.DataFrame(labels, columns=["level", *AXES, "weight", "molecules"])
    table["small"] = table.weight < small - 1e-9
    names = [f"{column}{end}" for end in ("", "_low", "_high") for column in values.columns]
    return pd.concat([table, pd.DataFrame(estimates, columns=names)], axis=1)


def _limits(weighted: np.ndarray, counts: np.ndarray, members: np.ndarray, confidence: float) -> np.ndarray:
    """``weighted`` has a row per member: its weight in the cell, then each value times that weight."""
    if len(members) == 1:  # one molecule resamples to itself, which is no interval
        return np.full(2 * (weighted.shape[1] - 1), np.nan)
    columns = weighted.T.astype(np.float32)
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(members), _BLOCK))
    products = (columns[:, rows] @ counts[members[rows]].astype(np.float32) for rows in blocks)
    sums = reduce(operator.iadd, products)
    if not sums[0].all():
        sums = sums.compress(sums[0] > 0, axis=1)
    sums[1:] /= sums[0]
    return np.concatenate(interval(sums[1:], confidence))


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
