"""Who ran what: the user, package versions and the state of the working folder's git repository."""

import getpass
import os
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from casmi_mlflow import __version__
from casmi_mlflow.runtime.digests import digest, file_digest
from casmi_mlflow.runtime.files import files_in

PACKAGE = Path(__file__).parents[1]
_PACKAGES = "mlflow hydra-core rdkit numpy scipy pandas pyarrow numba optuna scikit-learn"
_CODE = ("--", ":/", ":!runs", ":!mlflow.db*", ":!mlruns")  # all but what our own commands write


def versions() -> dict[str, str]:
    installed = {"casmi-mlflow": __version__, "python": platform.python_version()}
    for name in _PACKAGES.split():
        for package in metadata.distributions(name=name):
            installed.setdefault(name, package.version)
    return installed


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container user with no name
        return "unknown"


def code_state() -> dict[str, Any]:
    """``changes`` is a digest of what is uncommitted. Outside git, this package's ``source`` stands in."""
    if not (commit := git("rev-parse", "--verify", "HEAD")):
        return {"commit": None, "dirty": None, "changes": None, "release": __version__, "source": _source()}
    status = git("status", "--porcelain", *_CODE)
    changes = digest(status, git("diff", "HEAD", *_CODE)) if status else None
    return {"commit": commit.decode(), "dirty": bool(status), "changes": changes}


@cache
def _source() -> str:
    return digest([file_digest(path) for path in files_in(PACKAGE) if path.suffix == ".py"])


def branch() -> str | None:
    """Name the branch, or None outside git. A detached checkout counts as a branch of its own."""
    name = git("symbolic-ref", "--short", "-q", "HEAD") or git("rev-parse", "--short", "HEAD")
    return name.decode() or None


def awaits_merging(name: str) -> bool:
    """Tell whether a branch of this name, local or remote, has changes that the checked-out one lacks."""
    places = (f"refs/heads/{name}", f"refs/remotes/*/{name}")
    tips = git("for-each-ref", "--no-merged=HEAD", "--format=%(objectname)", *places).decode().split()
    # A branch that was squashed or rebased is no ancestor, but merging it again would change nothing.
    tree = git("rev-parse", "HEAD^{tree}")
    return any(git("merge-tree", "--write-tree", "HEAD", tip) != tree for tip in tips)


def history_of(path: Path) -> bytes:
    """Return every line that the file has had on this branch, or on one that was merged into it."""
    return git_output("log", "--full-history", "--patch", "--text", "--format=", "HEAD", "--", str(path))


def repository() -> str | None:
    """Name the repository alike in every clone, by its first commit and the working folder's place in it."""
    first = git("rev-list", "--max-parents=0", "--first-parent", "HEAD")
    return (first + git("rev-parse", "--show-prefix")).decode() if first else None


def top_folder() -> Path | None:
    top = git("rev-parse", "--show-toplevel")
    return Path(os.fsdecode(top)).resolve() if top else None


def patch() -> bytes:
    """Return what is uncommitted in tracked files."""
    options = "--binary --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/"
    return git_output("-c", "diff.relative=false", "diff", *options.split(), "HEAD", *_CODE)


def git(*arguments: str) -> bytes:
    return git_output(*arguments).strip()


def git_output(*arguments: str) -> bytes:
    """Return what git prints, or nothing if it fails or is not installed."""
    try:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return b""
