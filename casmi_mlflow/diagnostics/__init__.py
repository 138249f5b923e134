"""Checks that show where a score misleads: audit, ladder, transfer and miss causes."""

from typing import Any, NamedTuple

import pandas as pd


class Measured(NamedTuple):
    """A diagnostic comes to numbers for its run, tables to publish, and ``findings`` as sentences."""

    numbers: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    findings: list[str]
