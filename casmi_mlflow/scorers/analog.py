"""Analog propagation on a spectral search with and without the precursor shift."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from casmi_mlflow.scorers.framework.contract import Traits
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Query
from casmi_mlflow.scorers.propagation import Propagation
from casmi_mlflow.scorers.search import Index, SearchSettings, query_references, training_references


@dataclass
class Analog(Propagation):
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
