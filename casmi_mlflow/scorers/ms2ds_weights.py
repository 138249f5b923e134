"""MS2DeepScore models that were trained elsewhere: the package's .pt files, and ONNX."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matchms import Spectrum
from ms2deepscore.models import SiameseSpectralModelONNX, load_model

from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.scorers.ms2ds_encoder import Spectra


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


def load_weights(path: Path, allow_legacy: bool) -> PretrainedEncoder:
    if path.suffix.lower() == ".onnx":
        try:
            return PretrainedEncoder(SiameseSpectralModelONNX(path, validate_settings=False))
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
