"""All that shapes a scorer's result and is not in its config: its code, and the files that it names."""

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.runtime.trees import flatten
from casmi_mlflow.scorers.framework.code_digests import Sources, source_file, sources
from casmi_mlflow.scorers.framework.object_digests import object_digest
from casmi_mlflow.scorers.framework.parameters import TARGET
from casmi_mlflow.scorers.framework.programs import COMMAND, STEPS, scripts_in, words_of

SOURCE_OF = "source of "
# A value such as "scores" or "data" can be a folder by chance, so a folder counts only under such a key.
_NAMES_A_PLACE = re.compile(r"(path|dir|folder|weights|checkpoint|model)s?$")


def scorer_inputs(tree: Mapping[str, Any], given: Any, resources: Resources) -> Sources:
    """A digest of each input, under a name that a verdict can show. ``given`` is as for `build`."""
    leaves = flatten({"scorer": tree})
    code = sources(_module_of(value) for key, value in leaves.items() if key.endswith(TARGET))
    parts = {f"{SOURCE_OF}{module}": value for module, value in code.parts.items() if value}
    if given is not None:
        parts[f"code and state of {tree[TARGET]}"] = object_digest(given, tree.keys())
    for key, path in named_paths(leaves):
        parts[f"content of {key}"] = resources.content_digest(path)
    for key, target in leaves.items():
        if key.endswith(TARGET) and given is None and source_file(module := _module_of(target)) is None:
            defined = vars(sys.modules[module]).get(target[len(module) + 1 :]) if module else None
            parts[f"code and state of {target}"] = object_digest(
                defined, ()
            )  # a notebook's, named in a config
    return Sources(parts, code.settled)


def scorer_modules(tree: Mapping[str, Any]) -> list[str]:
    """Those that its targets are in, and all that they import."""
    leaves = flatten({"scorer": tree})
    return list(sources(_module_of(value) for key, value in leaves.items() if key.endswith(TARGET)).parts)


def _module_of(target: str) -> str:
    while target and target not in sys.modules:
        target = target.rpartition(".")[0]
    return getattr(sys.modules.get(target), "__name__", target)


def named_paths(leaves: Mapping[str, Any]) -> Iterator[tuple[str, Path]]:
    commands = tuple(
        key.removesuffix(TARGET) for key, value in leaves.items() if key.endswith(TARGET) and value == COMMAND
    )
    for section in commands:  # its other words may name files that it writes
        files = leaves.get(f"{section}files") or []
        declared = [files] if isinstance(files, str) else files
        yield from ((f"{section}files.{i}", Path(file).expanduser()) for i, file in enumerate(declared))
        for step in STEPS:
            scripts = scripts_in(words_of(leaves.get(section + step)))
            yield from ((f"{section}{step}.{i}", Path(script)) for i, script in enumerate(scripts))
    for key, value in leaves.items():
        if key.startswith(commands):
            continue
        listed = isinstance(value, list)
        for position, text in enumerate(value if listed else [value]):
            if isinstance(text, str) and (path := _existing(text, bool(_NAMES_A_PLACE.search(key)))):
                yield (f"{key}.{position}" if listed else key), path


def _existing(text: str, folder_too: bool) -> Path | None:
    try:
        path = Path(text).expanduser()
        # A folder that holds the working folder holds our own runs, and so would never be the same twice.
        is_input = folder_too and path.is_dir() and not Path.cwd().is_relative_to(path.resolve())
        return path if is_input or path.is_file() else None
    except (OSError, RuntimeError, ValueError):  # text that cannot be a path
        return None
