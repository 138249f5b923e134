"""Watching the time and memory of a call, or of a `casmi` command run as a user would."""

import json
import os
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


def watched(
    folder: Path, arguments: Sequence[str], read: Callable[[bytes], Any] = json.loads
) -> dict[str, Any]:
    """Run Python, and ``read`` what it prints. Its CPU time and peak resident memory include its workers'."""
    folder.mkdir(parents=True, exist_ok=True)
    start, cpu_before, peak = time.perf_counter(), _childrens_cpu_seconds(), 0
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
        return {
            "seconds": time.perf_counter() - start,
            "cpu_seconds": _childrens_cpu_seconds() - cpu_before,
            "gigabytes": peak / 1e9,
            "result": read(output.read()),
        }


def _childrens_cpu_seconds() -> float:
    """Windows does not count these, and gives 0."""
    times = os.times()
    return times.children_user + times.children_system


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
