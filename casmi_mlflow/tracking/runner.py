"""Makes a bare `mlflow run` of this project use the active environment and the caller's folder.

This is the one use of MLflow's internals. Where they are not as expected nothing is replaced, and
`mlflow run . --env-manager local` still works.
"""

import inspect
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from casmi_mlflow.runtime.masking import masked_tree
from casmi_mlflow.runtime.processes import environment

PACKED = "override_"
UNNAMED = "casmi"
#: MLflow starts a command in the project's folder. This variable tells it where `mlflow run` was typed.
CALLERS_FOLDER = "CASMI_CALLERS_FOLDER"
#: The id of the run that `mlflow run` of this project made for the command.
OWN_RUN = "CASMI_RUN_ID"
#: Settings that hold a password, by their masked form.
SECRETS = "CASMI_SECRETS"
_LOADER = "mlflow.projects.backend.loader"
_RUN_ARGUMENTS = [
    "self", "project_uri", "entry_point", "params", "version", "backend_config", "tracking_uri",
    "experiment_id",
]  # fmt: skip
_DEFAULT_EXPERIMENT = "0"
_LEGAL_PARAM = re.compile(r"[\w./ -]+")


def is_our_project(uri: str) -> bool:
    try:
        return b"name: casmi-mlflow" in Path(uri, "MLproject").read_bytes().splitlines()
    except OSError:
        return False


def enter_callers_folder() -> None:
    """Go to where `mlflow run` was typed, and take over its run, unless another project made that."""
    if "MLFLOW_RUN_ID" in os.environ and is_our_project("."):
        os.environ[OWN_RUN] = os.environ.pop("MLFLOW_RUN_ID")
    if folder := os.environ.pop(CALLERS_FOLDER, None):
        os.chdir(folder)


def install() -> None:
    """Swap MLflow's local backend once its table exists: plugins load while MLflow is half imported."""
    if hasattr(sys.modules.get(_LOADER), "MLFLOW_BACKENDS"):
        _swap(sys.modules[_LOADER])
    else:
        sys.meta_path.insert(0, _AfterImport())


class _AfterImport:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name != _LOADER:
            return None
        sys.meta_path.remove(self)
        spec: Any = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_swap(module: ModuleType) -> None:
            execute(module)
            _swap(module)

        spec.loader.exec_module = execute_and_swap
        return spec


def _swap(loader: ModuleType) -> None:
    with suppress(AttributeError, KeyError, TypeError):
        local = loader.MLFLOW_BACKENDS["local"]
        if list(inspect.signature(local.run).parameters) == _RUN_ARGUMENTS:
            loader.MLFLOW_BACKENDS["local"] = _in_active_environment(local)


def _in_active_environment(local: Any) -> type:
    class ActiveEnvironment(local):
        def run(self, *arguments: Any, **named: Any) -> Any:
            if named or not _leads_to_our_project(arguments[0], version=arguments[3]):
                return super().run(*arguments, **named)
            uri, entry_point, params, version, config, tracking_uri, experiment_id = arguments
            import mlflow

            from casmi_mlflow.tracking.store import open_store

            store = open_store()
            if store.uri != tracking_uri:  # an early MLflow 3, which would use ./mlruns
                mlflow.set_tracking_uri(store.uri)
            if experiment_id == _DEFAULT_EXPERIMENT:
                experiment_id = store.experiment_id
            # MLflow prints and logs every parameter, so one with a password travels in the environment.
            shown = {name: masked_tree(value, name) for name, value in (params or {}).items()}
            secrets = {f"{k}={shown[k]}": f"{k}={params[k]}" for k in shown if shown[k] != params[k]}
            variables = {CALLERS_FOLDER: os.getcwd(), SECRETS: json.dumps(secrets)}
            if config.get("ENV_MANAGER") is None:
                config = {**config, "ENV_MANAGER": "local"}
                variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
            with environment(variables):
                packed = _packed(shown)
                started = super().run(uri, entry_point, packed, version, config, store.uri, experiment_id)
            store.client.update_run(started.run_id, name=UNNAMED)  # --run-name is applied after this
            return started

    return ActiveEnvironment


def _leads_to_our_project(uri: str, version: str | None) -> bool:
    """A git URL or a zip has to be fetched to tell, which is done only if its address has our name."""
    if os.path.isdir(uri) or "casmi" not in uri.lower():
        return is_our_project(uri)
    try:
        from mlflow.projects.utils import fetch_and_validate_project

        return is_our_project(fetch_and_validate_project(uri, version, "main", None))
    except Exception:  # MLflow's own fetch comes next, and reports the cause
        return False


def _packed(params: dict[str, Any]) -> dict[str, Any]:
    """MLflow refuses Hydra's + ~ @ in a parameter's name, so such an override travels as a value."""
    packed = {}
    for i, (name, value) in enumerate(params.items()):
        if _LEGAL_PARAM.fullmatch(name):
            packed[name] = value
        else:
            packed[f"{PACKED}{i}"] = f"{name}={value}".removesuffix("=")
    return packed
