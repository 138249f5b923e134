"""Metrics per cell. A molecule belongs to a cell by the share of its spectra in it.

A *membership* frame has one row per molecule and cell: ``molecule`` (its position in the stratum),
``pathway``, the four `AXES`, and ``share``.
"""

import numpy as np
import pandas as pd

from casmi_mlflow.stats.bootstrap import interval

AXES = ("superclass", "adduct", "energies", "tercile")
TERCILES = ("light", "middle", "heavy")
UNCLASSIFIED = "unclassified"
ALL = "all"
LEVELS: dict[str, tuple[str, ...]] = {
    "stratum": (),
    **{axis: (axis,) for axis in AXES},
    "core": ("adduct", "energies", "tercile"),
    "full": AXES,
}


def cell_table(
    membership: pd.DataFrame, values: pd.DataFrame, counts: np.ndarray, confidence: float, small: float
) -> pd.DataFrame:
    """One row per cell of every level: its weight, and each column of ``values`` with its interval."""
    numbers = values.to_numpy(float)
    molecule, share = membership.molecule.to_numpy(), membership.share.to_numpy()
    labels, found = [], []
    for level, axes in LEVELS.items():
        groups = membership.groupby(list(axes)).indices if axes else {(): np.arange(len(membership))}
        for name, rows in sorted(groups.items()):
            members, position = np.unique(molecule[rows], return_inverse=True)
            weights = np.bincount(position, share[rows])
            named = dict(zip(axes, name if isinstance(name, tuple) else (name,), strict=True))
            labels.append((level, *(named.get(axis, ALL) for axis in AXES), weights.sum(), len(members)))
            found.append(_cell(weights, numbers[members], counts[members], confidence))
    table = pd.DataFrame(labels, columns=["level", *AXES, "weight", "molecules"])
    table["small"] = table.weight < small - 1e-9
    names = [f"{column}{end}" for end in ("", "_low", "_high") for column in values.columns]
    return pd.concat([table, pd.DataFrame(found, columns=names)], axis=1)


def _cell(weights: np.ndarray, numbers: np.ndarray, counts: np.ndarray, confidence: float) -> np.ndarray:
    value = weights @ numbers / weights.sum()
    if len(weights) == 1:  # one molecule resamples to itself, which is no interval
        return np.concatenate([value, np.full(2 * len(value), np.nan)])
    weighted = np.vstack([weights, numbers.T * weights]).astype(np.float32)
    sums = weighted @ counts.astype(np.float32)
    if not sums[0].all():
        sums = sums.compress(sums[0] > 0, axis=1)
    sums[1:] /= sums[0]
    return np.concatenate([value, *interval(sums[1:], confidence)])
