"""The public verbs: configure, compute, log.

Each takes Hydra overrides as strings or as keywords, and returns a `Result`.
"""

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

__all__ = [
    "Result",
    "acknowledge_loss",
    "audit",
    "benchmark",
    "cache",
    "compare",
    "evaluate",
    "explain",
    "export",
    "ladder",
    "ledger",
    "merge_ledger",
    "predict",
    "register",
    "reproduce",
    "split",
    "sweep",
    "sync",
    "table",
    "transfer",
    "verify_ledger",
]
