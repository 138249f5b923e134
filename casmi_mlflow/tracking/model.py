"""A fitted method as an MLflow model. MLflow calls `_load_pyfunc` here to load one."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array

from casmi_mlflow.data.queries import unknowns_from
from casmi_mlflow.evaluation.predicting import Predictor, submission_rows
from casmi_mlflow.evaluation.saving import load_predictor, save_predictor
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.scorers.framework.contract import Borrowed
from casmi_mlflow.stats.confidence import CHANCE, CHANCE_IF_UNLISTED
from casmi_mlflow.tracking.reproduction import provenance
from casmi_mlflow.tracking.runs.recorder import Recorder

NAME, ALIAS, ARTIFACT = "casmi", "champion", "model"
_NUMBERS = Array(DataType.double)
_SIGNATURE = ModelSignature(
    inputs=Schema(
        [
            ColSpec("string", "molecule_id"),
            ColSpec("double", "precursor_mz"),
            ColSpec(_NUMBERS, "ms2_mzs"),
            ColSpec(_NUMBERS, "ms2_normalized_intensities"),
            *(
                ColSpec("string", name, required=False)
                for name in ("adduct", "ionization_mode", "instrument_type")
            ),
            ColSpec(_NUMBERS, "collision_energy_ev", required=False),
        ]
    ),
    outputs=Schema(
        [
            *(ColSpec("string", name) for name in ("molecule_id", "smiles", "adduct")),
            ColSpec("double", "margin", required=False),
            ColSpec("string", "problem"),
            *(ColSpec("double", name, required=False) for name in (CHANCE, CHANCE_IF_UNLISTED)),
        ]
    ),
)
#: Caffeine, made up from its well-known fragments.
_EXAMPLE = {
    "molecule_id": ["example"],
    "precursor_mz": [195.0877],
    "ms2_mzs": [[83.0604, 110.0713, 138.0662, 195.0877]],
    "ms2_normalized_intensities": [[0.05, 0.2, 1.0, 0.6]],
    "adduct": ["[M+H]+"],
    "ionization_mode": ["positive"],
    "instrument_type": ["timsTOF"],
    "collision_energy_ev": [[30.0]],
}


class Model:
    """Takes a row for each spectrum, as in test.parquet, and gives a row for each molecule."""

    def __init__(self, folder: Path) -> None:
        self._cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._predictor = load_predictor(folder, Resources(Path(self._cache.name)))

    @property
    def python_model(self) -> "Model":
        """What MLflow's `unwrap_python_model` returns."""
        return self

    @property
    def scorer(self) -> Any:
        """The fitted scorer."""
        scorer = getattr(self._predictor.answerer, "scorer", self._predictor.answerer)
        return scorer.target if isinstance(scorer, Borrowed) else scorer

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        return _answered(self._predictor, model_input)


def _load_pyfunc(data_path: str) -> Model:
    return Model(Path(data_path))


def log_model(recorder: Recorder, predictor: Predictor, modules: Iterable[str], probe: pd.DataFrame) -> int:
    """Log and register it, and return its version. The saved copy must answer ``probe`` as it does itself."""
    with scratch_folder() as folder:
        (data := folder / "fitted").mkdir()
        expected = _answered(predictor, probe)
        save_predictor(predictor, modules, data)
        if not Model(data).predict(probe).smiles.equals(expected.smiles):
            raise CasmiError(
                "The saved model does not answer as the fitted scorer does, so it was not logged."
            )
        # This package itself is in no index, so whoever loads the model installs it as usual.
        pins = [
            f"{name}=={version}"
            for name, version in provenance.versions().items()
            if name not in ("casmi-mlflow", "python")
        ]
        mlflow.pyfunc.save_model(
            str(folder / "run" / ARTIFACT),
            loader_module=__name__,
            data_path=str(data),
            signature=_SIGNATURE,
            input_example=pd.DataFrame(_EXAMPLE),
            pip_requirements=pins,
        )
        recorder.artifacts(folder / "run")
    client = recorder.store.client
    try:
        client.create_registered_model(
            NAME, description="A spectrum-to-structure method, fitted by casmi-mlflow."
        )
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return int(
        client.create_model_version(NAME, f"runs:/{recorder.run_id}/{ARTIFACT}", recorder.run_id).version
    )


def _answered(predictor: Predictor, spectra: pd.DataFrame) -> pd.DataFrame:
    answers = pd.concat(predictor.answers(unknowns_from(spectra).with_polarity(predictor.settings.polarity)))
    rows = submission_rows(answers).join(predictor.first_guesses(answers)[[CHANCE, CHANCE_IF_UNLISTED]])
    return rows.assign(margin=rows.margin.where(rows.margin.abs() < float("inf")))  # JSON has no infinity
