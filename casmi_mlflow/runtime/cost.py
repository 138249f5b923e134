"""Measuring the CPU time and memory of a piece of work, so that a cache can say what its entries cost."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache

import psutil

_SAMPLE_SECONDS = 0.2


@dataclass
class Spent:
    """``steps`` has the CPU seconds of each cached step, by name, so that one which is used twice counts
    once. ``seconds`` has all the others.
    """

    seconds: float = 0.0
    steps: dict[str, float] = field(default_factory=dict)
    megabytes: float = 0.0

    def add(self, other: "Spent") -> None:
        self.seconds += other.seconds
        self.steps |= other.steps
        self.megabytes = max(self.megabytes, other.megabytes)


_METER: ContextVar[Spent | None] = ContextVar("meter", default=None)


def charge(spent: Spent) -> None:
    """Count this toward the block that is being metered, if there is one."""
    if meter := _METER.get():
        meter.add(spent)


@contextmanager
def metered(memory: bool = True) -> Iterator[Spent]:
    """Measure a block. It counts toward an enclosing one only if the caller then passes it to `charge`."""
    spent, ended = Spent(), threading.Event()

    def sample_memory() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            spent.megabytes = max(spent.megabytes, _megabytes())

    if memory:
        threading.Thread(target=sample_memory, daemon=True).start()
    token, began = _METER.set(spent), cpu_seconds()
    try:
        yield spent
    finally:
        ended.set()
        _METER.reset(token)
        spent.add(Spent(elapsed := cpu_seconds() - began, megabytes=_megabytes() if memory else 0))
        charge(Spent(-elapsed))


def cpu_seconds() -> float:
    """Read the CPU clock of this process with all that it has started, or in a worker thread its own."""
    if threading.current_thread() is not threading.main_thread():
        return time.thread_time()
    ended = os.times()
    seconds = time.process_time() + ended.children_user + ended.children_system
    for process in _descendants(int(time.monotonic())):
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def _megabytes() -> float:
    held = 0
    for process in (psutil.Process(), *_descendants(int(time.monotonic()))):
        with suppress(psutil.Error):
            held += process.memory_info().rss
    return held / 1e6


@lru_cache(maxsize=1)
def _descendants(_second: int) -> list[psutil.Process]:
    """Listing them takes milliseconds, so it is done once a second."""
    return psutil.Process().children(recursive=True)
