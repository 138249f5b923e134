"""CSV files in which text stays text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?$)(\s*[=+\-@]|[\t\r])")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    path.write_text(csv_text(frame), encoding="utf-8", newline="")


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    texts = frame.select_dtypes(exclude=["number", "bool"])
    safe = frame.assign(**{name: texts[name].astype(object).map(inert) for name in texts})
    return exact_csv(safe.rename(columns=inert), header)


def exact_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """Return CSV text with every value as it is, for programs to read."""
    text = frame.to_csv(index=False, header=header, lineterminator="\n")
    if "\r" not in text:
        return text
    return frame.to_csv(index=False, header=header, lineterminator="\r\n")  # only then is it put in quotes


def as_it_was(text: str) -> str:
    """Return the text without the apostrophe that `csv_text` gave it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text
