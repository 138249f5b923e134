"""A fitted method as an MLflow model. MLflow calls `_load_pyfunc` here to load one."""

import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType, Array
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from casmi_mlflow.data.queries import unknowns_from
from casmi_mlflow.evaluation.prediction.predictor import Predictor, submission_rows
from casmi_mlflow.evaluation.prediction.saving import load_predictor, save_predictor
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.processes import environment
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.scorers.framework.code_digests import imported_by_user
from casmi_mlflow.scorers.framework.contract import Borrowed
from casmi_mlflow.stats.confidence import CHANCE, CHANCE_IF_UNLISTED
from casmi_mlflow.tracking.provenance import PACKAGE
from casmi_mlflow.tracking.runs.recorder import Recorder
from casmi_mlflow.tracking.store import UNITY_CATALOG, TrackingStore, not_logged, preferences

_NAME = "casmi-mlflow"
#: A model carries this package. A wheel has its configs inside it, and a checkout beside it.
_CODE = [PACKAGE] if (PACKAGE / "conf").is_dir() else [PACKAGE, PACKAGE.parent / "conf"]
ALIAS, ARTIFACT = "champion", "model"
# MLflow would refuse 20 for a double and 7 for a string, which is how JSON often has them.
_NUMBERS = Array(AnyType())
_INPUTS = [
    *(ColSpec(AnyType(), name) for name in ("molecule_id", "precursor_mz")),
    *(ColSpec(_NUMBERS, name) for name in ("ms2_mzs", "ms2_normalized_intensities")),
    *(ColSpec("string", name, required=False) for name in ("adduct", "ionization_mode", "instrument_type")),
    ColSpec(AnyType(), "collision_energy_ev", required=False),
]
_OUTPUTS = [
    *(ColSpec("string", name) for name in ("molecule_id", "smiles", "adduct")),
    ColSpec("double", "margin", required=False),
    ColSpec("string", "problem"),
    *(ColSpec("double", name, required=False) for name in (CHANCE, CHANCE_IF_UNLISTED)),
]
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
        """This is what MLflow's `unwrap_python_model` returns."""
        return self

    @property
    def scorer(self) -> Any:
        """Return the fitted scorer."""
        scorer = getattr(self._predictor.answerer, "scorer", self._predictor.answerer)
        return scorer.target if isinstance(scorer, Borrowed) else scorer

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        return _answered(self._predictor, model_input)


def _load_pyfunc(data_path: str) -> Model:
    # MLflow has put the model's copy of this package first. Workers must import the one that runs here.
    copy = Path(data_path).resolve().parents[1] / "code"
    if copy != PACKAGE.resolve().parent:
        sys.path[:] = [place for place in sys.path if Path(place).resolve() != copy]
    return Model(Path(data_path))


def require_name(store: TrackingStore, name: str) -> None:
    if store.registry_uri.startswith(UNITY_CATALOG) and name.count(".") != 2:
        raise CasmiError(
            f"Databricks' registry does not take the name {name!r}. Give "
            "predict.model_name=CATALOG.SCHEMA.NAME."
        )


def save_model(predictor: Predictor, modules: Collection[str], probe: pd.DataFrame, path: Path) -> None:
    """The saved copy must answer ``probe`` as the fitted scorer does."""
    with scratch_folder() as folder:
        (data := folder / "fitted").mkdir()
        expected = _answered(predictor, probe)
        imported = save_predictor(predictor, modules, data)
        if not Model(data).predict(probe).smiles.equals(expected.smiles):
            raise CasmiError(
                "The saved model does not answer as the fitted scorer does, so it was not logged."
            )
        mlflow.pyfunc.save_model(
            str(path),
            loader_module=__name__,
            data_path=str(data),
            code_paths=list(map(str, _CODE)),
            signature=ModelSignature(Schema(_INPUTS), Schema(_OUTPUTS)),
            input_example=pd.DataFrame(_EXAMPLE),
            pip_requirements=requirements(imported | imported_by_user(modules)),
        )


@contextmanager
def registering(recorder: Recorder, name: str, path: Path) -> Iterator[int]:
    """Upload a saved model and yield its new version. A failure, here or in the block, leaves neither."""
    store, client, source = recorder.store, recorder.store.client, f"runs:/{recorder.run_id}/{ARTIFACT}"
    with ExitStack() as undo:
        try:
            # Never through the outbox: a version must not be READY before its files are there.
            undo.callback(_if_possible, _delete_files, recorder)
            client.log_artifacts(recorder.run_id, str(path), ARTIFACT)
            _create_unless_there(client, name)
            version = client.create_model_version(name, source, recorder.run_id).version
        except Exception as error:
            raise not_logged(store, f"the model {name}", error) from error
        undo.callback(_if_possible, client.delete_model_version, name, version)
        yield int(version)
        undo.pop_all()


def _create_unless_there(client: Any, name: str) -> None:
    try:
        client.create_registered_model(
            name, description="A spectrum-to-structure method, fitted by casmi-mlflow."
        )
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _delete_files(recorder: Recorder) -> None:
    with environment({"MLFLOW_TRACKING_URI": recorder.store.uri}), preferences():
        get_artifact_repository(recorder.run.info.artifact_uri).delete_artifacts(ARTIFACT)


def _if_possible(undo: Callable[..., object], *arguments: Any) -> None:
    with suppress(Exception):  # a store that is down must not hide the cause
        undo(*arguments)


def _answered(predictor: Predictor, spectra: pd.DataFrame) -> pd.DataFrame:
    answers = pd.concat(predictor.answers(unknowns_from(spectra).with_polarity(predictor.settings.polarity)))
    rows = submission_rows(answers).join(predictor.first_guesses(answers)[[CHANCE, CHANCE_IF_UNLISTED]])
    numbers = rows[["margin", CHANCE, CHANCE_IF_UNLISTED]].astype(float)
    # JSON has neither NaN nor infinity. This type's missing values are served as null.
    return rows.assign(**numbers.where(np.isfinite(numbers)).astype("Float64"))


def requirements(modules: Iterable[str]) -> list[str]:
    """Pin our dependencies and the packages of these modules, at the installed versions."""
    providers = metadata.packages_distributions()
    names = {name for module in modules for name in providers.get(module.partition(".")[0], [])}
    extra = "ms2ds" if "ms2deepscore" in names else ""
    ours = map(Requirement, metadata.requires(_NAME) or [])
    names |= {one.name for one in ours if not one.marker or one.marker.evaluate({"extra": extra})}
    # A build such as torch's +cpu is in no default index.
    pinned = sorted(set(map(canonicalize_name, names)) - {_NAME})
    return [f"{name}=={Version(metadata.version(name)).public}" for name in pinned]
