"""The base of typed values that are stored as JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Writes the JSON that it read: fields it does not know are kept, and defaults are not added."""

    model_config = ConfigDict(frozen=True, extra="allow")

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def __getitem__(self, name: str) -> Any:
        """For programs that read these values as dicts."""
        return self.model_dump(mode="json", include={name})[name]
