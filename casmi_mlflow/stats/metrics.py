"""What is measured on each molecule. A metric listed here is stored, summarised, logged and reported."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from casmi_mlflow.stats.ranks import HITS, SLOTS, hit, reciprocal_rank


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
#: These also get intervals, in every cell and for every blind baseline.
IN_CELLS = (MRR, RECALL)
METRICS = (*IN_CELLS, *(Metric(f"hit_{k}", f"hit_{k}", f"hit@{k}", partial(hit, k=k)) for k in HITS))
