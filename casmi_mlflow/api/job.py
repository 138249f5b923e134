"""What the commands share: an open run, joined to the inputs that its config names."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from casmi_mlflow.api.from_run import Overrides, departures, input_files, listed, request_for
from casmi_mlflow.api.result import R, Tables
from casmi_mlflow.chem.keys import OTHER_RDKIT, PINNED_RDKIT, RDKIT_VERSION
from casmi_mlflow.comparison.differences import EarlierSweep
from casmi_mlflow.config.composition import as_yaml
from casmi_mlflow.config.given_tests import is_self_contained
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.schema import Config, sections_with, used_by
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.cache import in_use
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.journal import keeping
from casmi_mlflow.runtime.masking import masked_override
from casmi_mlflow.runtime.messages import warn
from casmi_mlflow.runtime.processes import running_a_scorer
from casmi_mlflow.runtime.settings import Effect
from casmi_mlflow.splits.split import Split
from casmi_mlflow.tracking.descriptions import NOTE, SIMULATED
from casmi_mlflow.tracking.ledger.mirror import CHAMPION
from casmi_mlflow.tracking.recipe import Snapshot
from casmi_mlflow.tracking.runs.fits import FitLog
from casmi_mlflow.tracking.runs.loading import (
    BENCHMARK,
    EVALUATION,
    LATEST,
    PREDICTION,
    SCORED,
    LoadedRun,
    find_run,
    load_run,
)
from casmi_mlflow.tracking.runs.publishing import links, log_library, log_pool, log_split, publish
from casmi_mlflow.tracking.runs.recorder import Recorder, recording
from casmi_mlflow.tracking.runs.recovery import recovered_store
from casmi_mlflow.tracking.runs.sweeps import sweeps_on
from casmi_mlflow.tuning.crossfit import building_on, require_same_halves, scored_out_of_fold

_KINDS = {"evaluate": EVALUATION, "sweep": EVALUATION, "predict": PREDICTION, "register": PREDICTION}


@dataclass
class Job:
    command: str
    recorder: Recorder
    inputs: Inputs
    #: The sweeps that had looked at the deciding molecules when this run began.
    sweeps: list[EarlierSweep] = field(default_factory=list)
    #: The run that ``from_run`` names, and how the method differs from that run's.
    source: LoadedRun | None = None
    departures: list[str] = field(default_factory=list)
    #: Where the run's files are gathered, within `artifacts`.
    folder: Path = field(init=False)
    _snapshot: Snapshot = field(init=False)

    @cached_property
    def fits(self) -> FitLog:
        return FitLog(self.recorder.store, self.recorder)

    @property
    def config(self) -> Config:
        return self.inputs.config

    @property
    def simulated(self) -> bool:
        return self.inputs.simulated

    @property
    def scorer_name(self) -> str:
        return self.inputs.request.choices["scorer"]

    @property
    def title_name(self) -> str:
        """A page calls the run by the user's name for it, or else by the scorer's."""
        return self.recorder.run_name if self.config.run_name or self.recorder.named else self.scorer_name

    def name_run(self, label: str) -> None:
        self.recorder.name(self.config.run_name, f"simulated-{label}" if self.simulated else label)

    def method(self) -> Method:
        """Make the configured method, under the parameters of ``from_sweep`` and of any best.yaml in it."""
        method = self.inputs.method()
        self._snapshot = Snapshot.take(method.identity)
        self.note_departures(method)
        if self.config.from_sweep is not None:
            store = self.recorder.store
            sweep = load_run(store, find_run(store, self.config.from_sweep))
            method = building_on(method, sweep.evaluation, sweep.name, self.inputs.request.typed_keys)
            require_same_halves(sweep.evaluation, sweep.name, self.inputs.split)
            self.recorder.tags({"casmi.from_sweep": sweep.run_id})
        if self.recorder.kind == EVALUATION:
            for record in self.inputs.request.sweeps:
                method = scored_out_of_fold(method, record, self.inputs.split)
        return method

    def note_departures(self, method: Method) -> list[str]:
        """Warn of each newly seen way in which the method differs from the source run's, and list them."""
        if not self.source:
            return []
        found = departures(self.recorder.store, self.source, self.inputs, method)
        if new := [name for name in found if name not in self.departures]:
            warn(f"This is not quite what {self.source.name} was judged as. It differs in: {', '.join(new)}.")
        self.departures += new
        return new

    def open_pool(self, split: Split | None = None) -> PreparedSplit:
        """Open the configured split, or this one, with its pool, and log them as this run's inputs."""
        prepared = self.inputs.prepared(split)
        log_library(self.recorder, self.inputs.library, self.inputs.data_name)
        if split is None:
            log_split(self.recorder, prepared.split)
            if not self.recorder.outbox:  # `compare` looks again in any case
                self.sweeps = sweeps_on(self.recorder.store, prepared.split.molecules, self.recorder.started)
        log_pool(self.recorder, prepared.pool, prepared.list_rules.catalogue)
        return prepared

    def tree(self, method: Method | None = None) -> dict[str, Any]:
        """Return the resolved config, with the method's parameters to ship."""
        tree = self.inputs.request.logged_tree()
        return tree | {"scorer": method.config()} if method else tree

    def log_config(self, method: Method | None, *own_sections: str) -> None:
        """Log as parameters all that can affect an evaluation, and the command's own sections."""
        choices, tree = self.inputs.request.choices, self.tree(method)
        sections = [*sections_with(Effect.SPLIT, Effect.RANKING, Effect.REPORT), *own_sections]
        self.recorder.params({group: choices[group] for group in ("data", "scorer", "casemix")})
        self.recorder.params({name: tree[name] for name in sections})

    @contextmanager
    def artifacts(self, method: Method | None = None) -> Iterator[None]:
        """Open `folder` for a finished piece of work. From here on, no failure of the store loses it."""
        self.recorder.has_result = True
        self.fits.log()
        with scratch_folder() as self.folder:
            (self.folder / "config.yaml").write_text(as_yaml(self.tree(method)), encoding="utf-8")
            if self.recorder.kind in SCORED:
                self._save_recipe()
            yield

    def _save_recipe(self) -> None:
        """Save all that `reproduce` needs besides the config."""
        is_object, overrides = self.inputs.request.scorer is not None, self.inputs.request.overrides
        typed = [masked_override(one) for one in overrides if not (is_object and one.startswith("scorer="))]
        self._snapshot.save(self.folder, ["casmi", self.command, *typed], input_files(self.inputs), is_object)

    def finish(self, kind: type[R], values: Mapping[str, Any], page: Page, tables: Tables) -> R:
        """End the run with its page, its tables and all in `folder`."""
        published = publish(self.recorder, self.folder, values, page, tables)
        return kind(published, f"{page.brief()}\n\n{links(self.recorder)}", tables, page)


@contextmanager
def open_job(command: str, overrides: Sequence[Overrides], settings: dict, **named: Any) -> Iterator[Job]:
    """Open the run before the config, so that bad input of any kind leaves a FAILED run.

    ``named`` are the command's own keyword arguments, which count as settings unless they are None.
    """
    settings = {name: value for name, value in named.items() if value is not None} | settings
    kind = _KINDS.get(command, command)
    with running_a_scorer(), recording(recovered_store(), kind) as recorder:
        recorder.keeps_results = True
        recorder.name(None, kind)
        request, source = request_for(recorder, command, listed(overrides), settings)
        used_by(command, request.overrides)
        job = Job(command, recorder, Inputs(request), source=source)
        if kind == BENCHMARK and is_self_contained(job.inputs):
            job.inputs = Inputs(request.without_data())
        job.name_run(job.scorer_name if kind in SCORED else kind)
        if recorder.run_name in (LATEST, CHAMPION):
            warn(
                f"`{recorder.run_name}` has a meaning of its own wherever a run is named, so you will have "
                "to give this run's id. Choose another run_name."
            )
        recorder.tags({"casmi.simulated": job.simulated, "casmi.rdkit_pinned": RDKIT_VERSION == PINNED_RDKIT})
        if job.simulated:
            recorder.tags({NOTE: SIMULATED})
        if RDKIT_VERSION != PINNED_RDKIT and kind not in SCORED:  # which have it among their own warnings
            warn(OTHER_RDKIT)
        # Logged now, so that a store that takes no files is found out before the work.
        recorder.file("config.yaml", as_yaml(job.tree()).encode())
        with keeping(job.fits), in_use(job.inputs.resources.cache_dir):
            yield job
