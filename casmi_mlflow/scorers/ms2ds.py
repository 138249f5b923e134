"""Analog propagation on MS2DeepScore embeddings."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from casmi_mlflow.runtime.digests import file_digest
from casmi_mlflow.runtime.errors import missing_extra
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.progress import progress
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.contract import Candidates, Query
from casmi_mlflow.scorers.propagation import Propagation
from casmi_mlflow.scorers.training import TrainingView

_CHUNK = 2000


class NetworkSettings(Settings):
    hidden: PositiveInt
    dimensions: PositiveInt
    bin_width: PositiveFloat
    epochs: PositiveInt
    patience: PositiveInt
    pairs_per_structure: int = Field(ge=2)
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    validation_share: float = Field(gt=0, lt=0.5)
    max_structures: PositiveInt


@dataclass
class MS2DS(Propagation):
    weights: str | None
    allow_legacy: bool
    spectra_per_structure: PositiveInt
    network: NetworkSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(map(find_spec, ("ms2deepscore", "torch", "onnxruntime"))):
            raise missing_extra("scorer=ms2ds", "ms2ds")
        self._weights = existing_file(self.weights, "weights file") if self.weights else None
        self.pretrained = self.deterministic = self._weights is not None

    def fit(self, training: TrainingView) -> None:
        source = file_digest(self._weights) if self._weights else self.network.model_dump()
        shape: dict[str, Any] = {
            "source": source,
            "spectra": self.spectra_per_structure,
            "seeded": not self.pretrained,
        }

        def build() -> tuple[Any, dict[bool, tuple[np.ndarray, np.ndarray]]]:
            from casmi_mlflow.scorers import ms2ds_network

            rows = self._sample(training)
            if self._weights:
                model = ms2ds_network.load(self._weights, self.allow_legacy)
            else:
                model = ms2ds_network.train_on(training, rows, self.network)
            return model, _references(model, training, rows)

        self._fitted = lambda: training.cached(build, **shape)  # lazy: a rerun then needs no torch
        self._memo = training.memo(self._search, neighbours=self.neighbours, **shape)
        self._fingerprints = training.fingerprints

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        found = zip(self._memo.fetch(queries, self._search), candidates, strict=True)
        return [self.propagate(*hits, self._fingerprints, options) for hits, options in found]

    def _sample(self, training: TrainingView) -> np.ndarray:
        """Up to so many spectra of each structure and polarity, drawn by the view's sampling weights."""
        random = np.random.default_rng(0 if self.pretrained else training.seed)
        waits = random.exponential(size=len(training)) / np.maximum(training.weights, 1e-300)
        turn = (
            training.spectra.assign(wait=waits).groupby(["structure", "positive"]).wait.rank(method="first")
        )
        return np.flatnonzero(turn <= self.spectra_per_structure)

    def _search(self, queries: list[Query]) -> list[tuple[np.ndarray, np.ndarray]]:
        from casmi_mlflow.scorers.ms2ds_network import as_matchms, embed

        model, references = self._fitted()
        results = []
        # One molecule at a time: float32 sums depend on the batch, and near-ties would then flip.
        for query in queries:
            vectors = embed(
                model, [as_matchms(s.mz, s.intensity, s.precursor_mz, s.positive) for s in query.spectra]
            )
            polarity, hits = np.array([s.positive for s in query.spectra]), []
            for positive in np.unique(polarity):
                structure, known = references[bool(positive)]
                similarity = known @ _unit(vectors[polarity == positive].mean(axis=0))
                keep = min(self.neighbours, len(structure))
                best = np.argpartition(-similarity, keep - 1)[:keep] if keep else np.zeros(0, int)
                hits.append((structure[best], similarity[best]))
            results.append((np.concatenate([h[0] for h in hits]), np.concatenate([h[1] for h in hits])))
        return results


def _references(
    model: Any, training: TrainingView, rows: np.ndarray
) -> dict[bool, tuple[np.ndarray, np.ndarray]]:
    """Per polarity: the structures, and the mean embedding of each."""
    from casmi_mlflow.scorers.ms2ds_network import embed, training_spectra

    spectra, found = training.spectra.iloc[rows], {}
    with progress("Embedding training spectra", len(rows)) as advance:
        for positive in (False, True):
            chosen = rows[spectra.positive == positive]
            structure, owner = np.unique(training.spectra.structure.to_numpy()[chosen], return_inverse=True)
            sums = np.zeros((len(structure), model.model_settings.embedding_dim), np.float32)
            for start in range(0, len(chosen), _CHUNK):
                part = slice(start, start + _CHUNK)
                np.add.at(sums, owner[part], embed(model, training_spectra(training, chosen[part])))
                advance(len(chosen[part]))
            found[positive] = structure, _unit(sums)
    return found


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
