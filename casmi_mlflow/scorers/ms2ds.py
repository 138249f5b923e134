"""Analog propagation on MS2DeepScore embeddings."""

from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from casmi_mlflow.runtime.digests import file_digest
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.messages import missing_extra, progress
from casmi_mlflow.scorers.analog import Propagation
from casmi_mlflow.scorers.framework.contract import Traits
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Query
from casmi_mlflow.scorers.ms2ds_encoder import Encoder, NetworkSettings, Spectra

_CHUNK = 2000


class Embedded(NamedTuple):
    """This is the training structures that have spectra of one polarity, and the mean embedding of each."""

    structures: np.ndarray
    vectors: np.ndarray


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
        self.traits = Traits(pretrained=bool(self.weights) or None, deterministic=bool(self.weights))

    def fit(self, training: TrainingView) -> None:
        """Nothing is trained or loaded until a query has no cached result."""
        source = file_digest(self._weights) if self._weights else self.network.model_dump()
        self._shape: dict[str, Any] = {"source": source, "spectra": self.spectra_per_structure}
        self._shape["seeded"] = not self.traits.pretrained
        self._training = training
        self._memo = training.memo(self._search, neighbours=self.neighbours, **self._shape)
        for name in ("_encoder", "_references"):  # of an earlier fit
            vars(self).pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a fitted one may have no library to train from, so it takes its network along."""
        if "_training" not in vars(self):
            return dict(vars(self))
        return vars(self) | {"_encoder": self._encoder, "_references": self._references}

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        searched = zip(self._memo.fetch(queries, self._search), candidates, strict=True)
        return [self.propagate(*hits, self._training.fingerprints, options) for hits, options in searched]

    @cached_property
    def _encoder(self) -> Encoder:
        if self._weights:
            from casmi_mlflow.scorers.ms2ds_network import load_weights

            return load_weights(self._weights, self.allow_legacy)
        return self._training.cached(self._train, **self._shape)

    @cached_property
    def _references(self) -> dict[bool, Embedded]:
        return self._training.cached(self._embed_training, **self._shape)

    def _train(self) -> Encoder:
        from casmi_mlflow.scorers.ms2ds_network import train_on

        return train_on(self._training, self._sample(), self.network)

    def _sample(self) -> np.ndarray:
        """Draw up to so many spectra of each structure and polarity, by the view's sampling weights."""
        training = self._training
        random = np.random.default_rng(0 if self.traits.pretrained else training.seed)
        waits = random.exponential(size=len(training)) / np.maximum(training.weights, 1e-300)
        groups = training.spectra[["structure", "positive"]].assign(wait=waits)
        turn = groups.groupby(["structure", "positive"]).wait.rank(method="first")
        return np.flatnonzero(turn <= self.spectra_per_structure)

    def _embed_training(self) -> dict[bool, Embedded]:
        encoder, training, rows = self._encoder, self._training, self._sample()
        dimensions = encoder.embed(Spectra.of_training(training, rows[:1])).shape[1]
        references = {}
        with progress("Embedding training spectra", len(rows)) as advance:
            for positive in (False, True):
                chosen = rows[training.spectra.positive.to_numpy()[rows] == positive]
                structure = training.spectra.structure.to_numpy()[chosen]
                structures, owner = np.unique(structure, return_inverse=True)
                sums = np.zeros((len(structures), dimensions), np.float32)
                for start in range(0, len(chosen), _CHUNK):
                    part = slice(start, start + _CHUNK)
                    vectors = encoder.embed(Spectra.of_training(training, chosen[part]))
                    np.add.at(sums, owner[part], _unit(vectors))
                    advance(len(vectors))
                references[positive] = Embedded(structures, _unit(sums))
        return references

    def _search(self, queries: list[Query]) -> list[tuple[np.ndarray, np.ndarray]]:
        # One molecule at a time: float32 sums depend on the batch, and near-ties would then flip.
        return [self._nearest(Spectra.of_query(query)) for query in queries]

    def _nearest(self, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest structures of each polarity that the query has, with their similarities."""
        vectors = _unit(self._encoder.embed(spectra))
        structures, similarities = [], []
        for positive in np.unique(spectra.positive):
            known = self._references[bool(positive)]
            similarity = known.vectors @ _unit(vectors[spectra.positive == positive].mean(axis=0))
            keep = min(self.neighbours, len(similarity))
            best = np.argpartition(-similarity, keep - 1)[:keep] if keep else np.zeros(0, int)
            structures.append(known.structures[best])
            similarities.append(similarity[best])
        return np.concatenate(structures), np.concatenate(similarities)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
