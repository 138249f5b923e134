"""A sweep's runs: one parent that every worker shares, a child for each trial, and what was searched."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from casmi_mlflow.comparison.differences import EarlierSweep
from casmi_mlflow.evaluation.value import MANIFEST, Swept, deciding_digest
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.tracking.descriptions import LONGEST_TAG, headline_metrics
from casmi_mlflow.tracking.runs.loading import load_json
from casmi_mlflow.tracking.runs.recorder import ERROR, PARENT, Recorder
from casmi_mlflow.tracking.store import TrackingStore

SWEEP, SWEPT, SWEPT_ON = "casmi.sweep", "casmi.swept", "casmi.swept_on"
_TRIAL = "casmi.trial"
_SEARCHED = "swept.json"


def join_sweep(recorder: Recorder, key: str, searched: Sequence[Swept], molecules: str) -> None:
    """Go on in the run of the sweep with this key, or become it. ``molecules`` is their `deciding_digest`."""
    if earlier := list(recorder.store.search(f"tags.`{SWEEP}` = '{key}'")):
        recorder.continue_in(earlier[-1])
        return
    # Before any trial, as a killed sweep has looked too.
    listed = [parameter.to_json() for parameter in searched]
    text = json.dumps(listed)
    recorder.file(_SEARCHED, text.encode())
    in_a_tag = text if len(text) <= LONGEST_TAG else f"see the artifact {_SEARCHED}"
    recorder.tags({SWEPT: in_a_tag, SWEPT_ON: molecules, SWEEP: key})


def sweeps_on(store: TrackingStore, molecules: pd.DataFrame, started: int) -> list[EarlierSweep]:
    """Return each earlier sweep on the same deciding molecules, oldest first, deleted or not."""
    runs = store.search(f"tags.`{SWEPT_ON}` = '{deciding_digest(molecules)}'", deleted_too=True)
    earlier = [run for run in runs if run.info.start_time < started][::-1]
    return [EarlierSweep(run.info.run_id, [Swept(**one) for one in _searched(store, run)]) for run in earlier]


def _searched(store: TrackingStore, run: Any) -> list[dict[str, Any]]:
    text = run.data.tags[SWEPT]
    with suppress(ValueError):
        return json.loads(text)
    if not text.startswith("["):
        return load_json(store, run, _SEARCHED)
    # The first release cut a long list off. A sweep that finished has all of it among its results.
    try:
        return load_json(store, run, MANIFEST)["cross_fitted"]
    except CasmiError:
        return list(_whole_items(text))


def _whole_items(cut_list: str) -> Iterator[dict[str, Any]]:
    position = 0
    with suppress(ValueError):
        while True:
            item, position = json.JSONDecoder().raw_decode(cut_list, cut_list.index("{", position))
            yield item


def trial_name(study: Any, trial: Any) -> str:
    return f"{study.part}-{trial.number}"


def log_trial(recorder: Recorder, stratum: str, study: Any, trial: Any) -> None:
    if error := study.error(trial):
        warn(f"Trial {trial.number} of {study.part} failed: {error}")
    name, score = trial_name(study, trial), {} if trial.value is None else {f"{stratum}/mrr": trial.value}
    metrics = {"objective": trial.value, **score, **headline_metrics(score, stratum)}
    tags = {_TRIAL: name, "casmi.study": study.part, ERROR: error}
    recorder.child("trial", name, tags, trial.params, metrics)


def logged_trials(recorder: Recorder) -> dict[str, str]:
    """Return each trial's run id by name, and delete those that a kill left unfinished or doubled."""
    children: dict[str, str] = {}
    trials = f"tags.`{PARENT}` = '{recorder.run_id}' AND tags.`{_TRIAL}` LIKE '%'"
    for run in list(recorder.store.search(trials)):
        name = run.data.tags[_TRIAL]
        if run.info.status == "RUNNING" or name in children:
            recorder.store.client.delete_run(run.info.run_id)
        else:
            children[name] = run.info.run_id
    return children
