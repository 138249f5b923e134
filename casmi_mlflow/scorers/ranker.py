"""A second stage: gradient-boosted trees over other scorers' scores, trained on the training set's lists."""

import copy
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, validate_call
from threadpoolctl import threadpool_limits

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.journal import journal
from casmi_mlflow.runtime.messages import CasmiError, progress
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.building import describe
from casmi_mlflow.scorers.framework.contract import Composite, Scorer, scores_by_part
from casmi_mlflow.scorers.framework.folds import Fold
from casmi_mlflow.scorers.framework.identity import Identity
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Query
from casmi_mlflow.stats.protocol import KNOWN

_OWN_FEATURES = 3  # for each channel: the score, its z-score, and its distance from the list's best


class ListSettings(Settings):
    folds: PositiveInt
    known_folds: NonNegativeInt
    size: PositiveInt


class TreeSettings(Settings):
    count: PositiveInt
    depth: PositiveInt
    learning_rate: PositiveFloat
    min_leaf: PositiveInt
    l2: NonNegativeFloat


class Example(NamedTuple):
    """This is one list. ``scores`` has a row for each channel."""

    kind: str
    scores: np.ndarray
    labels: np.ndarray


class Ranker(Composite):
    """``known_share`` is the weight of the known lists, from which it learns when to trust a library hit."""

    @validate_call
    def __init__(
        self,
        channels: dict[str, Any],
        lists: ListSettings,
        known_share: Annotated[float, Field(ge=0, lt=1)],
        trees: TreeSettings,
    ) -> None:
        if not (used := [channel for channel in channels.values() if channel is not None]):
            raise ValueError("it needs at least one channel")
        super().__init__(used)
        self.channels, self.lists, self.known_share, self.trees = channels, lists, known_share, trees
        self._unfitted = copy.deepcopy(self.parts)

    def fit(self, training: TrainingView) -> None:
        channels = list(map(_channel_digest, self._unfitted))
        shape = {"seeded": not self.traits.deterministic, "channels": channels, **self.lists.model_dump()}
        # First, so that a file which a channel loads only once is seen to be read for the examples.
        self.learn(training.cached(lambda: self.examples(training), **shape))
        super().fit(training)

    def examples(self, training: TrainingView) -> list[Example]:
        """Each fold's channels are fitted on that fold's training set alone."""
        folds = training.lists(self.lists.folds, "novel", self.lists.size)
        if self.lists.known_folds:
            folds += training.lists(self.lists.known_folds, "known", self.lists.size)
        examples: list[Example] = []
        with progress(f"Scoring the training lists of {training.stratum}", len(folds)) as advance:
            while folds:  # each is let go with its fits, which can be large
                examples += _scored(folds.pop(0), copy.deepcopy(self._unfitted))
                advance(1)
        return examples

    def learn(self, examples: Sequence[Example]) -> None:
        from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import

        if not examples:
            raise CasmiError(
                "The training set gives no list with its truth and another. Use a larger library or pool."
            )
        is_known = np.array([example.kind == KNOWN for example in examples])
        share = np.where(is_known, self.known_share, 1 - self.known_share)
        per_list = share / np.bincount(is_known, minlength=2)[is_known * 1]
        weights = np.repeat(per_list / per_list.mean(), [len(example.labels) for example in examples])
        channels = len(self.parts)
        self._model = HistGradientBoostingClassifier(
            max_iter=self.trees.count,
            max_depth=self.trees.depth,
            learning_rate=self.trees.learning_rate,
            min_samples_leaf=self.trees.min_leaf,
            l2_regularization=self.trees.l2,
            monotonic_cst=[0] * channels + [1] * (channels * (_OWN_FEATURES - 1) + 1) + [0] * (channels + 1),
            early_stopping=False,
            random_state=0,
        )
        rows = np.concatenate([_features(example.scores) for example in examples])
        with threadpool_limits(1):
            self._model.fit(rows, np.concatenate([example.labels for example in examples]), weights)

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        return self.rank(scores_by_part(self.parts, queries, candidates))

    def combine(self, scores: np.ndarray) -> np.ndarray:
        return self.rank([scores])[0]

    def rank(self, lists: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Trees give many candidates the same number, so the channels' mean z-score breaks their ties."""
        rows = np.concatenate(list(map(_features, lists)))
        with threadpool_limits(1):
            scores = self._model.decision_function(rows) + 1e-6 * rows[:, len(self.parts) * _OWN_FEATURES]
        return np.split(scores, np.cumsum([one.shape[1] for one in lists])[:-1])


def _channel_digest(channel: Scorer) -> str:
    identity = Identity.of(describe(channel), channel, is_given=True)
    return digest(identity.digest, identity.is_known or journal().command)


def _scored(fold: Fold, channels: list[Scorer]) -> list[Example]:
    occasion = list(map(describe, channels))
    for channel in channels:
        channel.fit(fold.training)
    labels = fold.labels
    useful = [i for i, is_truth in enumerate(labels) if is_truth.any() and len(is_truth) > 1]
    queries = [fold.queries[i].asked_in(occasion) for i in useful]
    scores = scores_by_part(channels, queries, [fold.candidates[i] for i in useful])
    return [Example(fold.kind, rows, labels[i]) for i, rows in zip(useful, scores, strict=True)]


def _features(scores: np.ndarray) -> np.ndarray:
    """Return a row for each candidate: its own features, its mean z-score, and then the whole list's."""
    lowest = np.where(np.isfinite(scores), scores, np.inf).min(axis=1, keepdims=True)
    scores = np.maximum(scores, np.where(np.isfinite(lowest), lowest, 0))  # unscored counts as the lowest
    ordered = np.sort(scores, axis=1)  # so that no sum depends on the order of the candidates
    best, spread = ordered[:, -1:], ordered.std(axis=1, keepdims=True)
    spread = np.where(ordered[:, :1] < best, spread, np.inf)
    z_scores = (scores - ordered.mean(axis=1, keepdims=True)) / spread
    count = scores.shape[1]
    of_the_list = np.repeat(np.append(best, count)[:, None], count, axis=1)
    return np.vstack([scores, z_scores, scores - best, z_scores.mean(axis=0), of_the_list]).T
