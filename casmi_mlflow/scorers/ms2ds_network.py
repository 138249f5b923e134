"""Getting an encoder from the MS2DeepScore package: by training its network, or from its .pt and ONNX files.

The network is the package's. The batches are ours: its choice of pairs stops when a band of similarity is
short of them, as the high ones are after the purge, and it learns from one pair per two spectra.
"""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from scipy import sparse

from casmi_mlflow.chem.fingerprints import tanimoto
from casmi_mlflow.runtime.messages import CasmiError, progress, say
from casmi_mlflow.runtime.processes import importing_matchms
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.ms2ds_encoder import METADATA_INPUTS, NetworkSettings, Spectra, TrainedEncoder

with importing_matchms():
    from matchms import Spectrum
    from ms2deepscore import SettingsMS2Deepscore
    from ms2deepscore.models import SiameseSpectralModelONNX, load_model
    from ms2deepscore.models.SiameseSpectralModel import SpectralEncoder

_BANDS = 10
_MAX_VALIDATION = 300  # structures
_MIN_STRUCTURES = 20
_CHUNK = 2000  # spectra
_PEAK_DROPOUT = 0.2
_HEIGHT_JITTER = 0.2
_BALANCE = 0.25  # 0 weighs all pairs alike, and 1 all bands alike


@dataclass(frozen=True)
class _Examples:
    """The binned spectra are in order of structure. Structure ``i`` has rows ``first[i]:first[i + 1]``."""

    peaks: sparse.csr_array
    metadata: np.ndarray
    first: np.ndarray
    fingerprints: np.ndarray

    def draw(self, structures: np.ndarray, random: Generator) -> np.ndarray:
        """Return one row for each structure."""
        return random.integers(self.first[structures], self.first[structures + 1])


def train_on(training: TrainingView, rows: np.ndarray, network: NetworkSettings) -> TrainedEncoder:
    """Train on these rows, so that the cosine of two embeddings is their structures' Tanimoto.

    It stops early, on structures that are set aside from the same rows.
    """
    random = np.random.default_rng(training.seed)
    owner = training.spectra.structure.to_numpy()[rows]
    structures = random.permutation(np.unique(owner))[: network.max_structures]
    if len(structures) < _MIN_STRUCTURES:
        raise CasmiError(
            f"ms2ds needs {_MIN_STRUCTURES} training structures, and {training.stratum} has "
            f"{len(structures)}. Use a larger library, or raise scorer.network.max_structures."
        )
    aside = min(max(round(len(structures) * network.validation_share), 2), _MAX_VALIDATION)
    say(f"Training MS2DeepScore on {len(structures):,} structures of {training.stratum} (once; it is cached)")
    is_aside = np.isin(owner, structures[:aside])
    learnt_rows, aside_rows = rows[np.isin(owner, structures[aside:])], rows[is_aside]
    filled = [np.unique(part.binned(network.bin_width)[1]) for part in _chunks(training, learnt_rows)]
    bins = np.unique(np.concatenate(filled))
    learnt = _examples(training, learnt_rows, network.bin_width, bins)
    validation = _examples(training, aside_rows, network.bin_width, bins)
    with _repeatable(training.seed):
        model = new_network(len(bins), network).to(_device())
        _fit(model, learnt, validation, network, random)
    return as_arrays(model, network.bin_width, bins)


def new_network(bins: int, network: NetworkSettings) -> Any:
    settings = SettingsMS2Deepscore(base_dims=(network.hidden,), embedding_dim=network.dimensions)
    return SpectralEncoder(settings, peak_inputs=bins, additional_inputs=METADATA_INPUTS)


def as_arrays(model: Any, bin_width: float, bins: np.ndarray) -> TrainedEncoder:
    layers = model.dense_layers[0][0], model.embedding_layer[0]
    tensors = [tensor for layer in layers for tensor in (layer.weight.T, layer.bias)]
    return TrainedEncoder(bin_width, bins, *(tensor.detach().cpu().numpy().copy() for tensor in tensors))


def _device() -> Any:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """Use one thread, since the order of float sums would otherwise depend on the machine's cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # oneMKL picks these two kernels at their first call, and that choice can race (pytorch issue 188792).
    torch.ones(1).tanh().sqrt()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _chunks(training: TrainingView, rows: np.ndarray) -> Iterator[Spectra]:
    for start in range(0, len(rows), _CHUNK):
        yield Spectra.of_training(training, rows[start : start + _CHUNK])


def _examples(training: TrainingView, rows: np.ndarray, bin_width: float, bins: np.ndarray) -> _Examples:
    structures, first = np.unique(training.spectra.structure.to_numpy()[rows], return_index=True)
    parts = [(part.matrix(bin_width, bins), part.metadata()) for part in _chunks(training, rows)]
    return _Examples(
        peaks=sparse.vstack([peaks for peaks, _ in parts], format="csr"),
        metadata=np.concatenate([metadata for _, metadata in parts]),
        first=np.append(first, len(rows)),
        fingerprints=training.fingerprints[structures],
    )


def _fit(
    model: Any, learnt: _Examples, validation: _Examples, network: NetworkSettings, random: Generator
) -> None:
    """An epoch has one pair for each structure. The weights of the best epoch are kept."""
    partners = _partners(learnt.fingerprints, network.pairs_per_structure, random)
    judged = np.repeat(np.arange(len(validation.fingerprints)), 4)
    judged_rows = validation.draw(judged, random)
    optimiser = torch.optim.Adam(model.parameters(), network.learning_rate, fused=True)
    best_loss, best_epoch, best_weights = np.inf, 0, copy.deepcopy(model.state_dict())
    with progress("Training MS2DeepScore", network.epochs) as advance:
        for epoch in range(network.epochs):
            order = random.permutation(len(partners))
            for start in range(0, len(order), network.batch_size):
                anchors = order[start : start + network.batch_size]
                structures = np.append(anchors, partners[anchors, epoch % partners.shape[1]])
                optimiser.zero_grad()
                _loss(model, learnt, structures, learnt.draw(structures, random), random).backward()
                optimiser.step()
            with torch.no_grad():
                loss = float(_loss(model, validation, judged, judged_rows, None))
            if loss < best_loss:
                best_loss, best_epoch, best_weights = loss, epoch, copy.deepcopy(model.state_dict())
            elif epoch - best_epoch >= network.patience:
                break
            advance(1)
    model.load_state_dict(best_weights)


def _partners(fingerprints: np.ndarray, count: int, random: Generator) -> np.ndarray:
    """Draw each structure's partners evenly over the bands of similarity that it has any in."""
    partners = np.empty((len(fingerprints), count), np.int64)
    for i in range(len(fingerprints)):
        band = _band(tanimoto(fingerprints[i : i + 1], fingerprints)[0])
        chance = 1 / np.bincount(band)[band]
        partners[i] = random.choice(len(fingerprints), count, p=chance / chance.sum())
    return partners


def _band(similarity: np.ndarray) -> np.ndarray:
    return np.minimum((similarity * _BANDS).astype(int), _BANDS - 1)


def _loss(
    model: Any, examples: _Examples, structures: np.ndarray, rows: np.ndarray, random: Generator | None
) -> Any:
    """Return the squared error over all pairs of the batch. With ``random``, peaks are disturbed first."""
    peaks = examples.peaks[rows]
    if random is not None:
        kept = random.random(peaks.nnz) >= _PEAK_DROPOUT
        peaks.data *= kept * random.uniform(1 - _HEIGHT_JITTER, 1 + _HEIGHT_JITTER, peaks.nnz)
    fingerprints = examples.fingerprints[structures]
    similarity = tanimoto(fingerprints, fingerprints)
    band = _band(similarity)
    np.fill_diagonal(band, _BANDS)  # a spectrum with itself teaches nothing
    # Most pairs are unrelated, so each weighs less the fuller its band is.
    weight = np.where(band < _BANDS, np.bincount(band.ravel())[band] ** -_BALANCE, 0)

    def tensor(array: np.ndarray) -> Any:
        return torch.from_numpy(array.astype(np.float32, copy=False)).to(_device())

    inputs = tensor(peaks.toarray()), tensor(examples.metadata[rows])
    embeddings = torch.nn.functional.normalize(model(*inputs))
    errors = (embeddings @ embeddings.T - tensor(similarity)) ** 2
    return (errors * tensor(weight / weight.sum())).sum()


@dataclass(frozen=True)
class PretrainedEncoder:
    """The package bins the peaks, within the m/z range that the weights were trained on."""

    model: Any

    def embed(self, spectra: Spectra) -> np.ndarray:
        converted = [
            Spectrum(
                *spectra.peaks[i],
                {"precursor_mz": float(precursor), "ionmode": "positive" if positive else "negative"},
                metadata_harmonization=False,
            )
            for i, (precursor, positive) in enumerate(zip(spectra.precursor, spectra.positive, strict=True))
        ]
        return self.model.compute_embedding_array(converted, progress_bar=False)


class _OnnxModel(SiameseSpectralModelONNX):
    """An ONNX session cannot be pickled, so the files are, and it is opened again from them."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, validate_settings=False)
        self._path = path.resolve()

    def __reduce__(self) -> tuple[Any, ...]:
        beside = self._path.with_name(f"{self._path.name}.data")  # where torch's exporter puts the weights
        files = {path.name: path.read_bytes() for path in (self._path, beside) if path.is_file()}
        return _opened, (files, SiameseSpectralModelONNX)


def _opened(files: dict[str, bytes], _needed: type) -> _OnnxModel:
    """``_needed`` is in the pickle so that a registered model lists its package."""
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    for name, content in files.items():
        Path(folder.name, name).write_bytes(content)
    model = _OnnxModel(Path(folder.name, next(iter(files))))
    model.folder = folder  # removed with the model
    return model


def load_weights(path: Path, allow_legacy: bool) -> PretrainedEncoder:
    if path.suffix.lower() == ".onnx":
        try:
            return PretrainedEncoder(_OnnxModel(path))
        except Exception as error:  # onnxruntime's errors share no base class
            raise CasmiError(
                f"{path} is not an MS2DeepScore model in ONNX: {error} Check that the download is complete."
            ) from error
    try:
        return PretrainedEncoder(load_model(path, allow_legacy=allow_legacy))
    except RuntimeError as error:
        raise CasmiError(
            f"{path} is not an MS2DeepScore model in the safe format. If it is an older, pickled model and "
            "you trust its source, add scorer.allow_legacy=true: unpickling can run any code."
        ) from error
