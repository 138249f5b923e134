"""From scores to the metric. Ties score their expectation, so a constant scorer scores chance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

SLOTS = 25  # part of the metric's definition, like the key
HITS = (1, 5, 10, 20)
ZERO = 1e-12  # differences of equal sums come out as rounding error, not as 0
_HARMONIC = np.concatenate([[0.0], np.cumsum(1 / np.arange(1, SLOTS + 1))])


class Place(NamedTuple):
    """``tied`` includes the truth; it is 0 when the truth is not among the candidates."""

    better: int
    tied: int


ABSENT = Place(0, 0)


def place(scores: np.ndarray, truth: int) -> Place:
    """Find where candidate number ``truth`` stands. A ``truth`` of -1 is absent, and unscored is -inf."""
    if truth < 0:
        return ABSENT
    return Place(
        int(np.count_nonzero(scores > scores[truth])), int(np.count_nonzero(scores == scores[truth]))
    )


def reciprocal_rank(better: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """Return the mean of 1/r over the tied ranks, counting 0 past the last slot.

    >>> reciprocal_rank(np.zeros(3, int), np.array([2, 3, 4])).round(3).tolist()
    [0.75, 0.611, 0.521]
    """
    total = _HARMONIC[np.minimum(better + tied, SLOTS)] - _HARMONIC[np.minimum(better, SLOTS)]
    return np.where(tied == 1, (better < SLOTS) / (better + 1), total / np.maximum(tied, 1))


def hit(better: np.ndarray, tied: np.ndarray, k: int) -> np.ndarray:
    """Return the chance of landing in the first ``k`` slots."""
    return np.clip(k - better, 0, tied) / np.maximum(tied, 1)


def dense_ranks(scores: np.ndarray) -> np.ndarray:
    """Keep only the ordering, which is equal for any two score vectors that rank alike."""
    return np.unique(scores, return_inverse=True)[1].astype(np.int64)


def keeps_strict_order(before: np.ndarray, after: np.ndarray) -> bool:
    """Tell whether every pair that ``before`` orders strictly is ordered the same way by ``after``."""
    order = np.lexsort((after, before))
    before, after = before[order], after[order]
    return bool(np.all((after[1:] > after[:-1]) | (before[1:] == before[:-1])))


@dataclass(frozen=True)
class Metric:
    """``of`` takes the numbers of better and of tied candidates, and gives one value for each molecule.

    That value goes under ``column`` in the table of molecules, and its mean is logged under ``name``.
    """

    name: str
    column: str
    text: str
    of: Callable[[np.ndarray, np.ndarray], np.ndarray]


MRR = Metric("mrr", "rr", f"MRR@{SLOTS}", reciprocal_rank)
RECALL = Metric("recall", "recall", f"recall@{SLOTS}", partial(hit, k=SLOTS))
#: These also get intervals, in every cell and for every blind control.
IN_CELLS = (MRR, RECALL)
METRICS = (*IN_CELLS, *(Metric(f"hit_{k}", f"hit_{k}", f"hit@{k}", partial(hit, k=k)) for k in HITS))
