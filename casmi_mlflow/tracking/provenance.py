"""Who ran what: the user, package versions and the state of the working folder's git repository."""

import getpass
import platform
import subprocess
from importlib import metadata
from typing import Any

from casmi_mlflow import __version__
from casmi_mlflow.runtime.digests import digest

_PACKAGES = ("mlflow", "hydra-core", "rdkit", "numpy", "scipy", "pandas", "pyarrow", "numba", "optuna")
_EXTRAS = ("ms2deepscore", "torch")
_CODE = ("--", ":/", ":!runs", ":!mlflow.db*", ":!mlruns")  # all but what our own commands write


def versions() -> dict[str, str]:
    installed = {"casmi-mlflow": __version__, "python": platform.python_version()}
    for name in (*_PACKAGES, *_EXTRAS):
        for package in metadata.distributions(name=name):
            installed.setdefault(name, package.version)
    return installed


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container user with no name
        return "unknown"


def code_state() -> dict[str, Any]:
    """``commit`` is None outside git. ``changes`` is a digest of what is uncommitted."""
    if not (commit := _git("rev-parse", "--verify", "HEAD")):
        return {"commit": None, "dirty": None, "changes": None}
    status = _git("status", "--porcelain", *_CODE)
    changes = digest(status, _git("diff", "HEAD", *_CODE)) if status else None
    return {"commit": commit.decode(), "dirty": bool(status), "changes": changes}


def _git(*arguments: str) -> bytes:
    try:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, capture_output=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return b""
