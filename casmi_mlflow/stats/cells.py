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
    molecule, share = membership.molecule.to_numpy(), membership.share.to_numpy()
    weighted = np.column_stack([share, values.to_numpy(float)[molecule] * share[:, None]])
    # Sums add up, so only the full cells are resampled; each is then added to the cells above it.
    rows_of: dict[tuple[str, ...], list[int]] = {}
    sums: dict[tuple[str, ...], np.ndarray] = {}
    for name, rows in sorted(membership.groupby(list(AXES)).indices.items()):
        own = weighted[rows].T.astype(np.float32) @ counts[molecule[rows]].astype(np.float32)
        for level, axes in LEVELS.items():
            cell = (level, *(part if axis in axes else ALL for axis, part in zip(AXES, name, strict=True)))
            rows_of.setdefault(cell, []).extend(rows)
            sums[cell] = sums[cell] + own if cell in sums else own
    labels, found = [], []
    for cell in sorted(sums, key=lambda cell: (list(LEVELS).index(cell[0]), cell)):
        total, members = weighted[rows_of[cell]].sum(axis=0), len(set(molecule[rows_of[cell]]))
        labels.append((*cell, total[0], members))
        # One molecule resamples to itself, which is no interval.
        limits = _limits(sums[cell], confidence) if members > 1 else np.full(2 * values.shape[1], np.nan)
        found.append(np.concatenate([total[1:] / total[0], limits]))
    table = pd.DataFrame(labels, columns=["level", *AXES, "weight", "molecules"])
    table["small"] = table.weight < small - 1e-9
    names = [f"{column}{end}" for end in ("", "_low", "_high") for column in values.columns]
    return pd.concat([table, pd.DataFrame(found, columns=names)], axis=1)


def _limits(sums: np.ndarray, confidence: float) -> np.ndarray:
    """``sums`` has the cell's weight in each resample, and below it each column's weighted sum."""
    if not sums[0].all():
        sums = sums.compress(sums[0] > 0, axis=1)
    return np.concatenate(interval(sums[1:] / sums[0], confidence))
