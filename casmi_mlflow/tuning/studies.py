"""One Optuna study, shared by any number of workers, that ends with exactly the trials asked for."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from casmi_mlflow.runtime.digests import seed_from
from casmi_mlflow.runtime.files import RUNS, locked, require_format
from casmi_mlflow.runtime.messages import CasmiError, missing_driver
from casmi_mlflow.runtime.processes import has_died, is_of_this_machine, process_mark
from casmi_mlflow.tuning.space import Dimension, SweepSettings, shared_points

FORMAT = 1
STUDIES = RUNS / "studies"
_TO_CLAIM = 5  # seconds that another machine may take between starting a trial and saying so

Objective = Callable[[dict[str, Any]], float]


def open_storage(name: str, url: str | None) -> Any:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path = STUDIES / name / "journal.log"
    if url is None:
        with locked(path):
            if path.exists() and not (data := path.read_bytes()).endswith(b"\n"):
                with path.open("rb+") as file:  # the next record would be glued to half a line
                    file.truncate(data.rfind(b"\n") + 1)
        # Optuna's own lock needs symlinks, and outlives a killed process.
        lock: Any = FileLock(f"{path}.lock")
        return JournalStorage(JournalFileBackend(str(path), lock))
    if url.startswith("sqlite") and url.endswith("mlflow.db"):
        raise CasmiError("Optuna cannot share MLflow's database file. Give sweep.storage another one.")
    try:
        with locked(path):  # workers that create the tables at once collide
            return optuna.storages.RDBStorage(url)
    except Exception as error:  # any database driver's
        if isinstance(missing := error.__cause__ or error, ModuleNotFoundError):
            raise missing_driver(url, missing) from error
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise CasmiError(
            f"Cannot open sweep.storage: {cause}. Check the URL, and that its driver is installed."
        ) from error


class _FixedPoint(optuna.samplers.RandomSampler):
    def __init__(self, point: Mapping[str, Any]) -> None:
        super().__init__()
        self._point = point

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        return self._point[param_name]


@dataclass
class Study:
    """A pruned trial never ran: it was asked for past the limit, or its worker died while sampling."""

    sweep: str
    part: str
    storage: Any
    space: Mapping[str, Dimension]
    settings: SweepSettings
    _worker: str = field(default_factory=lambda: f"worker/{uuid.uuid4().hex}")
    _unclaimed_since: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        name = f"{self.sweep}/{self.part}"
        self._turn = STUDIES / self.sweep / self.part
        with locked(self._turn):
            self.study = optuna.create_study(
                storage=self.storage, study_name=name, direction="maximize", load_if_exists=True
            )
        require_format(self.study.user_attrs.get("format", FORMAT), FORMAT, f"The study {name}")
        self.study.set_user_attr("format", FORMAT)

    def trials(self) -> list[FrozenTrial]:
        """List the trials that count, running ones included."""
        return self._live()[: self.settings.trials]

    def done(self) -> int:
        return sum(trial.state.is_finished() for trial in self.trials())

    def error(self, trial: FrozenTrial) -> str | None:
        return self.study.user_attrs.get(f"error/{trial.number}") if trial.state == TrialState.FAIL else None

    def best(self) -> FrozenTrial:
        trials = self.trials()
        if not (complete := [trial for trial in trials if trial.state == TrialState.COMPLETE]):
            raise CasmiError(
                f"All {len(trials)} trials failed. The last: {self.error(trials[-1])} "
                "If you mend this outside the scorer's files and config, change sweep.seed to start afresh."
            )
        return max(complete, key=lambda trial: trial.values[0])

    def importance(self) -> dict[str, float]:
        """The result is empty where the trials do not differ enough to tell."""
        if len({trial.value for trial in self.trials()} - {None}) < 3:
            return {}
        shares = optuna.importance.get_param_importances(self.study)
        return {name: float(share) for name, share in shares.items()}

    def step(self, objective: Objective) -> FrozenTrial | None:
        """Run one trial. Return None if every trial is finished or in other hands."""
        with locked(self._turn):
            if (claim := self._orphan() or self._fresh()) is None:
                return None
            number, params = claim
            self._announce(number)
        with self._heartbeat(number):
            try:
                value, state = objective(params), TrialState.COMPLETE
            except CasmiError as error:
                value, state = None, TrialState.FAIL
                self.study.set_user_attr(f"error/{number}", str(error))
            return self.study.tell(number, value, state, skip_if_finished=True)

    @cached_property
    def _shared_points(self) -> list[dict[str, Any]]:
        return shared_points(self.space, self.settings)

    def _live(self) -> list[FrozenTrial]:
        return [trial for trial in self.study.get_trials(deepcopy=False) if trial.state != TrialState.PRUNED]

    def _fresh(self) -> tuple[int, dict[str, Any]] | None:
        if (count := len(self._live())) >= self.settings.trials:
            return None
        # Seeded per trial: a resumed sweep then goes on as if it had never stopped.
        seed, points = seed_from(self.settings.seed, self.part, count), self._shared_points
        sampler = _FixedPoint(points[count]) if count < len(points) else optuna.samplers.TPESampler(seed=seed)
        self.study.sampler = sampler
        trial = self.study.ask({name: dimension.distribution() for name, dimension in self.space.items()})
        if trial.number not in [counted.number for counted in self.trials()]:  # another machine was quicker
            self.study.tell(trial, state=TrialState.PRUNED)
            return None
        return trial.number, trial.params

    def _orphan(self) -> tuple[int, dict[str, Any]] | None:
        """A trial whose worker died is run again under its own number, with its own parameters."""
        if not (running := [trial for trial in self.trials() if trial.state == TrialState.RUNNING]):
            return None
        workers = [value for name, value in self.study.user_attrs.items() if name.startswith("worker/")]
        for trial in running:
            owners = [worker for worker in workers if worker["trial"] == trial.number]
            if any(map(self._alive, owners)):
                continue
            waited = time.monotonic() - self._unclaimed_since.setdefault(trial.number, time.monotonic())
            if not owners and self.settings.storage and waited < _TO_CLAIM:
                continue
            if trial.params.keys() == self.space.keys():
                return trial.number, trial.params
            self.study.tell(trial.number, state=TrialState.PRUNED, skip_if_finished=True)
        return None

    def _announce(self, number: int, left: bool = False) -> None:
        worker = {"process": process_mark(), "trial": number, "time": time.time(), "left": left}
        self.study.set_user_attr(self._worker, worker)

    def _alive(self, worker: dict[str, Any]) -> bool:
        """Go by a worker's heartbeat only where its process cannot be seen, since clocks get set."""
        if worker["left"]:
            return False
        if is_of_this_machine(mark := worker.get("process", "")):
            return not has_died(mark)
        return time.time() - worker["time"] <= self.settings.stale_after

    @contextmanager
    def _heartbeat(self, number: int) -> Iterator[None]:
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(self.settings.stale_after / 4):
                self._announce(number)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        except BaseException:
            self._announce(number, left=True)  # this process may live on, as in a notebook
            raise
        finally:
            stop.set()
            thread.join()
