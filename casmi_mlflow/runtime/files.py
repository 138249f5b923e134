"""Writing so that an interruption leaves either the whole result or none of it."""

import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from casmi_mlflow.runtime.messages import CasmiError, say, writing_to
from casmi_mlflow.runtime.processes import has_died, process_mark

RUNS = Path("runs")  # all state but mlflow.db, under the working folder
_SCRATCH_NAME = re.compile(r"\.?casmi-([0-9a-f]{8}-\d+-\d+)-")
#: A file's size and times, or None for one that does not exist.
Stamp = tuple[int, ...] | None


def existing_file(path: str | Path, what: str) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        problem = "is a folder, not a file" if file.is_dir() else "does not exist"
        where = "" if file.is_absolute() else f", which is read from {Path.cwd()}"
        raise CasmiError(f"The {what} {file} {problem}. Check the path{where}.")
    return file


def require_output(path: Path, read: Iterable[str | Path] = ()) -> None:
    """Refuse a file that cannot be written, or is among those that the command has ``read``."""
    inputs = [Path(other).expanduser() for other in (*read, RUNS / "ledger.jsonl", "mlflow.db")]
    files = (file for other in inputs for file in (other, *files_in(other)) if file.exists())
    if path.exists() and any(map(path.samefile, files)):
        raise CasmiError(
            f"Writing {path} would overwrite a file that this command reads. Choose another name."
        )
    if path.is_dir():
        raise CasmiError(f"{path} is a folder. Name a file to write.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
        if path.exists():
            path.open("ab").close()  # Windows refuses while a spreadsheet has it open
    except OSError as error:
        raise CasmiError(f"{path} cannot be written: {error.strerror}. Choose another place.") from error


def files_in(folder: Path) -> list[Path]:
    """Return every file below a folder, in order of name, less those in __pycache__ and hidden folders."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        files += [Path(parent, name) for name in names]
    return sorted(files, key=Path.as_posix)


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return () if path.is_dir() else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold ``path`` against other processes. The system frees the lock when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(path.name + ".lock"))
    try:
        lock.acquire(timeout=5)
    except Timeout:
        say(f"Waiting for another process that is writing {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path`` once it is written in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path.parent)
    scratch = path.with_name(f".casmi-{process_mark()}-{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        with writing_to(path):
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder. If a kill leaves it behind, the next command removes it."""
    remove_abandoned(Path(tempfile.gettempdir()))
    with tempfile.TemporaryDirectory(prefix=f"casmi-{process_mark()}-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def remove_abandoned(folder: Path) -> None:
    """Remove the scratch files and folders here whose process has died."""
    for path in folder.glob("*casmi-*"):
        if (name := _SCRATCH_NAME.match(path.name)) and has_died(name[1]):
            remove(path)


def remove(path: Path) -> None:
    """Remove a file or a folder, as far as it can be removed."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1, allow_nan=False), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def require_format(found: int, known: int, what: str) -> None:
    if found > known:
        raise CasmiError(
            f"{what} has format version {found}, and this release reads up to {known}. Upgrade casmi-mlflow."
        )
