"""What MLflow's UI opens on: a saved table of each split's evaluations, and the tags that it shows."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mlflow.exceptions import MlflowException

from casmi_mlflow.comparison.ledger import Ledger
from casmi_mlflow.comparison.records import Confirmation
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.stats.protocol import protocol_of
from casmi_mlflow.tracking.descriptions import (
    ABOUT,
    BASELINE_NAME,
    CHAMPION_TAG,
    OUTCOME,
    TITLE_TAG,
    description_tags,
    headline_metrics,
    headline_names,
    view_key,
)
from casmi_mlflow.tracking.runs.loading import EVALUATION, SPLIT
from casmi_mlflow.tracking.runs.recorder import COMPLETE, KIND, Recorder
from casmi_mlflow.tracking.store import TrackingStore

#: MLflow keeps a browser's columns in the browser, where no link can set them.
KEEPING_COLUMNS = 'To keep the table\'s columns after Back or a reload, press "Override saved view" once.'
_CONFIRMATION = "casmi.confirmation"
_SHOWN_TAGS = (TITLE_TAG, OUTCOME, _CONFIRMATION, BASELINE_NAME, "casmi.verdict")


def saved_view(split: str, kind: str, deciding: str) -> tuple[str, str]:
    """Return the tag's name and value, for the finished runs of one kind on a split or test set."""
    metrics = [f"metrics.`{name}`" for name in headline_names(deciding)]
    tags = [f"tags.`{name}`" for name in _SHOWN_TAGS if kind == "evaluation"]
    columns = [metrics[0], *tags, *metrics[1:]]
    tagged = f"tags.`{SPLIT}` = '{split}' AND tags.`{KIND}` = '{kind}'"
    view = {
        "searchFilter": f"{tagged} AND attributes.status = 'FINISHED'",
        "orderByKey": metrics[0],
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": columns,
    }
    return f"mlflow.sharedViewState.{view_key(split)}", json.dumps(view)


def _tag(store: TrackingStore, run: Any, tags: Mapping[str, Any]) -> None:
    """Tag an evaluation and show that. An earlier release's table has no column for our later tags."""
    (recorder := Recorder.of(store, run)).tags(tags)
    deciding = protocol_of(run.data.metrics).deciding
    recorder.experiment_tag(*saved_view(run.data.tags[SPLIT], EVALUATION, deciding))
    describe(store, recorder.run)


def describe(store: TrackingStore, run: Any) -> None:
    info, data = run.info, run.data
    judgements = _judgements(store, info.run_id) if data.tags.get(KIND) == EVALUATION else []
    if tags := description_tags(info.run_id, info.experiment_id, data.metrics, data.tags, judgements):
        Recorder.of(store, run).tags(tags)


def _judgements(store: TrackingStore, run_id: str) -> list[Any]:
    """List the comparisons and confirmations of a run, on either side, that came to a result."""
    found = {
        run.info.run_id: run
        for role in ("baseline", "candidate")
        for run in store.search(f"params.{role} = '{run_id}' AND tags.`{KIND}` LIKE '%'")
        if run.data.tags.keys() & {"casmi.verdict", ABOUT}
    }
    return sorted(found.values(), key=lambda run: -run.info.start_time)


def refresh_views(store: TrackingStore, ledger: Ledger) -> None:
    """Mark the champions, and give the first release's evaluations what later ones are logged with."""
    names = ledger.names()
    where = f"tags.`{KIND}` = '{EVALUATION}' AND tags.`casmi.format` = '1' AND tags.`{COMPLETE}` LIKE '%'"
    for run in list(store.search(where)):
        if headline_names()[0] not in run.data.metrics:
            _tag(store, run, {BASELINE_NAME: names.get(run.data.tags.get("casmi.baseline"))})
            Recorder.of(store, run).metrics(headline_metrics(run.data.metrics))
    _mark_champions(store, ledger)
    _mark_confirmed(store, ledger)


def show_opening(store: TrackingStore, entry: Confirmation) -> None:
    with suppress(CasmiError, MlflowException):  # the set is spent, so nothing may hide its result
        refresh_views(store, Ledger.read())
        for run in (entry.baseline, entry.candidate):
            describe(store, store.client.get_run(run.run_id))


def latest_table(store: TrackingStore, port: int | None) -> str:
    """Return the address of the latest evaluation's split, or of all runs if there is none."""
    where = f"tags.`{KIND}` = '{EVALUATION}' AND tags.`{COMPLETE}` LIKE '%'"
    if (run := next(store.search(where, page=1), None)) is None:
        return store.link(store.experiment_id, port=port)
    return store.link(run.info.experiment_id, port=port, view=view_key(run.data.tags[SPLIT]))


def _mark_champions(store: TrackingStore, ledger: Ledger) -> None:
    """Put the tag on each title's holder, and take it off the others that this ledger knows."""
    rules: dict[str, list[str]] = {}
    for (_, rule), holders in sorted(ledger.history.titles().items()):
        if len(holders) == 1:
            rules.setdefault(min(holders), []).append(rule)
    tagged = {run.info.run_id: run.data.tags for run in store.search(f"tags.`{CHAMPION_TAG}` LIKE '%'")}
    for run_id in rules.keys() | (tagged.keys() & ledger.names().keys()):
        held = ", ".join(rules.get(run_id, []))
        wanted = {CHAMPION_TAG: held, TITLE_TAG: f"champion ({held})"}
        if wanted.items() <= tagged.get(run_id, {}).items() or not (run := store.get(run_id)):
            continue
        if held:
            _tag(store, run, wanted)
        else:
            for name in wanted.keys() & run.data.tags.keys():
                store.client.delete_tag(run_id, name)
            describe(store, store.get(run_id))


def _mark_confirmed(store: TrackingStore, ledger: Ledger) -> None:
    results = {entry.candidate.run_id: entry.result for entry in ledger.confirmations if not entry.reused}
    for run_id, result in results.items():
        if (run := store.get(run_id)) and run.data.tags.get(_CONFIRMATION) != result:
            _tag(store, run, {_CONFIRMATION: result})
