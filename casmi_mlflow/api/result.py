"""What every verb returns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from casmi_mlflow.report.page import Page


class Result(dict[str, Any]):
    """The object that ``--json`` prints, as a dict.

    It prints as the terminal's view, and a notebook shows its tables and figures. ``tables`` holds frames.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        text: str,
        tables: Mapping[str, pd.DataFrame] | None = None,
        page: Page | None = None,
    ) -> None:
        super().__init__(values)
        self.text = text
        self.tables = dict(tables or {})
        self._page = page

    @property
    def run_id(self) -> str:
        return self["run_id"]

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str | None:
        return self._page.html(embedded=True) if self._page else None
