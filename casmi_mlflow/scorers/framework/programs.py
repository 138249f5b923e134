"""Command lines: splitting them, filling them in, and running them. No shell is ever involved."""

import os
import re
import shlex
import subprocess
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from casmi_mlflow.runtime.processes import call_guarded
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.scorers.framework.code_digests import imports_of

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


def run_program(words: Sequence[str], log: Path) -> int:
    """Return its exit code. What it prints goes to the log, and from there to the terminal."""
    with log.open("wb") as written, log.open(encoding="utf-8", errors="replace") as read:

        def show() -> None:
            for line in iter(read.readline, ""):
                say(f"  | {line.rstrip()}")

        variables = {"PYTHONUNBUFFERED": "1", **os.environ}
        streams = {"stdin": subprocess.DEVNULL, "stdout": written, "stderr": written}
        code = call_guarded(words, show, env=variables, **streams)
        show()
    return code


def last_lines(log: Path) -> str:
    with log.open(encoding="utf-8", errors="replace") as file:
        lines = deque((f"  | {line.rstrip()[:300]}" for line in file), _LAST_LINES)
    return "\n".join(["Its last lines:", *lines]) if lines else "It printed nothing."
