"""Telling a store that did not answer, and may later, from one that refused."""

import re

from mlflow.exceptions import MlflowException
from requests import RequestException
from sqlalchemy.exc import OperationalError

from casmi_mlflow.runtime.errors import CasmiError, machine_fault
from casmi_mlflow.tracking.store import TrackingStore

#: MLflow calls a status that it has no name for an internal error, and keeps the number only in its message.
_CLIENT_ERROR = re.compile(r"\b(4\d\d) Client Error|with error code (4\d\d)\b")
_TRY_AGAIN = ("408", "429")
_LONGEST_CAUSE = 300  # a proxy may answer with a whole page


def is_outage(store: TrackingStore, error: BaseException) -> bool:
    if store.file or machine_fault(error):
        return False
    if status := _CLIENT_ERROR.search(str(error)):
        return (status[1] or status[2]) in _TRY_AGAIN
    if isinstance(error, MlflowException):
        return error.error_code in ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "DEADLINE_EXCEEDED")
    return isinstance(error, ConnectionError | OperationalError | RequestException)


def not_logged(store: TrackingStore, what: str, error: BaseException) -> CasmiError:
    if fault := machine_fault(error):
        return CasmiError(fault)
    if isinstance(error, ImportError):
        return CasmiError(
            f"MLflow needs the package {error.name} to store {what} at this experiment's artifact location. "
            "Install it with pip."
        )
    cause = " ".join(str(getattr(error, "orig", error)).split())[:_LONGEST_CAUSE].rstrip(".")
    if is_outage(store, error):
        return CasmiError(f"The MLflow store at {store.uri} did not answer when sent {what}: {cause}.")
    return CasmiError(
        f"The MLflow store at {store.uri} refused {what}: {cause}. Check your permissions, and its limits on "
        "size."
    )
