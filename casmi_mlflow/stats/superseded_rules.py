"""The rules' earlier versions, frozen: `casmi ledger verify` recomputes a verdict by its own version."""

from typing import NamedTuple


class Superseded(NamedTuple):
    """A version makes only the named ``checks`` of today's rule, and gives proposals their full credit."""

    checks: tuple[str, ...]
    #: The ledger format that was written while this version was the latest. Using it then was no loosening.
    latest_in_format: int
    caps_swapped: bool = True


SUPERSEDED = {
    ("strata", 1): Superseded(("rankings", "method", "gain", "guards", "blind"), 1, caps_swapped=False),
    ("strata", 2): Superseded(("rankings", "method", "gain", "guards", "blind", "known"), 2),
    ("deployment", 1): Superseded(("rankings", "method", "gain", "blind"), 2),
}
