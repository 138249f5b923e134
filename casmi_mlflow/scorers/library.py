"""Library search: a candidate scores the best similarity to any of its own training spectra."""

import numpy as np
from pydantic.dataclasses import dataclass

from casmi_mlflow.data.spectra import spans
from casmi_mlflow.scorers.framework.contract import Scorer, Traits
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Query
from casmi_mlflow.scorers.search import SearchSettings, query_references, training_references


@dataclass
class LibrarySearch(Scorer):
    search: SearchSettings
    traits = Traits(deterministic=True, parallel=True, threads=True)

    def fit(self, training: TrainingView) -> None:
        self._references = training.cached(
            lambda: training_references(training, self.search), seeded=False, **self.search.model_dump()
        )
        self._number = {key: i for i, key in enumerate(training.structures.key)}
        self._first = np.searchsorted(self._references.structure, np.arange(len(self._number) + 2))

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        known = self._references
        asked = query_references(query, self.search)
        number = np.array([self._number.get(key, len(self._number)) for key in candidates.keys])
        sizes = self._first[number + 1] - self._first[number]
        rows = spans(self._first[number], sizes)[0]
        owner = np.repeat(np.arange(len(number)), sizes)
        scores = np.zeros(len(candidates))
        for i, positive in enumerate(asked.positive):
            same = known.positive[rows] == positive
            similarities = self.search.similarities(asked.peaks[i], known.peaks, rows[same])
            np.maximum.at(scores, owner[same], similarities)
        return scores
