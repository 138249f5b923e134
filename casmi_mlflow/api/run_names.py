"""Telling the runs that a command names from the settings among them."""

from collections.abc import Sequence
from typing import Any

from casmi_mlflow.api.result import Result
from casmi_mlflow.config.uses import is_setting, key_of, rule_in
from casmi_mlflow.runtime.trees import is_within
from casmi_mlflow.tracking.ledger.titles import named_run
from casmi_mlflow.tracking.runs.loading import SCORED, runs_called
from casmi_mlflow.tracking.store import TrackingStore


def runs_and_settings(store: TrackingStore, arguments: Sequence[str | Result]) -> tuple[list[str], list[str]]:
    """A run may be called after a setting, such as ``pool.ppm=5``, but not after one of the rule."""
    texts = [each.run_id if isinstance(each, Result) else each for each in arguments]
    settings = [
        text
        for text in filter(is_setting, texts)
        if is_within(key_of(text), ["rule", "scenarios"]) or not runs_called(store, text)
    ]
    return [text for text in texts if text not in settings], settings


def scored_run(store: TrackingStore, run: str | Result, settings: Sequence[str]) -> Any:
    """An evaluation or a benchmark. ``rule=`` among the settings says whose champion is meant."""
    return named_run(store, run.run_id if isinstance(run, Result) else run, rule_in(settings), SCORED)
