"""Makes a bare `mlflow run .` use the active environment. This is the one use of an MLflow internal."""

import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_LOADER = "mlflow.projects.backend.loader"
_LEGAL_PARAM = re.compile(r"[\w./ -]+")
PACKED = "override_"
UNNAMED = "casmi"


def is_our_project(uri: str) -> bool:
    try:
        return b"name: casmi-mlflow" in Path(uri, "MLproject").read_bytes().splitlines()
    except OSError:
        return False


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
        execute = spec.loader.exec_module

        def execute_and_swap(module: ModuleType) -> None:
            execute(module)
            _swap(module)

        spec.loader.exec_module = execute_and_swap
        return spec


def _swap(loader: ModuleType) -> None:
    local: Any = loader.MLFLOW_BACKENDS["local"]

    class ActiveEnvironment(local):
        def run(self, uri: str, entry_point: str, params: Any, version: Any, config: Any, *rest: Any) -> Any:
            if not is_our_project(uri):
                return super().run(uri, entry_point, params, version, config, *rest)
            from mlflow import MlflowClient

            if config.get("ENV_MANAGER") is None:
                config = {**config, "ENV_MANAGER": "local"}
                os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
            started = super().run(uri, entry_point, _packed(params or {}), version, config, *rest)
            MlflowClient().update_run(started.run_id, name=UNNAMED)  # --run-name is applied after this
            return started

    loader.MLFLOW_BACKENDS["local"] = ActiveEnvironment


def _packed(params: dict[str, Any]) -> dict[str, Any]:
    """MLflow refuses Hydra's + ~ @ in a parameter's name, so such an override travels as a value."""
    packed = {}
    for i, (name, value) in enumerate(params.items()):
        if _LEGAL_PARAM.fullmatch(name):
            packed[name] = value
        else:
            packed[f"{PACKED}{i}"] = f"{name}={value}".removesuffix("=")
    return packed
