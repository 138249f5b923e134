"""Folders in the cache that notice damage and rebuild themselves."""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import cloudpickle

from casmi_mlflow.runtime.digests import file_digest
from casmi_mlflow.runtime.files import locked, read_json, remove, write_json
from casmi_mlflow.runtime.progress import say

CONTENTS = "contents.json"
PARTIAL = ".partial"
_PICKLE = "fit.pickle"
T = TypeVar("T")
#: A larger file is read again only if its size or time has changed.
_ALWAYS_READ_BYTES = 100_000_000


def cached_folder(folder: Path, build: Callable[[Path], object], resumes: bool = False) -> Path:
    """Return ``folder``, first filling it with ``build`` unless it is there and whole.

    A ``build`` that ``resumes`` finds what a killed one had written.
    """
    if not is_whole(folder):
        with locked(folder):
            if not is_whole(folder):
                _build(folder, build, resumes)
    with suppress(OSError):  # a read-only cache
        os.utime(folder)  # pruning goes by the time of last use
    return folder


def pickled_once(folder: Path, build: Callable[[], T]) -> tuple[T, int]:
    """The result of ``build``, from the folder if it is there, and its size on disk."""
    built: list[T] = []

    def save(new: Path) -> None:
        built.append(build())
        with (new / _PICKLE).open("wb") as file:
            cloudpickle.dump(built[0], file, protocol=5)

    path = cached_folder(folder, save) / _PICKLE
    if not built:
        with path.open("rb") as file:
            built.append(pickle.load(file))
    return built[0], path.stat().st_size


def _build(folder: Path, build: Callable[[Path], object], resumes: bool) -> None:
    if folder.exists():
        if (folder / CONTENTS).exists():
            say(f"The cache entry {folder} is damaged, so it is built again")
        remove(folder)
    scratch = folder.with_name(folder.name + PARTIAL)
    if not resumes:
        remove(scratch)
    scratch.mkdir(exist_ok=True)
    try:
        build(scratch)
        _list_contents(scratch)
    except BaseException as error:
        if not resumes or not isinstance(error, KeyboardInterrupt | OSError):
            remove(scratch)
        raise
    scratch.rename(folder)


def _list_contents(folder: Path) -> None:
    files = (path for path in sorted(folder.iterdir()) if path.name != CONTENTS)
    write_json(folder / CONTENTS, {path.name: [_stamp(path), file_digest(path)] for path in files})


def is_whole(folder: Path) -> bool:
    try:
        listed = read_json(folder / CONTENTS)
        touched = [name for name, (stamp, _) in listed.items() if _stamp(folder / name) != stamp]
        for name, (stamp, digest) in listed.items():
            is_read = name in touched or stamp[0] < _ALWAYS_READ_BYTES
            if is_read and file_digest(folder / name) != digest:
                return False
    except (OSError, ValueError, TypeError, AttributeError):
        return False
    if touched:  # as after a copy
        with suppress(OSError):
            write_json(folder / CONTENTS, {name: [_stamp(folder / name), listed[name][1]] for name in listed})
    return True


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
