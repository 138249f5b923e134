"""Analog propagation: candidates that look like the structures behind similar spectra score high."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass

from casmi_mlflow.chem.fingerprints import tanimoto
from casmi_mlflow.scorers.framework.contract import Scorer
from casmi_mlflow.scorers.framework.values import Candidates


@dataclass
class Propagation(Scorer):
    """A search keeps ``neighbours`` references; the other parameters only re-score, so they are cheap."""

    neighbours: PositiveInt
    top_k: PositiveInt
    power: Annotated[float, Field(ge=0)]
    tanimoto_power: Annotated[float, Field(gt=0)]
    combine: Literal["sum", "max"]

    def __post_init__(self) -> None:
        if self.top_k > self.neighbours:
            raise ValueError(f"top_k={self.top_k} exceeds neighbours={self.neighbours}; raise neighbours")

    def propagate(
        self, structure: np.ndarray, similarity: np.ndarray, fingerprints: np.ndarray, candidates: Candidates
    ) -> np.ndarray:
        """Score from the best ``top_k`` structures, each at the similarity of its best reference."""
        order = np.lexsort((structure, -similarity))
        order = order[similarity[order] > 0]
        best = order[np.sort(np.unique(structure[order], return_index=True)[1])[: self.top_k]]
        votes = tanimoto(candidates.fingerprints, fingerprints[structure[best]])
        if self.tanimoto_power != 1:
            votes **= self.tanimoto_power
        votes *= similarity[best].astype(float) ** self.power
        return votes.sum(axis=1) if self.combine == "sum" else votes.max(axis=1, initial=0)
