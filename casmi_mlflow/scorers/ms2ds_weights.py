"""MS2DeepScore models that were trained elsewhere: the package's .pt files, and ONNX."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.processes import importing_matchms
from casmi_mlflow.scorers.ms2ds_encoder import Spectra

with importing_matchms():
    from matchms import Spectrum
    from ms2deepscore.models import SiameseSpectralModelONNX, load_model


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
