"""`python -m benchmarks.loop`: a warm `evaluate` and `compare`, against starting MLflow."""

import subprocess
import sys
import tempfile
import uuid
from contextlib import chdir
from pathlib import Path

import click

from benchmarks.commands import wall
from casmi_mlflow.tracking.ledger.chain import writing
from casmi_mlflow.tracking.ledger.mirror import mirror
from casmi_mlflow.tracking.runs.recorder import Recorder
from casmi_mlflow.tracking.store import open_store

_PEER = ["-c", "import mlflow; mlflow.MlflowClient('sqlite:///mlflow.db').search_experiments()"]
_CASMI = ["-m", "casmi_mlflow"]


def _seconds(*arguments: str) -> float:
    return wall(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True))[1]


def _fill_ledger(count: int) -> None:
    """With copies of its first comparison, each with a run of its own."""
    store = open_store()
    with writing() as ledger:
        first = ledger.entries[0]
        metrics = store.get(first.run_id).data.metrics
        while len(ledger.links) < count:
            recorder = Recorder.start(store, "comparison")
            recorder.metrics(metrics)
            mirror(recorder, ledger, ledger.append(first.to_json() | {"run_id": recorder.run_id}))
            recorder.finish()


@click.command()
@click.option("--cache", default="runs/cache", show_default=True, type=click.Path(path_type=Path))
@click.option("--repeats", default=3, show_default=True, help="The best of so many counts.")
def main(cache: Path, repeats: int) -> None:
    """Print the figures of docs/performance.md."""
    evaluate = [*_CASMI, "evaluate", "data=example", f"cache_dir={cache.resolve()}"]

    def compare() -> float:
        return min(
            _seconds(*_CASMI, "compare", "library", "analog", "--note", uuid.uuid4().hex)
            for _ in range(repeats)
        )

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in ("library", "analog"):
            _seconds(*evaluate, f"scorer={name}", f"run_name={name}")
        peer = min(_seconds(*_PEER) for _ in range(repeats))
        warm = min(_seconds(*evaluate) for _ in range(repeats))
        print(f"MLflow alone: {peer:.1f} s. evaluate: {warm / peer:.1f} times that.", flush=True)
        _seconds(*_CASMI, "compare", "library", "analog")
        _fill_ledger(10)
        short = compare()
        print(f"compare: {short / peer:.1f} times that.", flush=True)
        _fill_ledger(1000)
        print(f"compare at 1,000 entries: {compare() / short:.2f} times what it is at 10.")


if __name__ == "__main__":
    main()
