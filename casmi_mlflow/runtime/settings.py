"""The base of every package's settings. Defaults live in conf/, not here."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

#: What NumPy, torch and a parquet column can all hold.
Seed = Annotated[int, Field(ge=0, le=2**63 - 1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A saved model lacks the settings that were added after it."""
        fields = type(self).model_fields.items()
        added = {
            name: field.get_default(call_default_factory=True)
            for name, field in fields
            if not field.is_required()
        }
        super().__setstate__(state | {"__dict__": added | state["__dict__"]})


def validation_message(error: ValidationError, *prefix: str) -> str:
    """A validation error in terms of config keys."""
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
