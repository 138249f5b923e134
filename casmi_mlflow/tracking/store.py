"""Opening the tracking store: the embedded SQLite file, or whatever MLFLOW_TRACKING_URI names."""

import logging
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from packaging.version import Version
from sqlalchemy import make_url

from casmi_mlflow.runtime.environment import environment
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import RUNS, locked
from casmi_mlflow.tracking.embedded import SQLITE, prepare

EXPERIMENT = "casmi"
UI_PORT = 5000
_PREFERENCES = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # the default waits minutes for a typo
}
_SQLITE_BY_DEFAULT = Version("3.7")  # earlier MLflows keep runs in ./mlruns


@dataclass(frozen=True)
class TrackingStore:
    client: Any
    uri: str
    experiment_id: str

    @property
    def remote(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    def link(self, experiment_id: str, run_id: str = "", port: int = UI_PORT) -> str:
        base = without_password(self.uri).rstrip("/") if self.remote else f"http://127.0.0.1:{port}"
        path = f"experiments/{experiment_id}/runs/{run_id}".rstrip("/")
        return f"{base}/#/{path}?workflowType=machine_learning"

    def serve(self, port: int) -> None:
        """Run MLflow's UI on this store until it is interrupted."""
        options = ["--backend-store-uri", self.uri, "--port", str(port), "--workers", "1"]
        if subprocess.call([sys.executable, "-m", "mlflow", "ui", *options]):
            raise CasmiError(f"MLflow's UI stopped. If port {port} is taken, give another with --port.")

    def search(
        self, where: str, deleted_too: bool = False, page: int = 200, order: str = "start_time DESC"
    ) -> Iterator[Any]:
        """Runs of every experiment, newest first. ``where`` never holds a user's text."""
        view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
        experiments = [
            each.experiment_id for each in _all_pages(partial(self.client.search_experiments, view))
        ]
        return _all_pages(partial(self.client.search_runs, experiments, where, view, page, [order]))

    def get(self, run_id: str) -> Any:
        """The run, or None if it is unknown or deleted."""
        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None


def without_password(text: str) -> str:
    """
    >>> without_password("postgresql://ann:secret@db/studies")
    'postgresql://ann@db/studies'
    """
    return re.sub(r"(://[^:/@]*):.*@", r"\1@", text)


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
        self._client = mlflow.MlflowClient(uri)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._client, name)

        def call(*arguments: Any, **options: Any) -> Any:
            with environment({key: os.environ.get(key, value) for key, value in _PREFERENCES.items()}):
                return method(*arguments, **options)

        return call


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
        # Locked, since processes that create the store or the experiment at once would crash.
        with locked(RUNS / "store"), _quiet_migrations():
            if uri.startswith(SQLITE):
                prepare(Path(make_url(uri).database or ""))
            store = TrackingStore(_Client(uri), uri, "")
            return TrackingStore(store.client, uri, _experiment(store))
    except MlflowException as error:
        raise CasmiError(
            f"Cannot use the MLflow store at {without_password(uri)}: {without_password(error.message)} "
            "Check MLFLOW_TRACKING_URI, or unset it to use mlflow.db."
        ) from error


def _tracking_uri() -> str:
    uri = mlflow.get_tracking_uri()
    if not mlflow.is_tracking_uri_set() and Version(mlflow.__version__) < _SQLITE_BY_DEFAULT:
        return SQLITE + Path("mlflow.db").resolve().as_posix()
    return uri


def _experiment(store: TrackingStore) -> str:
    if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return chosen
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    if (experiment := store.client.get_experiment_by_name(name)) is None:
        location = None if store.remote else (RUNS / "artifacts").resolve().as_uri()
        tags = {"mlflow.experimentKind": "custom_model_development"}  # the UI then opens on the runs
        return store.client.create_experiment(name, location, tags)
    if experiment.lifecycle_stage != "active":
        raise CasmiError(
            f"The MLflow experiment {name} is deleted. Restore it with `mlflow experiments restore -x "
            f"{experiment.experiment_id}`, or set MLFLOW_EXPERIMENT_NAME."
        )
    return experiment.experiment_id
