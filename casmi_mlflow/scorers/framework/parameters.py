"""A scorer's config as parameters, each known by the class that takes it, wherever that is nested."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from casmi_mlflow.runtime.trees import as_section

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
        if (section := as_section(value)) is not None:
            yield from parameters(section, owner, f"{name}{key}.", f"{path}{key}.")
        elif key != TARGET:
            yield Parameter(owner, f"{name}{key}", f"{path}{key}", value)
