"""The one error that users are meant to read, and the faults of the machine that stand behind others."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from casmi_mlflow.runtime.masking import printable

#: The caches that this process has used. Pruning helps only if the full disk holds one.
CACHES: set[Path] = set()
_FULL_DISK_CODES = (errno.ENOSPC, errno.EDQUOT)
_FULL_DISK_TEXTS = ("No space left on device", "Disk quota exceeded", "database or disk is full")


class CasmiError(Exception):
    """The input is bad or a request is refused. The message names the cause and any fix."""

    def __init__(self, message: object = "") -> None:
        super().__init__(printable(str(message)))


def missing_extra(what: str, extra: str) -> CasmiError:
    return CasmiError(
        f'{what} needs the "{extra}" extra. In the casmi-mlflow checkout, run: pip install ".[{extra}]"'
    )


def missing_driver(address: str, error: ImportError) -> CasmiError:
    package = {"psycopg2": "psycopg2-binary", "MySQLdb": "mysqlclient"}.get(error.name or "", error.name)
    return CasmiError(
        f"The database driver {error.name} for {address} is not installed. Run: pip install {package}"
    )


def machine_fault(error: BaseException | None) -> str | None:
    """Return a line if the disk or the memory ran out behind this error, which a library may wrap."""
    while error is not None:
        if isinstance(error, MemoryError):
            return "The machine ran out of memory. Close other programs, or lower compute.workers."
        code = getattr(error, "errno", None)
        if code in _FULL_DISK_CODES or any(text in str(error) for text in _FULL_DISK_TEXTS):
            return _full_disk(getattr(error, "filename2", None) or getattr(error, "filename", None))
        error = error.__cause__ or error.__context__
    return None


def _full_disk(file: str | None) -> str:
    where = f" at {file}" if file else ""
    remedy = "Free some, for example with `casmi cache prune`, or move cache_dir."
    if file and _disk_of(Path(file)) not in map(_disk_of, CACHES):
        remedy = "Free some there, or choose another place."
    return f"The disk is full: no space is left{where}. {remedy} Finished work is kept."


def _disk_of(path: Path) -> int:
    return next(place.stat().st_dev for place in (path, *path.absolute().parents) if place.exists())


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Name ``path`` in a full disk's error, since a write to a file that is already open names none."""
    try:
        yield
    except OSError as error:
        if error.errno in _FULL_DISK_CODES and not error.filename:
            error.filename = str(path)
        raise
