"""The base of scorers that are made of other scorers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from casmi_mlflow.scorers.framework.contract import (
    Scorer,
    Traits,
    as_scorer,
    checked_scores,
    unscored_as_masked,
)
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Databases, DatabaseView, Query


class Composite(Scorer, ABC):
    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts: Any = [as_scorer(part) for part in parts]
        self.traits = Traits.combined([part.traits for part in self.members])

    @property
    def members(self) -> list[Scorer]:
        """The parts that are in use."""
        return self.parts

    @property
    def proposes(self) -> bool:
        return any(part.proposes for part in self.members) or type(self).propose is not Composite.propose

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> Iterable[str]:
        return chain.from_iterable(part.propose(query, candidates, database) for part in self.members)

    def propose_batch(
        self, queries: Sequence[Query], candidates: Sequence[Candidates], databases: Databases
    ) -> Iterable[Iterable[str]]:
        if type(self).propose is not Composite.propose:
            return super().propose_batch(queries, candidates, databases)
        per_part = [part.propose_batch(queries, candidates, databases) for part in self.members]
        return map(chain.from_iterable, zip(*per_part, strict=True))

    def fit(self, training: TrainingView) -> None:
        for part in self.members:
            part.fit(training)
        self.traits = Traits.combined([scorer.traits for scorer in (self, *self.members)])

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        per_part = [checked_scores(part, queries, candidates) for part in self.members]
        return [unscored_as_masked(self.combine(np.array(scores))) for scores in zip(*per_part, strict=True)]

    @abstractmethod
    def combine(self, scores: np.ndarray) -> np.ndarray:
        """One molecule's scores from one row per part. Unscored is minus infinity, in and out."""
