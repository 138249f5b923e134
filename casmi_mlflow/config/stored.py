"""A config that was read from a run. Someone else may have written it, so Hydra never sees it."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import yaml
from pydantic import ValidationError

from casmi_mlflow.config.composition import CONF, GROUP, Request, configure
from casmi_mlflow.config.overrides import parsed
from casmi_mlflow.config.schema import Config, sections_with
from casmi_mlflow.runtime.masking import MASK, REFERENCE, remember_secrets
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import Effect, flatten, validation_message, with_values
from casmi_mlflow.scorers.framework.identity import TARGET
from casmi_mlflow.scorers.framework.programs import COMMAND, STEPS, words_of


def stored_request(stored: Mapping[str, Any], overrides: list[str], also: Collection[str] = ()) -> Request:
    """Apply the user's ``overrides`` to a run's config. All that affects no result is this machine's, but
    for the keys ``also``. What an earlier release did not have keeps its default.
    """
    chosen = {_section(text) for text in overrides if GROUP.fullmatch(text.partition("=")[0])}
    local = chosen | (set(sections_with(Effect.NOTHING)) - set(also))
    own = configure([text for text in overrides if _section(text) in local], unused=["strata"])
    tree = own.tree()
    if "data" not in local:
        tree["data"]["example"] = False  # which the first release did not have
    for name, section in stored.items():
        if name in tree and name not in local:
            is_filled_in = isinstance(section, Mapping) and name not in ("scorer", "strata")
            tree[name] = tree[name] | section if is_filled_in else section
    changes = dict(parsed(text) for text in overrides if _section(text) not in local)
    if unknown := [key for key in changes if key not in flatten(tree)]:
        raise CasmiError(f"{unknown[0]} is not a single setting of that run. Its config.yaml lists them.")
    tree = with_values(tree, changes)
    if foreign_code(tree["scorer"]):  # which runs only when trusted. No built-in scorer takes a secret
        remember_secrets(tree["scorer"])
        tree["scorer"] = _from_environment(tree["scorer"])
    try:
        return replace(own, config=Config(**tree), overrides=list(overrides))
    except ValidationError as error:
        raise CasmiError(f"The run's config cannot be used: {validation_message(error)}") from error


def _from_environment(value: Any) -> Any:
    """Return a copy with the value of each variable that it refers to, where that is set."""
    if isinstance(value, Mapping):
        return {name: _from_environment(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_from_environment, value))
    if isinstance(value, str):
        return REFERENCE.sub(lambda reference: os.environ.get(reference[1], reference[0]), value)
    return value


def _section(override: str) -> str:
    return re.split(r"[.=@/]", override.lstrip("+~"))[0]


def foreign_code(scorer: Mapping[str, Any]) -> list[str]:
    """List what in a scorer's config would run code that is not this package's."""
    leaves = flatten({"scorer": scorer})
    named = [str(value) for key, value in leaves.items() if key.endswith(TARGET)]
    targets = [target for target in named if target not in _built_in()]
    pickles = [f"{key}=true" for key, value in leaves.items() if key.endswith("allow_legacy") and value]
    commands = [
        f"the command `{shlex.join(words_of(line))}`"
        for key, value in leaves.items()
        if key.endswith(TARGET) and value == COMMAND
        for step in STEPS
        if (line := leaves.get(key.removesuffix(TARGET) + step))
    ]
    return list(dict.fromkeys([*targets, *pickles, *commands]))


def missing_secrets(scorer: Mapping[str, Any]) -> Iterator[str]:
    """Say how to give each secret that a stored scorer lacks."""
    for key, value in flatten({"scorer": scorer}).items():
        if MASK in str(value):
            yield f"{key} holds a secret, which was not logged. Give it as {key}=VALUE."
        elif reference := REFERENCE.search(str(value)):
            yield f"{key} holds a secret, which was not logged. Set the environment variable {reference[1]}."


@cache
def _built_in() -> frozenset[str]:
    """List our targets by exact name. A path that only starts with ours can lead to any module we import."""
    configs = (yaml.safe_load(path.read_text(encoding="utf-8")) for path in (CONF / "scorer").glob("*.yaml"))
    return frozenset(value for one in configs for key, value in flatten(one).items() if key.endswith(TARGET))
