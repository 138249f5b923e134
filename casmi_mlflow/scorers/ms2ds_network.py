"""All that touches the ms2deepscore package."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matchms import Spectrum
from ms2deepscore import SettingsMS2Deepscore
from ms2deepscore.fingerprint_utils import derive_fingerprint_from_smiles_or_inchi
from ms2deepscore.models import load_model
from ms2deepscore.models.SiameseSpectralModel import SiameseSpectralModel, train
from ms2deepscore.train_new_model import SpectrumPairGenerator, TrainingBatchGenerator
from ms2deepscore.validation_loss_calculation.ValidationLossCalculator import ValidationLossCalculator

from casmi_mlflow.chem.fingerprints import BITS
from casmi_mlflow.chem.tanimoto import tanimoto
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import progress, say
from casmi_mlflow.scorers.ms2ds import NetworkSettings
from casmi_mlflow.scorers.training import TrainingView

_BANDS = 10
_MAX_VALIDATION = 300
_METADATA = [
    ("StandardScaler", {"metadata_field": "precursor_mz", "mean": 0.0, "standard_deviation": 1000.0}),
    (
        "CategoricalToBinary",
        {
            "metadata_field": "ionmode",
            "entries_becoming_one": "positive",
            "entries_becoming_zero": "negative",
        },
    ),
]


def as_matchms(mz: np.ndarray, intensity: np.ndarray, precursor: float, positive: bool, **labels: str) -> Any:
    metadata = {"precursor_mz": float(precursor), "ionmode": "positive" if positive else "negative", **labels}
    return Spectrum(mz, intensity, metadata, metadata_harmonization=False)


def training_spectra(training: TrainingView, rows: np.ndarray) -> list[Any]:
    spectra, peaks = training.spectra.iloc[rows], training.peaks(rows)
    structures = training.structures.iloc[spectra.structure]
    fields = zip(spectra.precursor_mz, spectra.positive, structures.key, structures.smiles, strict=True)
    return [
        as_matchms(*peaks[i], precursor, positive, inchikey=key, smiles=smiles)
        for i, (precursor, positive, key, smiles) in enumerate(fields)
    ]


def embed(model: Any, spectra: list[Any]) -> np.ndarray:
    return model.compute_embedding_array(spectra, progress_bar=False)


def load(path: Path, allow_legacy: bool) -> Any:
    try:
        return load_model(path, allow_legacy=allow_legacy)
    except RuntimeError as error:
        raise CasmiError(
            f"{path} is not an MS2DeepScore model in the safe format. If it is an older, pickled model and "
            "you trust its source, add scorer.allow_legacy=true: unpickling can run any code."
        ) from error


def train_on(training: TrainingView, rows: np.ndarray, network: NetworkSettings) -> Any:
    """Train on these rows, stopping early on structures that are set aside from the same rows."""
    random = np.random.default_rng(training.seed)
    owner = training.spectra.structure.to_numpy()[rows]
    structures = random.permutation(np.unique(owner))[: network.max_structures]
    aside = min(max(round(len(structures) * network.validation_share), 2), _MAX_VALIDATION)
    held, learnt = structures[:aside], np.sort(structures[aside:])
    if len(learnt) < network.batch_size:
        raise CasmiError(
            f"ms2ds needs {network.batch_size + aside} training structures, and {training.stratum} has "
            f"{len(structures)}. Use a larger library or lower scorer.network.batch_size."
        )
    say(f"Training MS2DeepScore on {len(learnt):,} structures of {training.stratum} (once; it is cached)")
    settings = SettingsMS2Deepscore(
        base_dims=(network.hidden,),
        embedding_dim=network.dimensions,
        mz_bin_width=network.bin_width,
        ionisation_mode="both",
        additional_metadata=_METADATA,
        batch_size=network.batch_size,
        average_inchikey_sampling_count=network.pairs_per_structure,
        fingerprint_nbits=BITS,
        random_seed=training.seed % 2**32,
    )
    pairs = _pairs(training, learnt, network.pairs_per_structure, random)
    spectra = training_spectra(training, rows[np.isin(owner, learnt)])
    batches = TrainingBatchGenerator(SpectrumPairGenerator(pairs, spectra, True, training.seed), settings)
    torch.manual_seed(training.seed)
    model = SiameseSpectralModel(settings)
    bar = progress("Training MS2DeepScore", network.epochs * len(batches))
    with bar as advance, tempfile.TemporaryDirectory() as folder, _quiet():
        best = str(Path(folder, "model.pt"))
        validation = ValidationLossCalculator(
            training_spectra(training, rows[np.isin(owner, held)]), settings
        )
        train(
            model, _Counted(batches, advance), network.epochs, network.learning_rate, validation,
            patience=network.patience, checkpoint_filename=best, progress_bar=False, log_dir=folder,
        )  # fmt: skip
        return load_model(best)


def _pairs(
    training: TrainingView, structures: np.ndarray, per_structure: int, random: np.random.Generator
) -> list[tuple[str, str, float]]:
    """Partners spread evenly over the bands of Tanimoto similarity that each structure has any in.

    The package's own selection stops when a band is short of pairs, and the purge empties the high ones.
    """
    chosen = training.structures.iloc[structures]
    bits = derive_fingerprint_from_smiles_or_inchi(chosen.smiles.tolist(), nbits=BITS, policy_invalid="keep")
    keys, fingerprints = chosen.key.to_numpy(), np.packbits(np.asarray(bits) > 0, axis=1).view(np.uint64)
    pairs = []
    for i, key in enumerate(keys):
        similarity = tanimoto(fingerprints[i : i + 1], fingerprints)[0]
        band = np.minimum((similarity * _BANDS).astype(int), _BANDS - 1)
        chance = 1 / np.bincount(band)[band]
        partners = random.choice(len(keys), -(-per_structure // 2), p=chance / chance.sum())
        pairs += [(key, keys[j], float(similarity[j])) for j in partners]
    return pairs


class _Counted:
    def __init__(self, batches: Any, advance: Any) -> None:
        self.batches, self.advance = batches, advance

    def __iter__(self) -> Iterator[Any]:
        for batch in self.batches:
            yield batch
            self.advance(1)


@contextmanager
def _quiet() -> Iterator[None]:
    """The package prints several lines and bars in each epoch, with no switch for them."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield
