"""Analog propagation: candidates that look like the structures behind similar spectra score high."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass

from casmi_mlflow.chem.fingerprints import tanimoto
from casmi_mlflow.scorers.framework.contract import Scorer, Traits
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Query
from casmi_mlflow.scorers.search import Index, SearchSettings, query_references, training_references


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


@dataclass
class Analog(Propagation):
    """This finds its neighbours by a spectral search, with and without the precursor shift."""

    shift_weight: Annotated[float, Field(ge=0, le=1)]
    search: SearchSettings
    traits = Traits(deterministic=True, parallel=True, threads=True)

    def fit(self, training: TrainingView) -> None:
        def build() -> dict[bool, Index]:
            references = training_references(training, self.search)
            return {positive: Index(references, positive, self.search) for positive in (False, True)}

        shape = self.search.model_dump()
        self._index = training.cached(build, seeded=False, **shape)
        self._memo = training.memo(self._search, seeded=False, neighbours=self.neighbours, **shape)
        self._fingerprints = training.fingerprints

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        hits = self._memo.fetch(queries, self._search)
        return [
            self.propagate(structure, direct + self.shift_weight * shifted, self._fingerprints, options)
            for (structure, direct, shifted), options in zip(hits, candidates, strict=True)
        ]

    def _search(self, queries: list[Query]) -> list[tuple[np.ndarray, ...]]:
        results = []
        for query in queries:
            asked = query_references(query, self.search)
            hits = [
                self._index[bool(positive)].search(*asked.peaks[i], asked.precursor[i], self.neighbours)
                for i, positive in enumerate(asked.positive)
            ]
            results.append(tuple(np.concatenate(part) for part in zip(*hits, strict=True)))
        return results
