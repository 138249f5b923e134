"""Folders of inputs that are costly to make, for the benchmarks and the tests."""

import shutil
from collections.abc import Callable
from pathlib import Path

from casmi_mlflow.runtime.files import locked


def built_once(folder: Path, build: Callable[[Path], object]) -> Path:
    """Return ``folder``, first filling it with ``build`` unless some process already has."""
    if not folder.is_dir():
        with locked(folder):
            if not folder.is_dir():
                scratch = folder.with_name(folder.name + ".partial")
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                build(scratch)
                scratch.rename(folder)
    return folder
