"""Nested mappings, such as a resolved config, addressed by dotted paths."""

import copy
from collections.abc import Mapping
from typing import Any


def flatten(tree: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """
    >>> flatten({"a": {"b": 1}, "c": [2]})
    {'a.b': 1, 'c': [2]}
    """
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat |= {f"{name}{separator}{path}": leaf for path, leaf in flatten(value, separator).items()}
        else:
            flat[str(name)] = value
    return flat


def with_values(tree: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which the leaves at these paths are replaced."""
    changed = copy.deepcopy(tree)
    for path, value in values.items():
        *parents, leaf = path.split(".")
        node = changed
        for name in parents:
            node = node[name]
        node[leaf] = value
    return changed
