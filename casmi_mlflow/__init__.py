"""Tell whether a change to an MS/MS spectrum-to-structure method is real.

MLflow imports this package whenever it is itself imported, so every name here loads on first use.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "CasmiError": "runtime.errors",
    "metric_key": "chem.keys",
    "find_analogs": "chem.analogs",
    **dict.fromkeys(["Scorer", "Query", "Candidates"], "scorers.contract"),
    "TrainingView": "scorers.training",
    **dict.fromkeys(["evaluate", "split", "export", "compare", "sweep", "Result"], "api"),
    **dict.fromkeys(["audit", "ladder", "transfer", "ledger", "verify_ledger"], "api"),
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
