"""Search spaces. They may name only the scorer's parameters, so no setting can change the objective."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, model_validator

from casmi_mlflow.runtime.digests import seed_from
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import Settings, validation_message
from casmi_mlflow.scorers.framework.identity import parameters

RANDOM_TRIALS = 10  # that a study makes before it learns from them
_LARGEST_GRID = 10_000


class SweepSettings(Settings):
    trials: int = Field(ge=1, le=100_000)
    seed: NonNegativeInt
    storage: str | None
    stale_after: PositiveFloat
    space: dict[str, Any]
    grid: bool = False


class Dimension(Settings):
    type: Literal["float", "log", "int", "categorical"]
    low: float | None = None
    high: float | None = None
    step: PositiveInt = 1
    choices: list[bool | int | float | str | None] = Field(default_factory=list)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.type == "categorical":
            if not self.choices:
                raise ValueError("a categorical parameter needs a list of choices")
        elif self.low is None or self.high is None or self.low > self.high:
            raise ValueError("needs low and high, with low at most high")
        elif self.type == "log" and self.low <= 0:
            raise ValueError("a log scale needs low above 0")
        elif self.type == "int" and (self.low % 1 or self.high % 1):
            raise ValueError("an int needs whole numbers as low and high")
        if self.step != 1 and self.type != "int":
            raise ValueError("only an int takes a step")
        return self

    def distribution(self) -> Any:
        from optuna import distributions

        if self.low is None or self.high is None or self.type == "categorical":
            return distributions.CategoricalDistribution(self.choices)
        if self.type == "int":
            return distributions.IntDistribution(int(self.low), int(self.high), step=self.step)
        return distributions.FloatDistribution(self.low, self.high, log=self.type == "log")


def shared_points(space: Mapping[str, Dimension], settings: SweepSettings) -> list[dict[str, Any]]:
    """List the parameters of the trials that every study begins with: the whole grid, or the random ones."""
    if settings.grid:
        axes = [_grid_values(name, dimension) for name, dimension in space.items()]
        if (size := math.prod(map(len, axes))) > _LARGEST_GRID:
            limit = f"the limit is {_LARGEST_GRID:,}"
            raise CasmiError(f"The grid has {size:,} points, and {limit}. Give fewer values.")
        return [dict(zip(space, values, strict=True)) for values in product(*axes)]
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    drawing = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed_from(settings.seed)))
    distributions = {name: dimension.distribution() for name, dimension in space.items()}
    return [drawing.ask(distributions).params for _ in range(RANDOM_TRIALS)]


def _grid_values(name: str, dimension: Dimension) -> Sequence[Any]:
    if dimension.type == "categorical":
        return list(dict.fromkeys(dimension.choices))
    if dimension.type == "int" and dimension.low is not None and dimension.high is not None:
        return range(int(dimension.low), int(dimension.high) + 1, dimension.step)
    raise CasmiError(
        f"A grid needs a list of values for {name}. Give sweep/space=none and "
        f"'+sweep.space.{name}={{type:categorical,choices:[1,2,3]}}', or a file with such a space."
    )


def read_space(space: Mapping[str, Any], scorer: Mapping[str, Any]) -> dict[str, Dimension]:
    """Return the dimensions by config key, such as ``scorer.power``."""
    known = [parameter.path for parameter in parameters(scorer)]
    dimensions = {}
    for path, spec in _leaves(space, ""):
        if not path.startswith("scorer."):
            raise CasmiError(
                f"The search space names {path}. A sweep may tune only keys under scorer: changing the data, "
                "strata, pool or case mix would change the objective and not the method."
            )
        if path not in known:
            has = ", ".join(known)
            raise CasmiError(f"The search space names {path}, which the scorer lacks. It has: {has}.")
        try:
            dimensions[path] = Dimension.model_validate(spec)
        except ValidationError as error:
            raise CasmiError(validation_message(error, "sweep.space", path)) from error
    if not dimensions:
        raise CasmiError(
            "This scorer has no search space. Give sweep/space=FILE.yaml, or one such as "
            "'+sweep.space.scorer.NAME={type:float,low:0,high:1}'."
        )
    return dimensions


def _leaves(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping) and any(isinstance(inner, Mapping) for inner in value.values()):
            yield from _leaves(value, f"{prefix}{name}.")
        elif value is not None and value != {}:
            yield f"{prefix}{name}", value
