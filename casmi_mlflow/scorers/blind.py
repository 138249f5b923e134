"""The spectrum-blind baselines as scorers. Every evaluation runs all six anyway."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass as validated

from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.scorers.framework.contract import Candidates, Query, Scorer

FROM_POOL = ("chance", "pool_order", "np_likeness", "chiral_count", "provenance")


def blind_scores(structures: pd.DataFrame, trained_keys: pd.Series) -> dict[str, np.ndarray]:
    """Each `FROM_POOL` baseline's score for every structure of a pool."""
    return {
        "chance": np.zeros(len(structures)),
        # By tier alone: the order of rows in a file is not allowed to change any metric.
        "pool_order": -structures.tier.to_numpy(float),
        "np_likeness": structures.np_likeness.to_numpy(),
        "chiral_count": structures.chiral_count.to_numpy(),
        "provenance": (~structures.in_database & ~structures.key.isin(trained_keys)).to_numpy(float),
    }


@validated
class Blind(Scorer):
    name: Literal["chance", "pool_order", "np_likeness", "chiral_count", "provenance"]
    deterministic = parallel = threads = True

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        if self.name == "chance":
            return np.zeros(len(candidates))
        if self.name not in candidates.columns:
            raise CasmiError(f"{self.name} reads what scorers may not see, so it can only run on its own.")
        return candidates.columns[self.name]


@dataclass
class Swapped(Scorer):
    """``base``, shown another molecule's peaks. The evaluation does the swapping."""

    base: Any

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        raise CasmiError("swapped needs the split's donors, so it can only run on its own.")
