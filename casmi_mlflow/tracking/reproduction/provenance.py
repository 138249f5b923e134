"""Who ran what: the user, package versions and the state of the working folder's git repository."""

import getpass
import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from casmi_mlflow import __version__
from casmi_mlflow.runtime.digests import digest

_PACKAGES = (
    "mlflow",
    "hydra-core",
    "rdkit",
    "numpy",
    "scipy",
    "pandas",
    "pyarrow",
    "numba",
    "optuna",
    "scikit-learn",
)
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
    if not (commit := git("rev-parse", "--verify", "HEAD")):
        return {"commit": None, "dirty": None, "changes": None}
    status = git("status", "--porcelain", *_CODE)
    changes = digest(status, git("diff", "HEAD", *_CODE)) if status else None
    return {"commit": commit.decode(), "dirty": bool(status), "changes": changes}


def branch() -> str | None:
    """None outside git. A detached checkout counts as a branch of its own."""
    return (
        git("symbolic-ref", "--short", "-q", "HEAD") or git("rev-parse", "--short", "HEAD")
    ).decode() or None


def repository() -> str | None:
    """The same in every clone: the first commit, and the working folder's place in the repository."""
    first = git("rev-list", "--max-parents=0", "--first-parent", "HEAD")
    return (first + git("rev-parse", "--show-prefix")).decode() if first else None


def top_folder() -> Path | None:
    top = git("rev-parse", "--show-toplevel")
    return Path(os.fsdecode(top)).resolve() if top else None


def patch() -> bytes:
    """What is uncommitted in tracked files."""
    options = (
        "--binary",
        "--no-color",
        "--no-ext-diff",
        "--no-textconv",
        "--src-prefix=a/",
        "--dst-prefix=b/",
    )
    return git_output("-c", "diff.relative=false", "diff", *options, "HEAD", *_CODE)


def git(*arguments: str) -> bytes:
    return git_output(*arguments).strip()


def git_output(*arguments: str) -> bytes:
    """Empty if git fails, or is not installed."""
    try:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return b""
