"""Watching the time and memory of a call, or of a `casmi` command run as a user would."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")


def measured(folder: Path, arguments: Sequence[str]) -> dict[str, Any]:
    return watched(folder, ["-m", "casmi_mlflow", *arguments, "--json"])


def watched(folder: Path, arguments: Sequence[str]) -> dict[str, Any]:
    """Run Python, which must print JSON. ``gigabytes`` is its peak resident memory, its workers' added."""
    folder.mkdir(parents=True, exist_ok=True)
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([sys.executable, *arguments], cwd=folder, stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
                )
            time.sleep(0.1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
        output.seek(0)
        return {"seconds": time.perf_counter() - start, "gigabytes": peak / 1e9, "result": json.load(output)}


def wall(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def start_up() -> dict[str, float]:
    def best(*arguments: str) -> float:
        times = []
        for _ in range(5):
            start = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
            times.append(time.perf_counter() - start)
        return min(times)

    return {"seconds": best("-m", "casmi_mlflow", "--help"), "peer_seconds": best("-c", "import mlflow")}
