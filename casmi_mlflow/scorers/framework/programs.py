"""Command lines: splitting them, filling them in, and running them. No shell is ever involved."""

import os
import re
import shlex
import subprocess
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from casmi_mlflow.runtime.processes import call_guarded
from casmi_mlflow.runtime.progress import say

COMMAND = "casmi_mlflow.scorers.command.Command"
#: Each command line, with the placeholders that it can use besides the parameters.
STEPS = {
    "fit": ("train", "model", "seed"),
    "answer": ("model", "test", "candidates", "database", "out", "seed"),
}
_PLACEHOLDER = re.compile(r"\{(train|model|test|candidates|database|out|seed|params\.[\w.-]+)\}")
_SCRIPTS = (".py", ".sh", ".r", ".jl", ".jar", ".pl", ".rb", ".js", ".bat", ".ps1")
_LAST_LINES = 15


def words_of(line: str | Sequence[Any] | None) -> list[str]:
    if isinstance(line, str):
        return shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    return list(map(str, line or ()))


def placeholders(words: Iterable[str]) -> set[str]:
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def filled(words: Iterable[str], values: Mapping[str, Any]) -> list[str]:
    """In one pass, so that a value is never taken for a placeholder. Those without a value stay.

    >>> filled(["--to={out}", "{params.x}", "{test}"], {"out": "a b", "params.x": "{out}"})
    ['--to=a b', '{out}', '{test}']
    """
    return [_PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in words]


def scripts_in(words: Iterable[str]) -> list[str]:
    return [word for word in words if word.lower().endswith(_SCRIPTS) and os.path.isfile(word)]


def run_program(words: Sequence[str], log: Path) -> int:
    """Return its exit code. What it prints goes to the log, and from there to the terminal."""
    with log.open("wb") as written, log.open(encoding="utf-8", errors="replace") as read:

        def show() -> None:
            for line in iter(read.readline, ""):
                say(f"  | {line.rstrip()}")

        variables = {"PYTHONUNBUFFERED": "1", **os.environ}
        code = call_guarded(
            words, show, stdin=subprocess.DEVNULL, stdout=written, stderr=written, env=variables
        )
        show()
    return code


def last_lines(log: Path) -> str:
    with log.open(encoding="utf-8", errors="replace") as file:
        lines = deque((f"  | {line.rstrip()[:300]}" for line in file), _LAST_LINES)
    return "\n".join(["Its last lines:", *lines]) if lines else "It printed nothing."
