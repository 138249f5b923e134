"""Finding a run by what a user calls it, and reading it back from its artifacts alone."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from casmi_mlflow.comparison.records import RunRecord
from casmi_mlflow.evaluation.value import FILES, Evaluation
from casmi_mlflow.runtime.digests import digest, file_digest
from casmi_mlflow.runtime.files import read_json, require_format, scratch_folder
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.tracking.descriptions import is_true_copy
from casmi_mlflow.tracking.runs.recorder import ASKED, COMPLETE, ERROR, FORMAT, KIND, local_artifacts
from casmi_mlflow.tracking.store import TrackingStore

EVALUATION, BENCHMARK, PREDICTION = "evaluation", "benchmark", "prediction"
#: The kinds of run that hold an `Evaluation`.
SCORED = (EVALUATION, BENCHMARK)
SPLIT = "casmi.split"
LATEST = "latest"
VERSUS = "vs"  # the metrics that a comparison adds to its candidate
_EVALUATIONS = f"tags.`{KIND}` = '{EVALUATION}'"


@dataclass(frozen=True)
class LoadedRun:
    """``record`` is what the ledger keeps of the run, with digests of its artifacts and metrics."""

    run_id: str
    name: str
    started: int
    evaluation: Evaluation
    record: RunRecord


def find_run(store: TrackingStore, text: str, kinds: Sequence[str] = (EVALUATION,)) -> Any:
    """Return the evaluation with this id, name or id prefix, or the one started last for ``latest``."""
    if re.fullmatch(r"[0-9a-f]{32}", text) and (run := store.get(text)):
        return run
    if text == LATEST:
        # Whatever its state: falling back to an older run would judge the wrong change.
        newest = (store.search(f"tags.`{KIND}` = '{kind}'", page=1, by_tag=ASKED) for kind in kinds)
        if runs := [run for search in newest for run in islice(search, 1)]:
            last = max(runs, key=lambda run: int(run.data.tags.get(ASKED, 0)))
            return unless_a_name(store, text, last, kinds)
        raise CasmiError("There is no evaluation yet. Run `casmi evaluate` first.")
    matching = runs_called(store, text)
    matching = [run for run in matching if run.data.tags.get(KIND) in kinds] or matching
    if matching and COMPLETE not in matching[0].data.tags:
        return matching[0]  # the newest of that name did not finish; an older one is not what is meant
    matching = [run for run in matching if COMPLETE in run.data.tags]
    if re.fullmatch(r"[0-9a-f]{4,31}", text):
        prefixed = store.search(f"attributes.run_id LIKE '{text}%'")
        by_id = [run for run in prefixed if run.info.run_name != text]
        matching = [*matching, *(run for run in by_id if run.data.tags.get(KIND) in kinds)] or by_id
    if len(matching) == 1:
        return matching[0]
    if matching:
        raise CasmiError(
            f"{text!r} fits {len(matching)} runs, newest first: {_listed(matching)}. Give a run's id."
        )
    recent = list(islice(store.search(_EVALUATIONS, page=5), 5))
    hint = f"The latest evaluations are {_listed(recent)}." if recent else "The store holds no evaluation."
    raise CasmiError(f"No run has the id, id prefix or name {text!r}. {hint}")


def unless_a_name(store: TrackingStore, word: str, meant: Any, kinds: Sequence[str] = (EVALUATION,)) -> Any:
    """Return the run that a word such as ``latest`` stands for, unless another is called so."""
    finished = (run for run in runs_called(store, word) if COMPLETE in run.data.tags)
    others = (run for run in finished if run.info.run_id != meant.info.run_id)
    if namesakes := [run for run in others if run.data.tags.get(KIND) in kinds]:
        raise CasmiError(
            f"{word!r} could mean the {word} run, {_listed([meant])}, or the run called "
            f"{_listed(namesakes)}. Give a run's id, or rename that run in MLflow."
        )
    return meant


def runs_called(store: TrackingStore, name: str) -> list[Any]:
    pattern = re.sub(r"[^A-Za-z0-9 .-]", "_", name) or "_"  # wildcards keep the user's text out of the query
    return [run for run in store.search(f"attributes.run_name LIKE '{pattern}'") if run.info.run_name == name]


def load_run(store: TrackingStore, run: Any, kinds: Sequence[str] = (EVALUATION,)) -> LoadedRun:
    tags = run.data.tags
    label = f"Run {_listed([run])}"
    if tags.get(KIND) == BENCHMARK and BENCHMARK not in kinds:
        raise CasmiError(
            f"{label} is a benchmark, which has no champion and cannot be built on. See `casmi table`."
        )
    if tags.get(KIND) not in kinds:
        kind = tags.get(KIND, "foreign").replace("_", " ")
        leaky = " Its training set is leaky on purpose." if tags.get("casmi.leaky") == "true" else ""
        raise CasmiError(f"{label} is a {kind} run, not an evaluation or a sweep.{leaky}")
    if run.info.status != "FINISHED" or COMPLETE not in tags:
        cause = f" ({tags[ERROR]})" if ERROR in tags else ""
        raise CasmiError(f"{label} is not finished: its status is {run.info.status}{cause}. Run it again.")
    require_format(int(tags["casmi.format"]), FORMAT, label)
    with artifact(store, run) as folder:
        if seal(folder) != tags[COMPLETE]:
            raise CasmiError(
                f"{label} has changed: its artifacts are missing or were edited after it finished."
            )
        evaluation = Evaluation.load(folder)
        artifacts = {path.name: file_digest(path) for path in sorted(folder.iterdir()) if path.is_file()}
    record = RunRecord(
        run_id=run.info.run_id,
        name=run.info.run_name,
        commit=tags.get("mlflow.source.git.commit"),
        dirty=json.loads(tags.get("casmi.git.dirty", "null")),
        changes=tags.get("casmi.git.changes"),
        pool=evaluation.info.pool,
        artifacts=artifacts,
        metrics=metrics_digest(run),
        release=tags.get("casmi.version.casmi-mlflow"),
        source=digest(parts) if (parts := evaluation.info.scorer_inputs) else None,
    )
    return LoadedRun(run.info.run_id, run.info.run_name, run.info.start_time, evaluation, record)


def metrics_digest(run: Any) -> str:
    """Digest the metrics that the run logged itself, rounded since some databases keep fewer digits."""
    metrics = run.data.metrics
    own = [name for name in metrics if not name.startswith(f"{VERSUS}/") and not is_true_copy(name, metrics)]
    return digest({name: f"{metrics[name]:.9g}" for name in own})


def load_json(store: TrackingStore, run: Any, name: str) -> Any:
    with artifact(store, run, name) as path:
        return read_json(path)


def seal(folder: Path) -> str:
    """Return a digest of the files that verdicts are computed from."""
    return digest([file_digest(path) for name in FILES if (path := folder / name).is_file()])


@contextmanager
def artifact(store: TrackingStore, run: Any, name: str = "") -> Iterator[Path]:
    """Yield a file or folder of a run's artifacts, to be read and not written."""
    unreadable = f"The artifacts of run {_listed([run])} cannot be read"
    if (folder := local_artifacts(store, run)) is not None:
        if not (folder / name).exists():
            raise CasmiError(f"{unreadable}: {folder / name} is missing.")
        yield folder / name
        return
    with scratch_folder() as scratch:
        try:
            path = store.client.download_artifacts(run.info.run_id, name, str(scratch))
        except (MlflowException, OSError, ImportError) as error:
            raise CasmiError(f"{unreadable}: {error}") from error
        yield Path(path)


def require_run(store: TrackingStore, run_id: str, role: str) -> Any:
    """Fetch a run that the ledger names, or say how to get it back."""
    if run := store.get(run_id):
        return run
    raise CasmiError(
        f"{role} {run_id[:8]} was deleted, or is in another tracking store. Bring it back with `mlflow runs "
        f"restore --run-id {run_id}`, or record the loss with `casmi ledger acknowledge {run_id[:8]}`."
    )


def _listed(runs: list[Any]) -> str:
    return ", ".join(f"{run.info.run_name} ({run.info.run_id[:8]})" for run in runs[:8])


def times_scored(store: TrackingStore, test_set: str) -> int:
    """Deleted runs count, since they were looked at all the same."""
    where = f"tags.`{SPLIT}` = '{test_set}' AND tags.`{KIND}` = '{BENCHMARK}'"
    return len(list(store.search(where, deleted_too=True)))


def finished_runs(store: TrackingStore) -> list[Any]:
    """Return the evaluations or benchmarks that share the split or test set of the latest one."""
    finished = f"tags.`{COMPLETE}` LIKE '%' AND tags.`{KIND}` = '{{}}'"
    newest = [run for kind in SCORED for run in islice(store.search(finished.format(kind), page=1), 1)]
    if not newest:
        raise CasmiError("There is no finished run yet. Run `casmi evaluate` or `casmi benchmark` first.")
    tags = max(newest, key=lambda run: run.info.start_time).data.tags
    return list(store.search(f"{finished.format(tags[KIND])} AND tags.`{SPLIT}` = '{tags[SPLIT]}'"))
