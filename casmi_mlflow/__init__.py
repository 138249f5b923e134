"""Tell whether a change to an MS/MS spectrum-to-structure method is real.

MLflow imports this package whenever it is itself imported, so every name here loads on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from casmi_mlflow.runtime import moved

if TYPE_CHECKING:  # what editors and type checkers see
    from casmi_mlflow.api.benchmarking import benchmark
    from casmi_mlflow.api.bookkeeping import acknowledge_loss, ledger, merge_ledger, sync, verify_ledger
    from casmi_mlflow.api.caching import cache
    from casmi_mlflow.api.comparing import compare
    from casmi_mlflow.api.confirming import confirm
    from casmi_mlflow.api.diagnosing import audit, ladder, transfer
    from casmi_mlflow.api.evaluating import evaluate
    from casmi_mlflow.api.explaining import explain
    from casmi_mlflow.api.predicting import predict, register
    from casmi_mlflow.api.reproducing import reproduce
    from casmi_mlflow.api.result import Result
    from casmi_mlflow.api.scoring import score
    from casmi_mlflow.api.splitting import export, split
    from casmi_mlflow.api.sweeping import sweep
    from casmi_mlflow.api.tabulating import table
    from casmi_mlflow.chem.analogs import find_analogs
    from casmi_mlflow.chem.fingerprints import fingerprints, unpack_fingerprints
    from casmi_mlflow.chem.keys import metric_key
    from casmi_mlflow.chem.mces.distance import mces_distance
    from casmi_mlflow.config.built_in import make_scorer
    from casmi_mlflow.runtime.errors import CasmiError
    from casmi_mlflow.scorers.framework.contract import Scorer
    from casmi_mlflow.scorers.framework.training import Fold, TrainingView
    from casmi_mlflow.scorers.framework.traits import Traits
    from casmi_mlflow.scorers.framework.values import Candidates, DatabaseView, Query, Spectrum

__version__ = "0.3.0"
__all__ = [
    "Candidates",
    "CasmiError",
    "DatabaseView",
    "Fold",
    "Query",
    "Result",
    "Scorer",
    "Spectrum",
    "TrainingView",
    "Traits",
    "acknowledge_loss",
    "audit",
    "benchmark",
    "cache",
    "compare",
    "confirm",
    "evaluate",
    "explain",
    "export",
    "find_analogs",
    "fingerprints",
    "ladder",
    "ledger",
    "make_scorer",
    "mces_distance",
    "merge_ledger",
    "metric_key",
    "predict",
    "register",
    "reproduce",
    "score",
    "split",
    "sweep",
    "sync",
    "table",
    "transfer",
    "unpack_fingerprints",
    "verify_ledger",
]  # fmt: skip

_HOMES = {
    "api.benchmarking": "benchmark", "api.caching": "cache", "api.comparing": "compare",
    "api.confirming": "confirm",
    "api.bookkeeping": "acknowledge_loss ledger merge_ledger sync verify_ledger",
    "api.diagnosing": "audit ladder transfer", "api.evaluating": "evaluate", "api.explaining": "explain",
    "api.predicting": "predict register", "api.reproducing": "reproduce", "api.result": "Result",
    "api.scoring": "score", "api.splitting": "export split", "api.sweeping": "sweep",
    "api.tabulating": "table", "chem.analogs": "find_analogs", "chem.keys": "metric_key",
    "chem.fingerprints": "fingerprints unpack_fingerprints", "chem.mces.distance": "mces_distance",
    "config.built_in": "make_scorer", "runtime.errors": "CasmiError", "scorers.framework.contract": "Scorer",
    "scorers.framework.training": "Fold TrainingView", "scorers.framework.traits": "Traits",
    "scorers.framework.values": "Candidates DatabaseView Query Spectrum",
}  # fmt: skip

moved.install()

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
