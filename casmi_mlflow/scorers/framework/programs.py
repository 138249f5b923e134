"""Command lines: splitting them, filling them in, and running them. No shell is ever involved."""

import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

from casmi_mlflow.runtime.messages import CasmiError, say
from casmi_mlflow.runtime.processes import BY_SIGNAL, call_guarded
from casmi_mlflow.scorers.framework.code_digests import imports_of

COMMAND = "casmi_mlflow.scorers.command.Command"
#: Each command line, with the placeholders that it can use besides the parameters.
STEPS = {
    "fit": ("train", "model", "seed"),
    "answer": ("model", "test", "candidates", "database", "out", "seed"),
}
_PLACEHOLDER = re.compile(r"\{(train|model|test|candidates|database|out|seed|params\.[\w.-]+)\}")
_SCRIPTS = (".py", ".sh", ".r", ".jl", ".jar", ".pl", ".rb", ".js", ".bat", ".ps1")
_HOME = re.compile(r"(?:^|(?<==))~[\w.-]*(?=[/\\])")
_OF_OUR_STORE = ("MLFLOW_REGISTRY_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_RUN_ID")
_LAST_LINES = 15
_SHOWN_BYTES, _KEPT_BYTES = 5_000, 50_000
_QUIET_SECONDS = 60


def words_of(line: str | Sequence[Any] | None) -> list[str]:
    if isinstance(line, str):
        line = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    return [_HOME.sub(lambda found: os.path.expanduser(found[0]), str(word)) for word in line or ()]


def placeholders(words: Iterable[str]) -> set[str]:
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def filled(words: Iterable[str], values: Mapping[str, Any]) -> list[str]:
    """Fill placeholders in one pass, so that no value is taken for one. Those without a value stay.

    >>> filled(["--to={out}", "{params.x}", "{test}"], {"out": "a b", "params.x": "{out}"})
    ['--to=a b', '{out}', '{test}']
    """
    return [_PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in words]


def scripts_in(words: Iterable[str]) -> list[Path]:
    return [Path(word) for word in words if word.lower().endswith(_SCRIPTS) and os.path.isfile(word)]


def files_among(words: Sequence[str]) -> list[Path]:
    """Return the existing files that a line names, alone or as ``--option=FILE``, other than its Python."""
    names = (os.path.expanduser(word.rpartition("=")[2]) for word in words)
    paths = [Path(os.path.abspath(name)) for name in names if os.path.isfile(name)]
    return [path for path in paths if not path.name.startswith("python")]


def program_source(words: Sequence[str]) -> list[Path]:
    """Return the scripts that a line names or runs with ``-m``, and the Python files that those import."""
    scripts = [script.absolute() for script in scripts_in(words)]
    queue = [(path.stem, path.parent) for path in scripts if path.suffix == ".py"]
    queue += [(f"{name}.__main__", Path.cwd()) for flag, name in pairwise(words) if flag == "-m"]
    found = dict.fromkeys(scripts)
    for module, root in queue:  # which grows
        place = root.joinpath(*module.split("."))
        for path in filter(Path.is_file, (place / "__init__.py", Path(f"{place}.py"))):
            found[path] = None
            queue += [(name, root) for name in imports_of(module, path) if (name, root) not in queue]
        if "." in module and (parent := (module.rpartition(".")[0], root)) not in queue:
            queue.append(parent)
    return list(found)


def run_program(words: Sequence[str], log: Path, tracking: Path) -> None:
    """Run it to a successful end. The start and the end of what it prints are kept in the log.

    Its own MLflow may be of any version, so it is given a file store of its own in ``tracking``.
    """
    variables = {name: value for name, value in os.environ.items() if name not in _OF_OUR_STORE}
    variables |= {"MLFLOW_TRACKING_URI": tracking.resolve().as_uri(), "MLFLOW_EXPERIMENT_ID": "0"}
    variables = {"PYTHONUNBUFFERED": "1", **variables, "MLFLOW_ALLOW_FILE_STORE": "true"}
    began = last_shown = time.monotonic()
    with log.open("wb") as written, log.open("rb") as read:

        def show() -> None:
            nonlocal last_shown
            now = time.monotonic()
            if text := _start_and_end(read, _SHOWN_BYTES).decode(errors="replace"):
                say("\n".join(f"  | {line}" for line in text.splitlines()))
                last_shown = now
            elif now - last_shown > max(_QUIET_SECONDS, (now - began) / 4):
                say(f"The program is still running, after {timedelta(seconds=round(now - began))}")
                last_shown = now

        streams = {"stdin": subprocess.DEVNULL, "stdout": written, "stderr": written}
        try:
            code = call_guarded(words, show, env=variables, **streams)
            show()
        finally:
            read.seek(0)
            log.write_bytes(_start_and_end(read, _KEPT_BYTES))
    if code:
        raise CasmiError(f"{_ending(code)} Its command was: {shlex.join(words)}")


def _start_and_end(file: BinaryIO, size: int) -> bytes:
    """Read the rest of a file, or the whole lines in ``size`` bytes at each end of that.

    No line is cut, since half of a secret would not be masked.
    """
    start, end = file.tell(), os.fstat(file.fileno()).st_size
    if end - start <= 2 * size:
        return file.read(end - start)
    first = b"".join(file.read(size).splitlines(keepends=True)[:-1])
    file.seek(end - size)
    last = b"".join(file.read(size).splitlines(keepends=True)[1:])
    return first + f"[{end - start - len(first) - len(last):,} bytes left out]\n".encode() + last


def _ending(code: int) -> str:
    name = {BY_SIGNAL + each: each.name for each in signal.Signals}.get(code)
    if name == "SIGKILL":
        return "It was killed by SIGKILL, which usually means that the machine ran out of memory."
    if name:
        return f"It was ended by {name} ({signal.strsignal(code - BY_SIGNAL)})."
    return f"It exited with code {code}."


def last_lines(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[-_LAST_LINES:]
    shown = (f"  | {line.rstrip()[:300]}" for line in lines)
    return "\n".join(["Its last lines:", *shown]) if lines else "It printed nothing."
