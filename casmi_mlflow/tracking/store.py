"""Opening the tracking store: the embedded SQLite file, or whatever MLFLOW_TRACKING_URI names."""

import heapq
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from packaging.version import Version
from requests import RequestException
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from casmi_mlflow.runtime.files import RUNS, locked, read_json, write_json
from casmi_mlflow.runtime.masking import without_password
from casmi_mlflow.runtime.messages import CasmiError, machine_fault, missing_driver, warn
from casmi_mlflow.runtime.processes import call_guarded, environment, uninterrupted
from casmi_mlflow.tracking import database_artifacts
from casmi_mlflow.tracking.database_artifacts import is_database_server
from casmi_mlflow.tracking.descriptions import ui_address
from casmi_mlflow.tracking.embedded import MLRUNS, SQLITE, artifact_folder, prepare, sqlite_file

EXPERIMENT = "casmi"
UNITY_CATALOG = "databricks-uc"
_USUAL_PORT = 5000
_LAST_PORT = RUNS / "ui_port.json"
_EXPERIMENTS_AT_ONCE = 100  # Databricks searches no more
_PREFERENCES = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # the default waits minutes for a typo
    "MLFLOW_ALLOW_FILE_STORE": "true",
}
#: MLflow would start half a dozen processes for jobs that the UI does not need here.
_JOBS = "MLFLOW_SERVER_ENABLE_JOB_EXECUTION"
_SQLITE_BY_DEFAULT = Version("3.7")  # earlier MLflows keep runs in ./mlruns
#: MLflow calls a status that it has no name for an internal error, and keeps the number only in its message.
_CLIENT_ERROR = re.compile(r"\b(4\d\d) Client Error|with error code (4\d\d)\b")
_TRY_AGAIN = ("408", "429")
_LONGEST_CAUSE = 300  # a proxy may answer with a whole page


class StoreUnreachable(CasmiError):
    """The tracking store cannot be opened."""


@dataclass(frozen=True)
class TrackingStore:
    client: Any
    uri: str
    experiment_id: str

    @property
    def remote(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def file(self) -> Path | None:
        """Return the SQLite file, if that is what the store is."""
        return sqlite_file(self.uri)

    @cached_property
    def ui_port(self) -> int:
        """This is the port that `casmi ui` was last served on, in this folder."""
        try:
            return int(read_json(_LAST_PORT))
        except (OSError, ValueError, TypeError):
            return _USUAL_PORT

    def link(self, experiment_id: str, run_id: str = "", port: int | None = None, view: str = "") -> str:
        here = f"http://127.0.0.1:{port or self.ui_port}"
        base = without_password(self.uri).rstrip("/") if self.remote else here
        return f"{base}/{ui_address(experiment_id, run_id, view)}"

    def serve(self, port: int) -> None:
        """Run MLflow's UI on this store until it is interrupted."""
        # In the environment, since anyone on the machine can read a password on a command line.
        variables = {"MLFLOW_BACKEND_STORE_URI": self.uri, _JOBS: os.environ.get(_JOBS, "false")}
        before = self.ui_port
        write_json(_LAST_PORT, port)
        with preferences(), environment(variables):
            if call_guarded([sys.executable, "-m", "mlflow", "ui", "--port", str(port), "--workers", "1"]):
                write_json(_LAST_PORT, before)
                raise CasmiError(f"MLflow's UI stopped. If port {port} is taken, give another with --port.")

    def search(
        self, where: str, deleted_too: bool = False, page: int = 200, by_tag: str = ""
    ) -> Iterator[Any]:
        """Return runs of every experiment, newest first by their start or by the time in a tag.

        ``where`` never holds a user's text.
        """
        view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
        ids = [each.experiment_id for each in _all_pages(partial(self.client.search_experiments, view))]
        groups = (ids[i : i + _EXPERIMENTS_AT_ONCE] for i in range(0, len(ids), _EXPERIMENTS_AT_ONCE))
        order = [f"tags.`{by_tag}` DESC" if by_tag else "start_time DESC"]
        return heapq.merge(
            *(_all_pages(partial(self.client.search_runs, own, where, view, page, order)) for own in groups),
            key=lambda run: -int(run.data.tags.get(by_tag, 0) if by_tag else run.info.start_time or 0),
        )

    def get(self, run_id: str) -> Any:
        """Return the run, or None if it is unknown or deleted."""
        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None


def _all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    token = None
    while True:
        page = search(page_token=token)
        yield from page
        if not (token := page.token):
            return


class _Client:
    """MLflow's client. Our preferences hold during each of its calls, and not for the rest of the process."""

    def __init__(self, uri: str) -> None:
        self._client = mlflow.MlflowClient(uri, registry_uri=registry_of(uri))
        self._shield = uninterrupted if uri.startswith(SQLITE) else nullcontext

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._client, name)

        def call(*arguments: Any, **options: Any) -> Any:
            with preferences(), self._shield():
                return method(*arguments, **options)

        return call


def preferences() -> AbstractContextManager[None]:
    return environment({key: os.environ.get(key, value) for key, value in _PREFERENCES.items()})


@contextmanager
def _quiet_migrations() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, ("alembic", "mlflow.store"))}
    for logger in levels:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def open_store() -> TrackingStore:
    uri = _tracking_uri()
    try:
        if is_database_server(uri):
            _try_connecting(uri)
        # Locked, since processes that create the store or the experiment at once would crash.
        with locked(RUNS / "store"), _quiet_migrations():
            if file := sqlite_file(uri):
                prepare(file)
            store = TrackingStore(_Client(uri), uri, "")
            return TrackingStore(store.client, uri, _experiment(store))
    except (MlflowException, SQLAlchemyError) as error:
        cause = str(getattr(error, "orig", error)).strip().splitlines()[0].rstrip(".")
        raise StoreUnreachable(
            machine_fault(error)
            or f"Cannot use the MLflow store at {uri}: {cause}. Check MLFLOW_TRACKING_URI, or unset it to "
            "use mlflow.db."
        ) from error


def store_exists() -> bool:
    """Say whether there is a store, since opening one would otherwise create an empty one."""
    file = sqlite_file(_tracking_uri())
    return file is None or file.is_file()


def _try_connecting(uri: str) -> None:
    """MLflow would retry for minutes, and not say that a driver is missing."""
    try:
        create_engine(uri, poolclass=NullPool).connect().close()
    except ImportError as error:
        raise missing_driver(uri, error) from error


def _tracking_uri() -> str:
    """Left to itself, MLflow takes any ./mlruns. We do so only if an earlier release put runs there."""
    is_ours = Version(mlflow.__version__) >= _SQLITE_BY_DEFAULT and any(MLRUNS.glob("*/*/tags/casmi.kind"))
    if mlflow.is_tracking_uri_set() or (is_ours and not Path("mlflow.db").exists()):
        return mlflow.get_tracking_uri()
    return SQLITE + Path("mlflow.db").resolve().as_posix()


def registry_of(uri: str) -> str:
    """Of Databricks' two registries, only Unity Catalog has aliases."""
    return os.environ.get("MLFLOW_REGISTRY_URI") or re.sub("^databricks(?=$|:)", UNITY_CATALOG, uri)


def _experiment(store: TrackingStore) -> str:
    if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return chosen
    is_databricks = store.uri.startswith("databricks")
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    if is_databricks and not name.startswith("/"):
        name = f"/Shared/{name}"
    if (experiment := store.client.get_experiment_by_name(name)) is None:
        tags = {"mlflow.experimentKind": "custom_model_development"}  # the UI then opens on the runs
        return store.client.create_experiment(name, _artifact_location(store), tags)
    if experiment.lifecycle_stage != "active":
        raise CasmiError(
            f"The MLflow experiment {name} is deleted. Restore it with `mlflow experiments restore -x "
            f"{experiment.experiment_id}`, or set MLFLOW_EXPERIMENT_NAME."
        )
    if is_database_server(store.uri) and experiment.artifact_location.startswith(("file:", "/")):
        warn(
            f"The experiment {name} keeps its artifacts at {experiment.artifact_location}. If teammates "
            "cannot read that, set MLFLOW_EXPERIMENT_NAME to a new name: it will keep them in the database."
        )
    return experiment.experiment_id


def _artifact_location(store: TrackingStore) -> str | None:
    """Put artifacts where all who can open the store can read them. None leaves it to the store."""
    if store.file:
        return artifact_folder(store.file).as_uri()
    return database_artifacts.ROOT if is_database_server(store.uri) else None


def is_outage(store: TrackingStore, error: BaseException) -> bool:
    if store.file or machine_fault(error):
        return False
    if status := _CLIENT_ERROR.search(str(error)):
        return (status[1] or status[2]) in _TRY_AGAIN
    if isinstance(error, MlflowException):
        return error.error_code in ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "DEADLINE_EXCEEDED")
    return isinstance(error, ConnectionError | OperationalError | RequestException)


def not_logged(store: TrackingStore, what: str, error: BaseException) -> CasmiError:
    if fault := machine_fault(error):
        return CasmiError(fault)
    if isinstance(error, ImportError):
        return CasmiError(
            f"MLflow needs the package {error.name} to store {what} at this experiment's artifact location. "
            "Install it with pip."
        )
    cause = " ".join(str(getattr(error, "orig", error)).split())[:_LONGEST_CAUSE].rstrip(".")
    if is_outage(store, error):
        return CasmiError(f"The MLflow store at {store.uri} did not answer when sent {what}: {cause}.")
    return CasmiError(
        f"The MLflow store at {store.uri} refused {what}: {cause}. Check your permissions, and its limits on "
        "size."
    )
