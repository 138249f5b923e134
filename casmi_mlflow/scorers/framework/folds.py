"""A fold: labelled lists from inside a training set, on which a scorer can learn or stop early."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from casmi_mlflow.scorers.framework.contract import as_scorer, checked_scores
from casmi_mlflow.scorers.framework.values import Candidates, Query
from casmi_mlflow.stats.ranks import place, reciprocal_rank

if TYPE_CHECKING:
    from casmi_mlflow.scorers.framework.training import TrainingView


@dataclass(frozen=True)
class Fold:
    """Fit on a fold's ``training``, and score each of its ``queries`` against their ``candidates``.

    ``truth`` has each query's true key. As in an evaluation, it may be missing from the candidates.
    """

    kind: str
    training: "TrainingView"
    queries: list[Query]
    candidates: list[Candidates]
    truth: list[str]

    def mrr(self, scorer: Any) -> float:
        """Return the MRR@25 of a scorer, or of a function ``(query, candidates)``, without fitting it."""
        scorer, labels, places = as_scorer(scorer), self.labels, []
        findable = [i for i, is_truth in enumerate(labels) if is_truth.any()]
        size = scorer.traits.queries_per_batch or len(labels)
        for start in range(0, len(findable), size):
            batch = findable[start : start + size]
            queries, candidates = [self.queries[i] for i in batch], [self.candidates[i] for i in batch]
            scores = checked_scores(scorer, queries, candidates)
            places += [place(row, int(labels[i].argmax())) for i, row in zip(batch, scores, strict=True)]
        return float(reciprocal_rank(*np.array(places, int).reshape(-1, 2).T).sum() / len(labels))

    @property
    def labels(self) -> list[np.ndarray]:
        """Tell, for each query, whether each candidate is its truth."""
        return [options.keys == key for options, key in zip(self.candidates, self.truth, strict=True)]
