"""Overrides as people type them, turned into Hydra's grammar."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from casmi_mlflow.runtime.errors import CasmiError

# Keys that hold text even when it looks like a number, a list or an interpolation.
_TEXT = re.compile(
    r"(^|[._])(path|instrument)$|^(out|cache_dir|run_name|trained_on|from_sweep|audit\.test|pool\.reference"
    r"|sweep\.storage|compute\.address|transfer\.target|transfer\.other)$"
)
_TEXT_LISTS = re.compile(
    r"^(data\.path|pool\.(tiers|extra|fill_only)|hydra\.searchpath)$|\.(libraries|adducts)$"
)


def quoted(override: str) -> str:
    """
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
    if value == "null" or re.fullmatch(r"'.*'|\".*\"", value):
        return override
    if _TEXT_LISTS.search(name) and re.fullmatch(r"\[[^'\"]*\]", value):
        return f"{key}=[{','.join(literal(item.strip()) for item in value[1:-1].split(',') if item.strip())}]"
    is_list = _TEXT_LISTS.search(name) and value.startswith("[")
    if (is_list or not _TEXT.search(name)) and _parses(override):
        return override
    return f"{key}={literal(value)}"


def literal(value: Any) -> str:
    """A Python value in Hydra's grammar."""
    if isinstance(value, str | Path):
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value))  # or OmegaConf would interpolate it
        return QuotedString(text, Quote.single).with_quotes()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(literal, value))}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{name}:{literal(inner)}' for name, inner in value.items())}}}"
    return "null" if value is None else str(value)


def _parses(override: str) -> bool:
    try:
        return not OverridesParser.create().parse_override(override).is_sweep_override()
    except HydraException:
        return False
