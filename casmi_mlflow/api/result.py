"""What every verb returns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


class Result(dict[str, Any]):
    """The object that ``--json`` prints. It prints as the terminal's view; ``tables`` holds frames."""

    def __init__(
        self, values: Mapping[str, Any], text: str, tables: Mapping[str, pd.DataFrame] | None = None
    ) -> None:
        super().__init__(values)
        self.text, self.tables = text, dict(tables or {})

    @property
    def run_id(self) -> str:
        return self["run_id"]

    def __repr__(self) -> str:
        return self.text
