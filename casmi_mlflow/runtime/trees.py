"""Nested mappings, such as a resolved config, addressed by dotted paths."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any


def flatten(tree: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """A list is one value, unless it holds sections.

    >>> flatten({"a": {"b": 1}, "c": [2], "d": [{"e": 3}]})
    {'a.b': 1, 'c': [2], 'd.0.e': 3}
    """
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if section := as_section(value):
            flat |= {f"{name}{separator}{path}": leaf for path, leaf in flatten(section, separator).items()}
        else:
            flat[str(name)] = value
    return flat


def is_within(path: str, sections: Iterable[str]) -> bool:
    return any(f"{path}.".startswith(f"{section}.") for section in sections)


def as_section(value: Any) -> Mapping[str, Any] | None:
    """Return a mapping, or a list that holds one, by its keys or positions. None for any other value."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list) and any(as_section(item) for item in value):
        return {str(position): item for position, item in enumerate(value)}
    return None


def with_values(tree: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy in which the leaves at these paths are replaced."""
    changed = copy.deepcopy(tree)
    for path, value in values.items():
        *parents, leaf = path.split(".")
        node: Any = changed
        for name in parents:
            node = node[_index(node, name)]
        node[_index(node, leaf)] = value
    return changed


def _index(node: Any, name: str) -> Any:
    return int(name) if isinstance(node, list) else name
