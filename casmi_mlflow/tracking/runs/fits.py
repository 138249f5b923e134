"""A run's fits in MLflow. What a scorer logs in `fit` lands in a child run, which a cache hit links to."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Metric
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from casmi_mlflow.runtime.cache import KeyValueStore
from casmi_mlflow.runtime.files import RUNS
from casmi_mlflow.runtime.journal import Journal
from casmi_mlflow.runtime.masking import masked
from casmi_mlflow.runtime.messages import CasmiError, say, warn
from casmi_mlflow.runtime.processes import environment, process_mark
from casmi_mlflow.tracking.plugin import FitTags
from casmi_mlflow.tracking.runs.recorder import KIND, PARENT, PROCESS, Recorder
from casmi_mlflow.tracking.store import TrackingStore, preferences

FIT = "fit"
_FIT_ID = "casmi.fit_id"
#: By a cached result's name, the runs that were logged while it was made.
_LOGGED = KeyValueStore(RUNS / "fit_runs.sqlite")


@dataclass
class FitLog(Journal):
    """Without a ``recorder`` the fits' runs have no parent, and nothing else is kept."""

    store: TrackingStore
    recorder: Recorder | None = None
    #: A row for each fit's run: ``stratum``, ``seed``, ``run_id``, ``url`` and whether it was ``cached``.
    runs: list[dict[str, Any]] = field(default_factory=list)
    _is_new: dict[str, bool] = field(default_factory=dict)
    _has_reused: bool = False

    @contextmanager
    def fitting(self, questions: str, seed: int, tuned: Mapping[str, Any]) -> Iterator[None]:
        self._is_new = {}
        values = "".join(f" {key.removeprefix('scorer.')}={value}" for key, value in tuned.items())
        tags = {
            KIND: FIT,
            _FIT_ID: uuid.uuid4().hex,
            PROCESS: process_mark(),
            "mlflow.runName": masked(f"fit-{questions}-seed_{seed}{values}")[:200],
            "casmi.stratum": questions,
            "casmi.seed": str(seed),
        } | ({PARENT: self.recorder.run_id} if self.recorder else {})
        with self._receiving(tags):
            yield
        if self._is_new and not any(self._is_new.values()) and not self._has_reused:
            self._has_reused = True
            say("Reusing cached fits, as nothing that they rest on has changed")
        own = self._runs_tagged(tags) if FitTags.were_used else []
        for experiment_id, run_id in own:
            Recorder(self.store, run_id, experiment_id).params(tuned)
        self._link(questions, seed, own)

    @contextmanager
    def _receiving(self, tags: dict[str, str]) -> Iterator[None]:
        """MLflow starts a run at the first call that needs one, so a fit that logs nothing makes none."""
        outer, status = mlflow.active_run(), "FAILED"
        variables = {"MLFLOW_TRACKING_URI": self.store.uri, "MLFLOW_EXPERIMENT_ID": self.store.experiment_id}
        with environment(variables), preferences(), FitTags.given(tags):
            if outer:  # the caller's own, where every fit would log the same names
                mlflow.start_run(nested=True, experiment_id=self.store.experiment_id)
                mlflow.set_tags(tags)
            try:
                yield
                status = "FINISHED"
            except KeyboardInterrupt:
                status = "KILLED"
                raise
            finally:
                while (active := mlflow.active_run()) and active is not outer:
                    mlflow.end_run(status)

    def _runs_tagged(self, tags: dict[str, str]) -> list[list[str]]:
        runs = list(self.store.search(f"tags.`{_FIT_ID}` = '{tags[_FIT_ID]}'"))[::-1]
        return [[run.info.experiment_id, run.info.run_id] for run in runs]

    def _link(self, questions: str, seed: int, own: list[list[str]]) -> None:
        if own:
            _LOGGED.put((name, json.dumps(own)) for name, is_new in self._is_new.items() if is_new)
        found = [name for name, is_new in self._is_new.items() if not is_new]
        earlier = _LOGGED.get(found).values() if found and _LOGGED.path.exists() else ()
        for experiment_id, run_id in (*own, *(run for text in earlier for run in json.loads(text))):
            if all(row["run_id"] != run_id for row in self.runs):
                where = {"run_id": run_id, "url": self.store.link(experiment_id, run_id)}
                cached = [experiment_id, run_id] not in own
                self.runs.append({"stratum": questions, "seed": seed, **where, "cached": cached})

    def cached(self, name: str, is_new: bool) -> None:
        self._is_new.setdefault(name, is_new)

    def tracked(self, folder: Path) -> None:
        try:
            theirs = mlflow.MlflowClient(folder.resolve().as_uri())
            ids = [experiment.experiment_id for experiment in theirs.search_experiments()]
            for run in theirs.search_runs(ids, order_by=["start_time"]):
                self._copy(theirs, run)
        except (MlflowException, CasmiError) as error:  # the fit itself is whole
            warn(f"What the program logged stays in {folder}, as it could not be copied: {error}")

    def _copy(self, theirs: Any, run: Any) -> None:
        client = self.store.client
        copy = Recorder.of(self.store, client.create_run(self.store.experiment_id, tags=FitTags().tags()))
        copy.tags({name: text for name, text in run.data.tags.items() if not name.startswith("mlflow.")})
        copy.params(run.data.params)
        for name in run.data.metrics:
            curve = theirs.get_metric_history(run.info.run_id, name)
            client.log_batch(copy.run_id, [Metric(name, p.value, p.timestamp, p.step) for p in curve])
        copy.artifacts(Path(local_file_uri_to_path(run.info.artifact_uri)))
        copy.end("KILLED" if run.info.status == "RUNNING" else run.info.status)

    def output(self, name: str, log: Path) -> None:
        if self.recorder:
            with log.open(encoding="utf-8", errors="replace") as lines:
                self.recorder.file(f"program/{name}.log", "".join(map(masked, lines)).encode())

    def log(self) -> None:
        """Log for each stratum and seed the ids of its fits' runs."""
        assert self.recorder
        ids = defaultdict(list)
        for row in self.runs:
            ids[f"casmi.fit.{row['stratum']}.seed_{row['seed']}"].append(row["run_id"])
        if ids:
            self.recorder.tags({name: " ".join(own) for name, own in ids.items()})
