"""The public verbs: configure, compute, log.

Each takes Hydra overrides as strings or as keywords, and returns a `Result`.
"""

from casmi_mlflow.api.bookkeeping import acknowledge_loss, ledger, merge_ledger, sync, verify_ledger
from casmi_mlflow.api.caching import cache
from casmi_mlflow.api.comparing import compare
from casmi_mlflow.api.diagnosing import audit, ladder, transfer
from casmi_mlflow.api.evaluating import evaluate
from casmi_mlflow.api.reproducing import reproduce
from casmi_mlflow.api.result import Result
from casmi_mlflow.api.splitting import export, split
from casmi_mlflow.api.sweeping import sweep

__all__ = [
    "Result",
    "acknowledge_loss",
    "audit",
    "cache",
    "compare",
    "evaluate",
    "export",
    "ladder",
    "ledger",
    "merge_ledger",
    "reproduce",
    "split",
    "sweep",
    "sync",
    "transfer",
    "verify_ledger",
]
