"""Overrides as people type them, turned into Hydra's grammar, and refused where a parser would choke."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, islice
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from casmi_mlflow.config.schema import Config
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.splits.strata import Selector, Strata

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
#: Counting all that an alias stands for, each time that it is used.
MAX_VALUES = 20_000
# A scorer's parameters have no declared types, so a file is known by its key.
_COMMAND_KEY = re.compile(r"scorer\.(.*\.)?(fit|answer)")
_COMMAND_LINE = re.compile(r"\{[\w.]+\}")
_SCORER_PATH = re.compile(r"^scorer\.(.*[._])?(path|instrument)$")


def check_yaml(path: Path) -> None:
    """Refuse a config that is too large or too deep, by the parser's events, so that nothing is expanded."""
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
    steps = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", value))
    if max(accumulate(steps, initial=key.count("."))) > MAX_DEPTH:
        raise CasmiError(f"The setting {key[:60]} is nested too deep: the limit is {MAX_DEPTH} levels.")


def quoted(override: str) -> str:
    """A key that holds text gets its value as typed, even if that looks like a number or an interpolation.

    >>> quoted("data.path=my files/a=b.mgf"), quoted("pool.ppm=5"), quoted("run_name=001")
    ("data.path='my files/a=b.mgf'", 'pool.ppm=5', "run_name='001'")
    >>> quoted("query.adducts=[[M+H]+, [M-H]-]")
    "query.adducts=['[M+H]+','[M-H]-']"
    """
    key, equals, value = override.partition("=")
    if not equals and key.startswith("~"):
        return override
    if not equals:
        raise CasmiError(f"{override!r} is not a setting. Write KEY=VALUE, such as scorer=analog.")
    name = key.lstrip("+~")
    types = _declared_types(Config, name.split("."))
    is_command = _COMMAND_KEY.fullmatch(name) and _COMMAND_LINE.search(value)
    takes_list = list[str] in types or name == "hydra.searchpath" or is_command
    takes_text = str in types or _SCORER_PATH.match(name) or is_command
    if value == "null" or (re.fullmatch(r"'.*'|\".*\"", value) and _parses(override)):
        return override
    if takes_list and re.fullmatch(r"\[[^'\"]*\]", value):
        return f"{key}=[{','.join(literal(item.strip()) for item in value[1:-1].split(',') if item.strip())}]"
    is_list = takes_list and value.startswith("[")
    if (is_list or not takes_text) and _parses(override):
        return override
    return f"{key}={literal(value)}"


def parsed(override: str) -> tuple[str, Any]:
    """Return an override's key and value, for a config that is not composed.

    >>> parsed("data.path=[a.mgf,b.mgf]"), parsed("pool.ppm=5")
    (('data.path', ['a.mgf', 'b.mgf']), ('pool.ppm', 5))
    """
    check_override(override)
    read = OverridesParser.create().parse_override(quoted(override))
    return read.key_or_group, read.value()


def as_grid(overrides: Sequence[str]) -> list[str]:
    """Turn a multirun's overrides into a grid's, or into none unless only the scorer's parameters vary.

    >>> as_grid(["data=example", "scorer.power=2,3"])[::3]
    ['data=example', '+sweep.space.scorer.power={type:categorical,choices:[2,3]}']
    """
    fixed, space = [], []
    for override in overrides:
        read = _read(override)
        if read is None or not read.is_sweep_override():
            fixed.append(override)
        elif read.is_discrete_sweep() and (key := read.key_or_group).startswith("scorer."):
            values = list(islice(read.sweep_string_iterator(), 100))
            space.append(f"+sweep.space.{key}={{type:categorical,choices:[{','.join(values)}]}}")
            if ".params." in key:  # a command has only the parameters that it is given
                fixed.append(f"{key}={values[0]}")
        else:
            return []
    return [*fixed, "sweep.grid=true", "sweep/space=none", *space] if space else []


def unquoted(value: str) -> str | None:
    """Return the text that a value stands for, with nothing in it interpolated.

    >>> unquoted("'a b'"), unquoted("${x}"), unquoted("null")
    ('a b', '${x}', None)
    """
    if re.fullmatch(r"'.*'|\".*\"", value) and _parses(f"key={value}"):
        return str(OverridesParser.create().parse_override(f"key={value}").value())
    return None if value == "null" else value


def literal(value: Any) -> str:
    """Write a Python value in Hydra's grammar."""
    if isinstance(value, str | Path):
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value))  # or OmegaConf would interpolate it
        return QuotedString(text, Quote.single).with_quotes()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(literal, value))}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{name}:{literal(inner)}' for name, inner in value.items())}}}"
    return "null" if value is None else str(value)


def _declared_types(annotation: Any, path: list[str]) -> list[Any]:
    """Return the types that the schema allows at this path below ``annotation``."""
    if get_origin(annotation) in (Union, UnionType):
        return [allowed for option in get_args(annotation) for allowed in _declared_types(option, path)]
    if not path:
        return [annotation]
    if get_origin(annotation) is dict:
        return _declared_types(get_args(annotation)[1], path[1:])
    if annotation is Strata and path[0] not in Strata.model_fields:
        return _declared_types(Selector, path[1:])
    field = getattr(annotation, "model_fields", {}).get(path[0])
    return _declared_types(field.annotation, path[1:]) if field else []


def _read(override: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException:
        return None


def _parses(override: str) -> bool:
    return (read := _read(override)) is not None and not read.is_sweep_override()
