"""What a setting can change. Each says so on its field, as in ``seed: Annotated[int, Effect.SPLIT]``."""

from collections.abc import Mapping
from enum import StrEnum

from pydantic import BaseModel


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
    """The effect of each field that states one, by its dotted key."""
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
