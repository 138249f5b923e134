"""All that users are told as a command runs. It goes to stderr, so that stdout can be one JSON object."""

import errno
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from casmi_mlflow.runtime.masking import printable

#: The caches that this process has used. Pruning helps only if the full disk holds one.
CACHES: set[Path] = set()
_FULL_DISK_CODES = (errno.ENOSPC, errno.EDQUOT)
_FULL_DISK_TEXTS = ("No space left on device", "Disk quota exceeded", "database or disk is full")
_LOG_EVERY_SECONDS = 15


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


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def some_of(names: Iterable[str], most: int = 10) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (" ..." if len(listed) > most else "")


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield ``advance(n)``: a bar on a terminal, an occasional line in a log. A total of 0 is unknown."""
    description = printable(description)
    stream = sys.stderr  # the work may silence a library by redirecting it
    console = Console(file=stream)
    if console.is_terminal:
        label = TextColumn("{task.description}", markup=False)
        count = TaskProgressColumn(text_format_no_percentage="{task.completed:,}")
        columns = label, BarColumn(), count, TimeRemainingColumn()
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(description, total=total or None)
            yield lambda n: bar.advance(task, n)
        return
    done = 0
    last = time.monotonic()

    def advance(n: int) -> None:
        nonlocal done, last
        done += n
        if time.monotonic() - last > _LOG_EVERY_SECONDS:
            last = time.monotonic()
            so_far = f"{done / total:.0%}" if total else f"{done:,}"
            print(f"{description}: {so_far}", file=stream, flush=True)

    yield advance
