"""How files spell "no value" and polarity. One place, so that every format is read alike."""

import re

_MISSING = {"", "-", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "unknown"}
_POSITIVE = re.compile(r"p|pos.*|\+|\+ve|\+1|1\+")
_NEGATIVE = re.compile(r"n|neg.*|-|-ve|-1|1-")


def is_missing(text: str) -> bool:
    """Whether this is how some program writes "no value".

    Not for ids, where NA is a name, nor for a polarity, where "-" is negative.
    """
    return text.lower() in _MISSING


def parse_polarity(text: str) -> bool | None:
    """True for positive, False for negative, and None for a missing value or any other text.

    >>> parse_polarity("ESI+"), parse_polarity("-"), parse_polarity("N/A")
    (True, False, None)
    """
    word = text.strip().lower().removeprefix("esi").removesuffix("mode").strip()
    if _POSITIVE.fullmatch(word):
        return True
    if _NEGATIVE.fullmatch(word):
        return False
    return None


def prior_column(name: str) -> str:
    """Where a table keeps one of the user's priors, so that it cannot clash with a column of ours."""
    return f"prior.{name}"
