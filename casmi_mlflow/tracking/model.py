"""A fitted method as an MLflow model. MLflow calls `_load_pyfunc` here to load one."""

import json
import re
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
from mlflow.entities import LoggedModelOutput, Metric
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
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.processes import environment
from casmi_mlflow.scorers.framework.code_digests import imported_by_user
from casmi_mlflow.scorers.framework.contract import Borrowed
from casmi_mlflow.stats.confidence import CHANCE, CHANCE_IF_UNLISTED
from casmi_mlflow.tracking.descriptions import NOTE, model_description
from casmi_mlflow.tracking.provenance import PACKAGE
from casmi_mlflow.tracking.runs.loading import LoadedRun
from casmi_mlflow.tracking.runs.recorder import Recorder
from casmi_mlflow.tracking.store import UNITY_CATALOG, TrackingStore, not_logged, preferences, registry_of

_NAME = "casmi-mlflow"
#: A model carries this package. A wheel has its configs inside it, and a checkout beside it.
_CODE = [PACKAGE] if (PACKAGE / "conf").is_dir() else [PACKAGE, PACKAGE.parent / "conf"]
ALIAS, ARTIFACT = "champion", "model"
_INHERITED = re.compile(r"casmi\.(evaluation|split|simulated|verdict|outcome|ledger\.index|ledger\.hash)")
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
    if registry_of(store.uri).startswith(UNITY_CATALOG) and name.count(".") != 2:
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
def registering(recorder: Recorder, name: str, path: Path, source: LoadedRun | None) -> Iterator[int]:
    """Log a saved model and yield its new version. A failure, here or in the block, leaves neither.

    ``source`` is the evaluation of this very method, if there is one.
    """
    store, client, run_id = recorder.store, recorder.store.client, recorder.run_id
    tags, description = _about(store, source)
    # MLflow's registry and its artifact stores look for the tracking store in the environment.
    with environment({"MLFLOW_TRACKING_URI": store.uri}), ExitStack() as undo:
        try:
            # Never through the outbox: a version must not be READY before its files are there.
            logged = client.create_logged_model(recorder.experiment_id, ARTIFACT, run_id, tags)
            undo.callback(_if_possible, _delete, store, logged)
            client.log_model_artifacts(model_id := logged.model_id, str(path))
            client.finalize_logged_model(model_id, "READY")
            client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
            if source:
                client.log_batch(source.run_id, list(_scores(client, source, model_id)))
            _create_unless_there(client, name)
            version = client.create_model_version(
                name, f"models:/{model_id}", run_id, tags, description=description, model_id=model_id
            ).version
            undo.callback(_if_possible, client.delete_model_version, name, version)
            versions = json.dumps([{"name": name, "version": version}])
            client.set_logged_model_tags(model_id, {"mlflow.modelVersions": versions, NOTE: description})
        except Exception as error:
            raise not_logged(store, f"the model {name}", error) from error
        yield int(version)
        undo.pop_all()


def _about(store: TrackingStore, source: LoadedRun | None) -> tuple[dict[str, str], str]:
    """Return a model's tags and description, from its evaluation and the comparison that judged that."""
    if not source:
        return {}, "No evaluation is linked to this model. To link one, give from_run and change nothing."
    run = store.client.get_run(source.run_id)
    comparison = "casmi.comparison" in run.data.tags and store.get(run.data.tags["casmi.comparison"])
    tags = (comparison.data.tags if comparison else {}) | run.data.tags | {"casmi.evaluation": source.run_id}
    return {name: tags[name] for name in tags if _INHERITED.fullmatch(name)}, model_description(run, tags)


def _scores(client: Any, source: LoadedRun, model_id: str) -> Iterator[Any]:
    """Yield a run's main scores as they were logged, so that linking them adds nothing to that run."""
    split = source.evaluation.info.split
    for stratum in source.evaluation.molecules.stratum.unique():
        for name in ("mrr", "mrr_low", "mrr_high", "hit_1"):
            for point in client.get_metric_history(source.run_id, f"{stratum}/{name}")[-1:]:
                yield Metric(point.key, point.value, point.timestamp, point.step, model_id, stratum, split)


def _create_unless_there(client: Any, name: str) -> None:
    try:
        client.create_registered_model(name, description="A spectrum-to-structure method, from casmi-mlflow.")
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _delete(store: TrackingStore, logged: Any) -> None:
    store.client.delete_logged_model(logged.model_id)
    with preferences():
        get_artifact_repository(logged.artifact_location).delete_artifacts()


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
