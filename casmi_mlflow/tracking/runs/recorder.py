"""Writing one MLflow run, to its store or else to an outbox. It counts only once it is tagged complete."""

import json
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.utils.file_utils import local_file_uri_to_path

from casmi_mlflow.runtime.files import RUNS, read_json, remove, require_format, scratch_folder, write_json
from casmi_mlflow.runtime.masking import masked, masked_tree, without_password
from casmi_mlflow.runtime.messages import CasmiError, machine_fault, warn
from casmi_mlflow.runtime.processes import process_mark
from casmi_mlflow.runtime.settings import flatten
from casmi_mlflow.tracking import provenance
from casmi_mlflow.tracking.descriptions import LONGEST_TAG
from casmi_mlflow.tracking.runner import OWN_RUN, UNNAMED
from casmi_mlflow.tracking.store import TrackingStore, is_outage, not_logged

FORMAT = 4
KIND, COMPLETE, ERROR, PARENT = "casmi.kind", "casmi.complete", "casmi.error", "mlflow.parentRunId"
ASKED = "casmi.asked"  # when the run was last started or resumed
PROCESS = "casmi.process"
PENDING = RUNS / "pending"
_CALLS = "calls.json"


@dataclass
class Outbox:
    """``calls`` holds the name and the arguments of each call to a `Recorder` that is still to be made.

    ``refused`` says why the store would not take them. Those are sent again only when the user asks.
    """

    store: str
    run_id: str
    experiment_id: str
    calls: list[Any] = field(default_factory=list)
    refused: str = ""

    @property
    def folder(self) -> Path:
        return PENDING / self.run_id

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    @property
    def refusal(self) -> str:
        return f"{self.refused} The result is kept in {self.folder}. Once that is mended, run `casmi sync`."

    def add(self, name: str, arguments: list[Any]) -> None:
        if name == "artifacts":
            shutil.copytree(arguments[0], self.artifacts, dirs_exist_ok=True)
            arguments = []
        self.calls.append([name, arguments])

    def save(self) -> None:
        content = {"format": FORMAT, **vars(self), "store": without_password(self.store)}
        write_json(self.folder / _CALLS, content)


def waiting_for(store: str) -> list[Outbox]:
    boxes = []
    for path in sorted(PENDING.glob(f"*/{_CALLS}")):
        content = read_json(path)
        require_format(content.pop("format"), FORMAT, f"The result in {path.parent}")
        boxes.append(Outbox(**content))
    return [box for box in boxes if box.store == without_password(store)]


def _or_later(what: str) -> Callable[[Callable[..., None]], Any]:
    """Once the store has failed to take one, such calls go to the outbox. Their arguments are JSON."""

    def decorate(write: Callable[..., None]) -> Any:
        @wraps(write)
        def call(recorder: "Recorder", *arguments: Any) -> None:
            if recorder.outbox is None:
                try:
                    return write(recorder, *arguments)
                except Exception as error:
                    recorder.outbox = _outbox_after(recorder, what, error)
            recorder.outbox.add(write.__name__, list(arguments))

        return call

    return decorate


def _outbox_after(recorder: "Recorder", what: str, error: Exception) -> Outbox:
    """Open an outbox after a failure, or raise where going on would not save any work."""
    store, failure = recorder.store, not_logged(recorder.store, what, error)
    box = Outbox(store.uri, recorder.run_id, recorder.experiment_id)
    if is_outage(store, error) and (recorder.keeps_results or recorder.has_result):
        warn(f"The MLflow store at {store.uri} does not answer. The work goes on.")
    elif recorder.has_result and not machine_fault(error):
        box.refused = str(failure)
    else:
        raise failure from error
    return box


@dataclass
class Recorder:
    """``inherited`` says that `mlflow run` made the run, and ``named`` that its --run-name was given.

    One that ``keeps_results`` outlasts an outage: it fills its ``outbox``, which a later command sends.
    One that ``has_result`` does so after a refusal too, and fails only once all is kept.
    """

    store: TrackingStore
    run_id: str
    experiment_id: str
    inherited: bool = False
    named: bool = False
    keeps_results: bool = False
    has_result: bool = False
    outbox: Outbox | None = None
    #: The outbox is being filled on purpose, and not because the store has failed.
    holds_back: bool = False
    #: These four are known here, so that nothing has to be read back during an outage.
    run_name: str = ""
    started: int = 0
    kind: str = ""
    given_tags: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, store: TrackingStore, run: Any) -> "Recorder":
        info = run.info
        known = {"run_name": info.run_name, "started": info.start_time, "kind": run.data.tags.get(KIND, "")}
        return cls(store, info.run_id, info.experiment_id, **known)

    @classmethod
    def start(cls, store: TrackingStore, kind: str) -> "Recorder":
        code = provenance.code_state()
        tags = {KIND: kind, ASKED: time.time_ns(), "casmi.format": FORMAT, "mlflow.user": provenance.user()}
        tags |= {"mlflow.source.git.commit": code["commit"], "casmi.git.dirty": code["dirty"]}
        tags |= {"casmi.git.changes": code["changes"], PROCESS: process_mark()}
        tags |= {f"casmi.version.{name}": version for name, version in provenance.versions().items()}
        if given := os.environ.pop(OWN_RUN, None):
            recorder = cls.of(store, store.client.get_run(given))
            recorder.inherited, recorder.named, recorder.kind = True, recorder.run_name != UNNAMED, kind
            recorder.tags(tags)
            return recorder
        tags |= {"mlflow.source.name": f"casmi {kind}", "mlflow.source.type": "LOCAL"}
        return cls.of(store, store.client.create_run(store.experiment_id, tags=_texts(tags)))

    @property
    def url(self) -> str:
        return self.store.link(self.experiment_id, self.run_id)

    @property
    def run(self) -> Any:
        return self.store.client.get_run(self.run_id)

    @property
    def is_complete(self) -> bool:
        return COMPLETE in self.run.data.tags

    def name(self, chosen: str | None, label: str) -> None:
        if chosen or not self.named:
            self.run_name = chosen or f"{label}-{self.run_id[:6]}"
            self._rename(self.run_name)

    def tags(self, tags: Mapping[str, Any]) -> None:
        self.given_tags |= (texts := _texts(tags))
        self._log_tags(texts)

    def params(self, tree: Mapping[str, Any]) -> None:
        self._log_params(_params(tree))

    def metrics(self, tree: Mapping[str, Any], datasets: dict[str, str] | None = None) -> None:
        """Log every finite number of a nested mapping, named by its path, and linked to its ``datasets``."""
        self._log_metrics(_numbers(tree), datasets)

    @_or_later("the experiment's saved view")
    def experiment_tag(self, name: str, value: str) -> None:
        self.store.client.set_experiment_tag(self.experiment_id, name, value)

    @_or_later("the run's inputs")
    def dataset(self, name: str, digest: str, source: str, context: str, profile: str | None = None) -> None:
        dataset = Dataset(name, digest, "local", json.dumps({"uri": source}), profile=profile)
        tag = InputTag("mlflow.data.context", context)
        self.store.client.log_inputs(self.run_id, [DatasetInput(dataset, [tag])])

    def child(self, kind: str, name: str, tags: Mapping, params: Mapping, metrics: Mapping) -> None:
        """Log a whole run under this one. It has FAILED if its tags hold an error."""
        all_tags = _texts({KIND: kind, "casmi.format": FORMAT, PARENT: self.run_id, **tags})
        status = "FAILED" if ERROR in all_tags else "FINISHED"
        self._log_child(name, all_tags, _params(params), _numbers(metrics), status)

    @_or_later("the run's files")
    def artifacts(self, folder: Path) -> None:
        self.store.client.log_artifacts(self.run_id, str(folder))

    def file(self, name: str, content: bytes) -> None:
        with scratch_folder() as folder:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
            self.artifacts(folder)

    def local_artifact(self, name: str) -> Path | None:
        folder = self.outbox.artifacts if self.outbox else local_artifacts(self.store, self.run)
        return (folder / name).resolve() if folder and (folder / name).is_file() else None

    def finish(self, seal: str = "true") -> None:
        self.tags({COMPLETE: seal})
        self.end("FINISHED")

    def end(self, status: str) -> None:
        self._set_status(status)
        if (box := self.outbox) is None:
            return
        box.save()
        if self.holds_back:
            return
        if box.refused:
            self.outbox, self.has_result, self.keeps_results = None, False, False
            raise CasmiError(box.refusal)
        warn(
            f"The result is kept in {box.folder}. Once the store is back, the next command here logs it; "
            "`casmi sync` does nothing else."
        )

    def continue_in(self, other: Any) -> None:
        """Give this run up for another that already stands for the same work."""
        if self.inherited:
            self.tags({KIND: "pointer", "casmi.continued_in": other.info.run_id})
        else:
            self.store.client.delete_run(self.run_id)
        info = other.info
        self.run_id, self.experiment_id = info.run_id, info.experiment_id
        self.run_name, self.started = info.run_name, info.start_time
        self.tags({ASKED: time.time_ns(), PROCESS: process_mark()})
        if COMPLETE not in other.data.tags:
            self.store.client.update_run(self.run_id, status="RUNNING")
            if ERROR in other.data.tags:
                self.store.client.delete_tag(self.run_id, ERROR)

    @_or_later("the run's name")
    def _rename(self, name: str) -> None:
        self.store.client.update_run(self.run_id, name=name)

    @_or_later("the run's tags")
    def _log_tags(self, tags: dict[str, str]) -> None:
        self.store.client.log_batch(self.run_id, tags=[RunTag(*item) for item in tags.items()])

    @_or_later("the run's parameters")
    def _log_params(self, params: dict[str, str]) -> None:
        logged = self.run.data.params  # `mlflow run` logs its own, and MLflow refuses a second value
        new = [Param(name, value) for name, value in params.items() if name not in logged]
        self.store.client.log_batch(self.run_id, params=new)

    @_or_later("the run's metrics")
    def _log_metrics(self, numbers: dict[str, float], datasets: dict[str, str] | None = None) -> None:
        self.store.client.log_batch(self.run_id, metrics=_metrics(numbers, datasets or {}))

    @_or_later("a child run")
    def _log_child(
        self, name: str, tags: dict[str, str], params: dict[str, str], numbers: dict[str, float], status: str
    ) -> None:
        client = self.store.client
        run_id = client.create_run(self.experiment_id, tags=tags, run_name=name).info.run_id
        client.log_batch(run_id, _metrics(numbers, {}), [Param(*item) for item in params.items()])
        client.set_terminated(run_id, status)

    @_or_later("the run's status")
    def _set_status(self, status: str) -> None:
        self.store.client.set_terminated(self.run_id, status)


def local_artifacts(store: TrackingStore, run: Any) -> Path | None:
    """Return the folder of a run's artifacts, if they are files on this machine."""
    is_local = not store.remote and run.info.artifact_uri.startswith(("file:", "/"))
    return Path(local_file_uri_to_path(run.info.artifact_uri)) if is_local else None


@contextmanager
def recording(store: TrackingStore, kind: str) -> Iterator[Recorder]:
    """Open a run that ends FAILED or KILLED, with the cause, unless it is finished."""
    recorder = Recorder.start(store, kind)
    try:
        yield recorder
    except BaseException as error:
        with suppress(Exception):  # a store that is down, or on a full disk, must not hide the cause
            recorder.has_result = False
            if recorder.outbox and recorder.outbox.refused:  # cut short, so it is no result
                remove(recorder.outbox.folder)
                recorder.outbox = None
            if recorder.outbox or not recorder.is_complete:  # another worker may have finished it
                recorder.tags({ERROR: machine_fault(error) or str(error) or type(error).__name__})
                recorder.end("FAILED" if isinstance(error, Exception) else "KILLED")
        raise


def _text(value: Any) -> str:
    return masked(value if isinstance(value, str) else json.dumps(value, default=str))[:LONGEST_TAG]


def _texts(tags: Mapping[str, Any]) -> dict[str, str]:
    return {name: _text(value) for name, value in tags.items() if value is not None}


def _params(tree: Mapping[str, Any]) -> dict[str, str]:
    params = flatten(masked_tree(tree)).items()
    return {re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:240]: _text(value) for name, value in params}


def _numbers(tree: Mapping[str, Any]) -> dict[str, float]:
    numbers = {name: value for name, value in flatten(tree, "/").items() if isinstance(value, int | float)}
    return {name: float(value) for name, value in numbers.items() if math.isfinite(value)}


def _metrics(numbers: Mapping[str, float], datasets: Mapping[str, str]) -> list[Any]:
    now = int(time.time() * 1000)
    links = {name: {"dataset_name": name, "dataset_digest": digest} for name, digest in datasets.items()}
    return [Metric(key, value, now, 0, **links.get(key.split("/")[0], {})) for key, value in numbers.items()]
