"""The base of scorers that are made of other scorers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from casmi_mlflow.scorers.framework.contract import (
    Candidates,
    DatabaseView,
    Query,
    Scorer,
    as_scorer,
    checked_scores,
    unscored_as_masked,
)
from casmi_mlflow.scorers.framework.training import TrainingView


class Composite(Scorer, ABC):
    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = [as_scorer(part) for part in parts]
        self.pretrained = any(part.pretrained for part in self.parts)
        self.deterministic = all(part.deterministic for part in self.parts)
        self.parallel = all(part.parallel for part in self.parts)
        self.threads = all(part.threads for part in self.parts)
        self.answers_known = all(part.answers_known for part in self.parts)

    @property
    def proposes(self) -> bool:
        return any(part.proposes for part in self.parts) or type(self).propose is not Composite.propose

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> Iterable[str]:
        return chain.from_iterable(part.propose(query, candidates, database) for part in self.parts)

    def fit(self, training: TrainingView) -> None:
        for part in self.parts:
            part.fit(training)
        self.swappable = all(part.swappable for part in self.parts)
        self.warnings = [warning for part in self.parts for warning in part.warnings]
        self.answers_read = {name: real for part in self.parts for name, real in part.answers_read.items()}

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        per_part = [checked_scores(part, queries, candidates) for part in self.parts]
        return [unscored_as_masked(self.combine(np.array(scores))) for scores in zip(*per_part, strict=True)]

    @abstractmethod
    def combine(self, scores: np.ndarray) -> np.ndarray:
        """One molecule's scores from one row per part. Unscored is minus infinity, in and out."""
