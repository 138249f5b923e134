"""A scorer's config as parameters, each known by the class that takes it however deeply that is nested."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

TARGET = "_target_"


class Parameter(NamedTuple):
    """``name`` is the path within ``owner``, and ``path`` the one from the top of the config."""

    owner: str
    name: str
    path: str
    value: Any


def parameters(
    tree: Mapping[str, Any], owner: str = "", name: str = "", path: str = "scorer."
) -> Iterator[Parameter]:
    """
    >>> list(parameters({"_target_": "Outer", "base": {"_target_": "Inner", "power": 2}}))
    [Parameter(owner='Inner', name='power', path='scorer.base.power', value=2)]
    """
    if TARGET in tree:
        owner, name = tree[TARGET], ""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from parameters(value, owner, f"{name}{key}.", f"{path}{key}.")
        elif key != TARGET:
            yield Parameter(owner, f"{name}{key}", f"{path}{key}", value)
