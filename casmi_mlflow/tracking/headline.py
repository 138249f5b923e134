"""The few metrics that say most, copied under names that MLflow's alphabetical lists put first."""

import re
from collections.abc import Mapping

from casmi_mlflow.stats.protocol import PROTOCOL

_COPY = re.compile(r"\d_(\w+)/(\w+)")


def headline_metrics(metrics: Mapping[str, float], deciding: str = PROTOCOL.deciding) -> dict[str, float]:
    """
    >>> headline_metrics({"s_np/mrr": 0.4, "s_np_tims/mrr": 0.5, "s_np_tims/se": 0.02})
    {'1_mrr/s_np_tims': 0.5, '2_mrr/s_np': 0.4}
    """
    return {copy: metrics[_source(copy)] for copy in headline_names(deciding) if _source(copy) in metrics}


def headline_names(deciding: str = PROTOCOL.deciding) -> list[str]:
    guards = [f"2_mrr/{guard.name}" for guard in PROTOCOL.guards if deciding == PROTOCOL.deciding]
    return [f"1_mrr/{deciding}", *guards, f"3_mrr_standardised/{deciding}", "4_mrr/mixture"]


def is_true_copy(name: str, metrics: Mapping[str, float]) -> bool:
    """Such a metric adds nothing to a run, so an earlier release's run can be given it."""
    return bool(_COPY.fullmatch(name)) and metrics.get(_source(name)) == metrics[name]


def _source(copy: str) -> str:
    return _COPY.sub(r"\2/\1", copy)
