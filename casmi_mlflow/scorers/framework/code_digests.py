"""Which code a cached result came from."""

import inspect
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from casmi_mlflow.runtime.digests import digest, file_digest

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Sources(NamedTuple):
    """``settled`` is false for code with no file, or with one edited since this process began."""

    digest: str
    settled: bool


def sources(modules: Iterable[str]) -> Sources:
    """These modules, and those of the user's own that they import at their top."""
    found: dict[str, str] = {}
    queue, settled, began = list(modules), True, psutil.Process().create_time() + 1  # it is that coarse
    while queue:
        if (name := queue.pop()) in found:
            continue
        if _ours(name):
            found[name] = _own_scorers()
        elif (path := _file(name)) is None:
            found[name], settled = "", False
        else:
            found[name], settled = file_digest(path), settled and path.stat().st_mtime < began
            used = {
                getattr(inspect.getmodule(value), "__name__", "")
                for value in vars(sys.modules[name]).values()
                if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value)
            }
            queue += [
                other
                for other in used
                if (file := _file(other)) and not _ours(other) and not str(file).startswith(_INSTALLED)
            ]
    return Sources(digest(sorted(set(found.values()))), settled)


def _ours(module: str) -> bool:
    return module.partition(".")[0] == "casmi_mlflow"


def _file(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


@cache
def _own_scorers() -> str:
    """All of them, since they share kernels."""
    return digest([file_digest(path) for path in sorted(Path(__file__).parent.parent.glob("*.py"))])
