"""Refusing configuration that would take a parser minutes, or all the memory."""

import re
from pathlib import Path

import yaml

from casmi_mlflow.runtime.errors import CasmiError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
#: Counting all that an alias stands for, each time that it is used.
MAX_VALUES = 20_000


def check_yaml(path: Path) -> None:
    """It goes by the parser's events, so nothing is built or expanded."""
    if path.stat().st_size > MAX_BYTES:
        raise CasmiError(f"The config {path} is too large: the limit is {MAX_BYTES:,} bytes.")
    values = 0
    open_sections: list[tuple[str | None, int]] = []  # each one's anchor, and the count at its start
    anchored: dict[str | None, int] = {}
    with path.open(encoding="utf-8-sig") as file:
        for event in yaml.parse(file):
            where = f"The config {path}, line {getattr(event.start_mark, 'line', 0) + 1}"
            if isinstance(event, yaml.CollectionStartEvent):
                open_sections.append((event.anchor, values))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = open_sections.pop()
                anchored[anchor] = values - start
            elif isinstance(event, yaml.AliasEvent):
                if any(anchor == event.anchor for anchor, _ in open_sections):
                    raise CasmiError(f"{where} refers to itself through *{event.anchor}. Remove that alias.")
                values += anchored.get(event.anchor, 0)
            values += 1
            if len(open_sections) > MAX_DEPTH:
                raise CasmiError(f"{where} is nested too deep: the limit is {MAX_DEPTH} levels.")
            if values > MAX_VALUES:
                raise CasmiError(
                    f"{where} has too many values: the limit is {MAX_VALUES:,}, with aliases expanded."
                )


def check_override(override: str) -> None:
    key, _, value = override.partition("=")
    depth = key.count(".")
    for bracket in re.findall(r"[][{}]", value):
        depth += 1 if bracket in "[{" else -1
        if depth > MAX_DEPTH:
            break
    if depth > MAX_DEPTH:
        raise CasmiError(f"The setting {key[:60]} is nested too deep: the limit is {MAX_DEPTH} levels.")
