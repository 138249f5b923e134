"""Settings and stored records: the bases of their types, and nested mappings addressed by dotted paths."""

import copy
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

#: What NumPy, torch and a parquet column can all hold.
Seed = Annotated[int, Field(ge=0, le=2**63 - 1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A saved model lacks the settings that were added after it."""
        optional = {name: field for name, field in type(self).model_fields.items() if not field.is_required()}
        added = {name: field.get_default(call_default_factory=True) for name, field in optional.items()}
        super().__setstate__(state | {"__dict__": added | state["__dict__"]})


def validation_message(error: ValidationError, *prefix: str) -> str:
    """Return a validation error in terms of config keys."""
    sentences = []
    for problem in error.errors()[:3]:
        key = ".".join([*prefix, *map(str, problem["loc"])])
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            sentences.append(f"Unknown config key {key}. Check its spelling; `--config` prints every key.")
        elif problem["type"].startswith("missing"):
            sentences.append(f"{key} is missing. Add +{key}=VALUE.")
        elif problem["type"] == "value_error":
            sentences.append(f"{key or 'config'}: {reason}.")
        else:
            sentences.append(f"{key}={problem['input']!r:.80}: {reason[0].lower()}{reason[1:]}.")
    return " ".join(sentences)


class Effect(StrEnum):
    #: Which molecules are held out, or what is trained on. Runs that differ here cannot be paired.
    SPLIT = "split"
    #: How candidates are ranked.
    RANKING = "ranking"
    #: The statistics, checks and warnings of a run, but no ranking.
    REPORT = "report"
    #: Nothing in an evaluation.
    NOTHING = "nothing"


def declared_effects(model: type[BaseModel]) -> dict[str, Effect]:
    """Return the effect of each field that states one, by its dotted key."""
    effects: dict[str, Effect] = {}
    for name, field in model.model_fields.items():
        effects.update((name, mark) for mark in field.metadata if isinstance(mark, Effect))
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            effects |= {f"{name}.{key}": effect for key, effect in declared_effects(field.annotation).items()}
    return effects


def effect_of(key: str, effects: Mapping[str, Effect]) -> Effect:
    """A key has its own effect, or else that of the nearest section that holds it.

    >>> effect_of("pool.path", {"pool": Effect.RANKING, "pool.path": Effect.SPLIT}).value
    'split'
    """
    while key and key not in effects:
        key = key.rpartition(".")[0]
    return effects.get(key, Effect.RANKING)


class Record(BaseModel):
    """A record writes the JSON that it read: fields it does not know are kept, and defaults are not added."""

    model_config = ConfigDict(frozen=True, extra="allow")

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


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
            node = node[int(name) if isinstance(node, list) else name]
        node[int(leaf) if isinstance(node, list) else leaf] = value
    return changed
