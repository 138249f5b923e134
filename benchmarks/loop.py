"""`python -m benchmarks.loop`: what a user waits for on the example, each against a peer in the same run."""

import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import chdir
from operator import itemgetter
from pathlib import Path
from typing import Any

import click
import pandas as pd

from benchmarks.commands import watched
from casmi_mlflow.comparison.ledger import writing
from casmi_mlflow.data import example
from casmi_mlflow.tracking.ledger.mirror import mirror
from casmi_mlflow.tracking.runs.recorder import Recorder
from casmi_mlflow.tracking.store import open_store

Cost = dict[str, Any]
_PROJECT = Path(__file__).parents[1]
_START_MLFLOW = "import mlflow; mlflow.MlflowClient('sqlite:///mlflow.db').search_experiments()"
_MGF = "BEGIN IONS\nNAME=caffeine\nPEPMASS=195.0877\n138.0662 100\nEND IONS\n"
_READ_MGF = """
import pathlib, time
from casmi_mlflow.data.readers.peak_lists import mgf_records
start = time.perf_counter()
next(mgf_records(pathlib.Path("one.mgf")))
print(time.perf_counter() - start)
"""
_READ_MGF_BY_MATCHMS = """
from casmi_mlflow.runtime.processes import importing_matchms
with importing_matchms():
    from matchms.importing import load_from_mgf
next(load_from_mgf("one.mgf"))
"""


def _python(*arguments: str) -> Cost:
    return watched(Path.cwd(), arguments, bytes.decode)


def _casmi(*arguments: str) -> Cost:
    return _python("-m", "casmi_mlflow", *arguments)


def _compare() -> Cost:
    return _casmi("compare", "library", "analog", "--note", uuid.uuid4().hex)


def _print_row(work: str, ours: Cost, peer_name: str, peer: Cost, target: str) -> None:
    """The ratio of CPU times tells more on a busy machine."""
    ratios = [f"{ours[name] / peer[name]:.2f}" if peer[name] else "" for name in ("seconds", "cpu_seconds")]
    print(f"| {work} | {ours['seconds']:.1f} | {peer_name} | {' | '.join(ratios)} | {target} |", flush=True)


def _wheel_megabytes() -> float:
    folder = Path("wheel").resolve()
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(folder)]
    subprocess.run(build, cwd=_PROJECT, check=True, capture_output=True)
    return next(folder.glob("*.whl")).stat().st_size / 1e6


def _fill_ledger(count: int) -> None:
    """Fill it with copies of its first comparison, each with a run of its own."""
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
@click.option("--repeats", default=3, show_default=True, help="The best of so many counts.")
@click.option("--ledger", is_flag=True, help="Also time `compare` at 1,000 ledger entries.")
def main(repeats: int, ledger: bool) -> None:
    """Print the figures of "The loop" in docs/evidence.md. It starts from an empty cache."""

    def best(run: Callable[..., Cost], *arguments: str) -> Cost:
        return min((run(*arguments) for _ in range(repeats)), key=itemgetter("seconds"))

    print("| Work | Seconds | Peer | Times the peer | In CPU time | At most |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        first = _casmi("evaluate", "scorer=analog", "run_name=analog")
        _casmi("evaluate", "scorer=library", "run_name=library")
        _print_row(
            "The first `confirm`", _casmi("confirm", "library", "analog"), "the first `evaluate`", first, "1"
        )

        start = "starting MLflow", best(_python, "-c", _START_MLFLOW)
        _print_row("`smoke=true`", best(_casmi, "evaluate", "scorer=analog", "smoke=true"), *start, "1.5")
        _print_row("A warm `evaluate`", best(_casmi, "evaluate", "scorer=analog"), *start, "3")
        _print_row("`compare`", best(_compare), *start, "2")
        if ledger:
            _fill_ledger(10)
            short = best(_compare)
            _fill_ledger(1000)
            _print_row("`compare` at 1,000 ledger entries", best(_compare), "at 10", short, "1.5")

        Path("one.mgf").write_text(_MGF, encoding="utf-8")
        reading = best(_python, "-c", _READ_MGF)
        _print_row(
            "From Python's start to an MGF record",
            reading,
            "matchms",
            best(_python, "-c", _READ_MGF_BY_MATCHMS),
            "",
        )
        print(
            f"\nOnce the reader is imported, a first MGF record takes {float(reading['result']):.3f} s (0.3)."
        )
        is_keyed = pd.read_csv(example.POOL).smiles.isin(pd.read_parquet(example.KEYS).written)
        print(
            f"{is_keyed.mean():.0%} of the pool ships keyed (100%), in a wheel of {_wheel_megabytes():.1f} "
            "MB (14)."
        )


if __name__ == "__main__":
    main()
