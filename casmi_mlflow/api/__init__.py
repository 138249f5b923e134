"""The public verbs: configure, compute, log.

Each takes Hydra overrides as strings or as keywords, and returns a `Result`.
"""

from casmi_mlflow.api.comparing import compare, ledger, verify_ledger
from casmi_mlflow.api.diagnosing import audit, ladder, transfer
from casmi_mlflow.api.evaluating import evaluate
from casmi_mlflow.api.result import Result
from casmi_mlflow.api.splitting import export, split
from casmi_mlflow.api.sweeping import sweep

__all__ = [
    "Result",
    "audit",
    "compare",
    "evaluate",
    "export",
    "ladder",
    "ledger",
    "split",
    "sweep",
    "transfer",
    "verify_ledger",
]
