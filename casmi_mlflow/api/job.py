"""What the verbs share: an open run, joined to the inputs that its config names."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from casmi_mlflow.api.from_run import departures, input_files, request_for
from casmi_mlflow.api.result import Result
from casmi_mlflow.chem.keys import PINNED_RDKIT, RDKIT_VERSION
from casmi_mlflow.comparison.differences import EarlierSweep
from casmi_mlflow.config import Config, as_yaml
from casmi_mlflow.config.given_tests import is_self_contained
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.schema import sections_with, used_by
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.cache import in_use
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.journal import keeping
from casmi_mlflow.runtime.masking import masked_override
from casmi_mlflow.runtime.processes import no_silent_exit
from casmi_mlflow.runtime.progress import warn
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
from casmi_mlflow.tuning.crossfit import building_on, require_same_halves

Overrides = str | Sequence[str]
_KINDS = {"evaluate": EVALUATION, "sweep": EVALUATION, "predict": PREDICTION, "register": PREDICTION}
R = TypeVar("R", bound=Result)


@dataclass
class Job:
    recorder: Recorder
    inputs: Inputs
    #: The sweeps that had looked at the deciding molecules when this run began.
    sweeps: list[EarlierSweep] = field(default_factory=list)
    #: The run that ``from_run`` names, and how the method differs from that run's.
    source: LoadedRun | None = None
    departures: list[str] = field(default_factory=list)
    _snapshot: Snapshot | None = None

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
        """What a page calls the run: the user's name for it, or else the scorer's."""
        return self.recorder.run_name if self.config.run_name or self.recorder.named else self.scorer_name

    def name_run(self, label: str) -> None:
        self.recorder.name(self.config.run_name, f"simulated-{label}" if self.simulated else label)

    def method(self) -> Method:
        """The configured method, under the parameters of ``from_sweep`` if that is given."""
        method = self.inputs.method()
        self._snapshot = Snapshot.take(method.identity)
        self.note_departures(method)
        if self.config.from_sweep is None:
            return method
        store = self.recorder.store
        sweep = load_run(store, find_run(store, self.config.from_sweep))
        method = building_on(method, sweep.evaluation, sweep.name, self.inputs.request.typed_keys)
        require_same_halves(sweep.evaluation, sweep.name, self.inputs.split)
        self.recorder.tags({"casmi.from_sweep": sweep.run_id})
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

    def open_split(self) -> Split:
        """The configured split, logged as this run's input."""
        log_library(self.recorder, self.inputs.library, self.inputs.data_name)
        log_split(self.recorder, self.inputs.split)
        return self.inputs.split

    def open_pool(self, split: Split | None = None) -> PreparedSplit:
        """The configured split, or this one, with its pool. All are logged as this run's inputs."""
        prepared = self.inputs.prepared(split)
        log_library(self.recorder, self.inputs.library, self.inputs.data_name)
        if split is None:
            log_split(self.recorder, prepared.split)
            if not self.recorder.outbox:  # `compare` looks again in any case
                self.sweeps = sweeps_on(self.recorder.store, prepared.split.molecules, self.recorder.started)
        log_pool(self.recorder, prepared.pool, self.inputs.pool_settings.reference_path)
        return prepared

    def tree(self, method: Method | None = None) -> dict[str, Any]:
        """The resolved config, with the method's parameters to ship."""
        tree = self.inputs.request.logged_tree()
        return tree | {"scorer": method.config()} if method else tree

    def log_config(self, tree: Mapping[str, Any], *own_sections: str) -> None:
        """Log as parameters all that can affect an evaluation, and the command's own sections."""
        choices = self.inputs.request.choices
        sections = [*sections_with(Effect.SPLIT, Effect.RANKING, Effect.REPORT), *own_sections]
        self.recorder.params({group: choices[group] for group in ("data", "scorer", "casemix")})
        self.recorder.params({name: tree[name] for name in sections})

    def save_recipe(self, folder: Path, verb: str) -> None:
        """All that `reproduce` needs besides the config."""
        assert self._snapshot
        request, inputs = self.inputs.request, input_files(self.inputs)
        typed = [
            text for text in request.overrides if request.scorer is None or not text.startswith("scorer=")
        ]
        self._snapshot.save(
            folder, ["casmi", verb, *map(masked_override, typed)], inputs, request.scorer is not None
        )

    @contextmanager
    def artifacts(self, tree: Mapping[str, Any] | None = None) -> Iterator[Path]:
        """The folder of a finished piece of work. From here on, no failure of the store loses it."""
        self.recorder.has_result = True
        self.fits.log()
        with scratch_folder() as folder:
            Path(folder, "config.yaml").write_text(as_yaml(tree or self.tree()), encoding="utf-8")
            yield folder


@contextmanager
def open_job(
    command: str, overrides: Sequence[Overrides], settings: Mapping[str, Any], unused: Collection[str] = ()
) -> Iterator[Job]:
    """The run opens first, so that bad input of any kind leaves a FAILED run."""
    kind = _KINDS.get(command, command)
    with running_a_scorer(), recording(recovered_store(), kind) as recorder:
        recorder.keeps_results = True
        recorder.name(None, kind)
        request, source = request_for(recorder, kind, listed(overrides), settings, unused)
        used_by(command, request.overrides)
        job = Job(recorder, Inputs(request), source=source)
        if kind == BENCHMARK and is_self_contained(job.inputs):
            job.inputs = Inputs(request.without_data())
        job.name_run(job.scorer_name if kind in (EVALUATION, BENCHMARK) else kind)
        if recorder.run_name in (LATEST, CHAMPION):
            warn(
                f"`{recorder.run_name}` has a meaning of its own wherever a run is named, so you will have "
                "to give this run's id. Choose another run_name."
            )
        recorder.tags({"casmi.simulated": job.simulated, "casmi.rdkit_pinned": RDKIT_VERSION == PINNED_RDKIT})
        if job.simulated:
            recorder.tags({NOTE: SIMULATED})
        if RDKIT_VERSION != PINNED_RDKIT and kind not in SCORED:  # which have it among their own warnings
            warn(
                f"RDKit is {RDKIT_VERSION}, not {PINNED_RDKIT}: some keys may differ from the competition's."
            )
        # Logged now, so that a store that takes no files is found out before the work.
        recorder.file("config.yaml", as_yaml(job.tree()).encode())
        with keeping(job.fits), in_use(job.inputs.resources.cache_dir):
            yield job


@contextmanager
def running_a_scorer() -> Iterator[None]:
    """What it prints must not reach stdout, and it must not end the process."""
    with redirect_stdout(sys.stderr), no_silent_exit():
        yield


def listed(overrides: Sequence[Overrides]) -> list[str]:
    return [text for given in overrides for text in ([given] if isinstance(given, str) else given)]


def given(settings: Mapping[str, Any], **named: Any) -> dict[str, Any]:
    """The keyword settings, with those of the named arguments that were given."""
    return {name: value for name, value in named.items() if value is not None} | dict(settings)


def finish(
    kind: type[R],
    recorder: Recorder,
    folder: Path,
    values: Mapping[str, Any],
    page: Page,
    tables: Mapping[str, pd.DataFrame],
) -> R:
    """End the run with its page, its tables and all in ``folder``."""
    published = publish(recorder, folder, values, page, tables)
    return kind(published, f"{page.brief()}\n\n{links(recorder, values)}", tables, page)
