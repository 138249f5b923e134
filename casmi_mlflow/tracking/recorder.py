"""Writing one MLflow run. A run counts only once it is tagged complete, which is the last thing logged."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from mlflow.data.meta_dataset import MetaDataset
from mlflow.data.sources import LocalArtifactDatasetSource
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.utils.file_utils import local_file_uri_to_path

from casmi_mlflow.runtime.trees import flatten
from casmi_mlflow.tracking import provenance
from casmi_mlflow.tracking.names import legal
from casmi_mlflow.tracking.runner import OWN_RUN, UNNAMED
from casmi_mlflow.tracking.store import TrackingStore

FORMAT = 2
KIND, COMPLETE, ERROR, PARENT = "casmi.kind", "casmi.complete", "casmi.error", "mlflow.parentRunId"
ASKED = "casmi.asked"  # when the run was last started or resumed


@dataclass
class Recorder:
    """``inherited`` says that `mlflow run` made the run, and ``named`` that its --run-name was given."""

    LONGEST_TAG: ClassVar[int] = 5000  # and parameter; what is longer is cut

    store: TrackingStore
    run_id: str
    experiment_id: str
    inherited: bool = False
    named: bool = False

    @classmethod
    def start(cls, store: TrackingStore, kind: str) -> "Recorder":
        code = provenance.code_state()
        tags = {KIND: kind, ASKED: time.time_ns(), "casmi.format": FORMAT, "mlflow.user": provenance.user()}
        tags |= {"mlflow.source.git.commit": code["commit"], "casmi.git.dirty": code["dirty"]}
        tags |= {"casmi.git.changes": code["changes"]}
        tags |= {f"casmi.version.{name}": version for name, version in provenance.versions().items()}
        if given := os.environ.pop(OWN_RUN, None):
            info = store.client.get_run(given).info
            recorder = cls(store, given, info.experiment_id, inherited=True, named=info.run_name != UNNAMED)
            recorder.tags(tags)
            return recorder
        tags |= {"mlflow.source.name": f"casmi {kind}", "mlflow.source.type": "LOCAL"}
        run = store.client.create_run(store.experiment_id, tags=_texts(tags))
        return cls(store, run.info.run_id, store.experiment_id)

    @property
    def url(self) -> str:
        return self.store.link(self.experiment_id, self.run_id)

    @property
    def run(self) -> Any:
        return self.store.client.get_run(self.run_id)

    @property
    def started(self) -> int:
        return self.run.info.start_time

    @property
    def is_complete(self) -> bool:
        return COMPLETE in self.run.data.tags

    def name(self, chosen: str | None, label: str) -> None:
        if chosen or not self.named:
            self.store.client.update_run(self.run_id, name=chosen or f"{label}-{self.run_id[:6]}")

    def tags(self, tags: Mapping[str, Any]) -> None:
        self.store.client.log_batch(self.run_id, tags=[RunTag(*item) for item in _texts(tags).items()])

    def params(self, tree: Mapping[str, Any]) -> None:
        logged = self.run.data.params  # `mlflow run` logs its own, and MLflow refuses a second value
        flat = {legal(name): _text(value) for name, value in flatten(tree).items()}
        new = [Param(name, value) for name, value in flat.items() if name not in logged]
        self.store.client.log_batch(self.run_id, params=new)

    def metrics(self, tree: Mapping[str, Any]) -> None:
        """Every finite number of a nested mapping, named by its path."""
        self.store.client.log_batch(self.run_id, metrics=_metrics(tree))

    def dataset(self, name: str, digest: str, source: str, context: str) -> None:
        meta = MetaDataset(LocalArtifactDatasetSource(source), name, digest).to_dict()
        dataset = Dataset(meta["name"], meta["digest"], meta["source_type"], meta["source"])
        self.store.client.log_inputs(
            self.run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])]
        )

    def child(
        self,
        kind: str,
        name: str,
        tags: Mapping[str, Any],
        params: Mapping[str, Any],
        metrics: Mapping[str, Any],
        failed: bool = False,
    ) -> str:
        """Log a whole run under this one, and return its id."""
        client = self.store.client
        all_tags = {KIND: kind, "casmi.format": FORMAT, PARENT: self.run_id, **tags}
        run_id = client.create_run(self.experiment_id, tags=_texts(all_tags), run_name=name).info.run_id
        client.log_batch(run_id, _metrics(metrics), [Param(legal(k), _text(v)) for k, v in params.items()])
        client.set_terminated(run_id, "FAILED" if failed else "FINISHED")
        return run_id

    def artifacts(self, folder: Path) -> None:
        self.store.client.log_artifacts(self.run_id, str(folder))

    def local_artifact(self, name: str) -> Path | None:
        if self.store.remote:
            return None
        path = Path(local_file_uri_to_path(self.run.info.artifact_uri), name)
        return path.resolve() if path.is_file() else None

    def finish(self, seal: str = "true") -> None:
        self.tags({COMPLETE: seal})
        self.store.client.set_terminated(self.run_id, "FINISHED")

    def continue_in(self, other: Any) -> None:
        """Give this run up for another that already stands for the same work."""
        if self.inherited:
            self.tags({KIND: "pointer", "casmi.continued_in": other.info.run_id})
        else:
            self.store.client.delete_run(self.run_id)
        self.run_id, self.experiment_id = other.info.run_id, other.info.experiment_id
        self.tags({ASKED: time.time_ns()})
        if COMPLETE not in other.data.tags:
            self.store.client.update_run(self.run_id, status="RUNNING")
            if ERROR in other.data.tags:
                self.store.client.delete_tag(self.run_id, ERROR)


@contextmanager
def recording(store: TrackingStore, kind: str) -> Iterator[Recorder]:
    """A run that ends FAILED or KILLED, with the cause, unless it is finished."""
    recorder = Recorder.start(store, kind)
    try:
        yield recorder
    except BaseException as error:
        if not recorder.is_complete:  # another worker may have finished it
            recorder.tags({ERROR: str(error) or type(error).__name__})
            store.client.set_terminated(
                recorder.run_id, "FAILED" if isinstance(error, Exception) else "KILLED"
            )
        raise


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, default=str))[: Recorder.LONGEST_TAG]


def _texts(tags: Mapping[str, Any]) -> dict[str, str]:
    return {name: _text(value) for name, value in tags.items() if value is not None}


def _metrics(tree: Mapping[str, Any]) -> list[Any]:
    now = int(time.time() * 1000)
    numbers = {name: value for name, value in flatten(tree, "/").items() if isinstance(value, int | float)}
    return [Metric(name, float(value), now, 0) for name, value in numbers.items() if math.isfinite(value)]
