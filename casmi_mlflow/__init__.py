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
    from casmi_mlflow.api.diagnosing import audit, ladder, transfer
    from casmi_mlflow.api.evaluating import evaluate
    from casmi_mlflow.api.explaining import explain
    from casmi_mlflow.api.predicting import predict, register
    from casmi_mlflow.api.reproducing import reproduce
    from casmi_mlflow.api.result import Result
    from casmi_mlflow.api.splitting import export, split
    from casmi_mlflow.api.sweeping import sweep
    from casmi_mlflow.api.tabulating import table
    from casmi_mlflow.chem.analogs import find_analogs
    from casmi_mlflow.chem.fingerprints import fingerprints
    from casmi_mlflow.chem.keys import metric_key
    from casmi_mlflow.chem.mces.distance import mces_distance
    from casmi_mlflow.config.built_in import make_scorer
    from casmi_mlflow.runtime.errors import CasmiError
    from casmi_mlflow.scorers.framework.contract import Candidates, DatabaseView, Query, Scorer, Spectrum
    from casmi_mlflow.scorers.framework.training import Fold, TrainingView

__version__ = "0.2.0"
__all__ = [
    "Candidates", "CasmiError", "DatabaseView", "Fold", "Query", "Result", "Scorer", "Spectrum",
    "TrainingView", "acknowledge_loss", "audit", "benchmark", "cache", "compare", "evaluate", "explain",
    "export", "find_analogs", "fingerprints", "ladder", "ledger", "make_scorer", "mces_distance",
    "merge_ledger", "metric_key", "predict", "register", "reproduce", "split", "sweep", "sync", "table",
    "transfer", "verify_ledger",
]  # fmt: skip

#: Every other name is in `api`.
_HOMES = {
    "CasmiError": "runtime.errors",
    "make_scorer": "config.built_in",
    "find_analogs": "chem.analogs",
    "fingerprints": "chem.fingerprints",
    "Fold": "scorers.framework.training",
    "mces_distance": "chem.mces.distance",
    "metric_key": "chem.keys",
    "TrainingView": "scorers.framework.training",
    **dict.fromkeys(
        ["Candidates", "DatabaseView", "Query", "Scorer", "Spectrum"], "scorers.framework.contract"
    ),
}

moved.install()

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
