"""What fits and programs tell the run that they work for, without knowing MLflow."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any


class Journal:
    """This one keeps nothing."""

    @cached_property
    def command(self) -> str:
        """Return a name for the command that is running, which no other has."""
        return uuid.uuid4().hex

    @contextmanager
    def fitting(self, questions: str, seed: int, tuned: Mapping[str, Any]) -> Iterator[None]:
        """``tuned`` has the values that a sweep gives this fit, by config key."""
        yield

    def cached(self, name: str, is_new: bool) -> None:
        """Note that the current fit has made the cached result of this name, or has found it."""

    def output(self, name: str, log: Path) -> None:
        """Keep what a program printed in one launch."""

    def tracked(self, folder: Path) -> None:
        """Keep what a program logged during the current fit, in this file store of its own."""


_CURRENT: ContextVar[Journal | None] = ContextVar("journal", default=None)


def journal() -> Journal:
    return _CURRENT.get() or Journal()


@contextmanager
def keeping(kept: Journal) -> Iterator[None]:
    token = _CURRENT.set(kept)
    try:
        yield
    finally:
        _CURRENT.reset(token)
