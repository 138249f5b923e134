"""Progress and warnings. Both go to stderr, so that stdout can be one JSON object."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from casmi_mlflow.runtime.masking import printable

_LOG_EVERY_SECONDS = 15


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
