"""The one seam for parallel work: local processes, or a Dask cluster."""

import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import cloudpickle
import joblib
import numpy as np
from joblib.externals.loky import get_reusable_executor
from pydantic import PositiveInt

from casmi_mlflow.runtime.cost import Spent, charge, cpu_seconds, metered
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.messages import CasmiError, missing_extra, progress, say
from casmi_mlflow.runtime.processes import exit_with, process_mark
from casmi_mlflow.runtime.settings import Settings

T = TypeVar("T")
R = TypeVar("R")
#: A task's number, its result and what it cost.
Done = tuple[int, R, Spent]
_MAPPED_BYTES = 50_000_000
_CONNECT_SECONDS = 10


class Compute(Settings):
    backend: Literal["local", "dask"] = "local"
    workers: PositiveInt | None = None
    address: str | None = None

    def map(
        self,
        work: Callable[[Any, T], R],
        shared: Any,
        tasks: Sequence[T],
        description: str,
        small: bool = False,
        threads: bool = False,
    ) -> Iterator[tuple[int, R]]:
        """Yield ``(i, work(shared, tasks[i]))`` in any order.

        ``work`` is a module-level function whose result depends on its arguments alone. ``shared`` reaches
        each worker once. ``small`` says that starting local workers would take longer than the work, and
        ``threads`` that the work runs outside the GIL.
        """
        if not tasks:
            return
        workers = self.workers or joblib.cpu_count()
        if self.backend == "dask":
            results = _charged(self._on_dask(work, shared, tasks))
        elif small or workers == 1 or len(tasks) == 1:
            results = ((i, work(shared, task)) for i, task in enumerate(tasks))
        else:
            results = _charged((_on_threads if threads else _on_processes)(work, shared, tasks, workers))
        with progress(description, len(tasks)) as advance:
            for result in results:
                advance(1)
                yield result

    def each(
        self, work: Callable[[T], R], items: Sequence[T], description: str, chunk: int, min_chunks: int = 8
    ) -> list[R]:
        """Return ``work`` of each item, in order. Fewer than ``min_chunks`` chunks start no local workers."""
        chunks = [items[start : start + chunk] for start in range(0, len(items), chunk)]
        done = dict(self.map(on_each, work, chunks, description, small=len(chunks) < min_chunks))
        return [result for number in range(len(chunks)) for result in done[number]]

    def _on_dask(self, work: Callable[[Any, T], R], shared: Any, tasks: Sequence[T]) -> Iterator[Done[R]]:
        try:
            from distributed import Client, KilledWorker, as_completed
        except ImportError as error:
            raise missing_extra("compute=dask", "dask") from error
        if not self.address:
            raise CasmiError("compute=dask needs a scheduler: add compute.address=tcp://HOST:8786")
        try:
            client = Client(self.address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except OSError as error:
            raise CasmiError(f"No Dask scheduler answers at {self.address}: {error}") from error
        with client:
            if not client.nthreads():
                say(f"Waiting for a Dask worker to join {self.address}")
            # A task, not scattered data: the scheduler can then rebuild it when a worker dies.
            held = client.submit(cloudpickle.loads, _pickled(shared), key=f"shared-{uuid.uuid4()}")
            packed = list(enumerate(tasks))
            futures = client.map(_run_held, packed, work=work, shared=held, pure=False)
            for future in as_completed(futures, loop=client.loop):
                if isinstance(lost := future.exception(), KilledWorker):
                    raise CasmiError(
                        f"One task killed several Dask workers in turn. Check their memory: {lost}"
                    )
                yield future.result()
                future.release()


def on_each(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [work(item) for item in items]


def _charged(results: Iterator[Done[R]]) -> Iterator[tuple[int, R]]:
    """Count what the tasks measured in place of our own clock, which also runs while workers start."""
    began = cpu_seconds()
    for i, result, spent in results:
        charge(spent)
        yield i, result
    charge(Spent(began - cpu_seconds()))


def _pickled(shared: Any, inline: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    try:
        return cloudpickle.dumps(shared, protocol=5, buffer_callback=inline)
    except (TypeError, pickle.PicklingError) as error:
        raise CasmiError(
            f"The scorer cannot be sent to workers ({error}). Set its `parallel` to False."
        ) from error


def _run_held(task: tuple[int, T], work: Callable[[Any, T], R], shared: Any) -> Done[R]:
    with metered(memory=False) as spent:  # whoever waits for it measures that
        return task[0], work(shared, task[1]), spent


def _on_threads(
    work: Callable[[Any, T], R], shared: Any, tasks: Sequence[T], workers: int
) -> Iterator[Done[R]]:
    pool = joblib.Parallel(workers, prefer="threads", return_as="generator_unordered")
    yield from pool(joblib.delayed(_run_held)(task, work, shared) for task in enumerate(tasks))


def _on_processes(
    work: Callable[[Any, T], R], shared: Any, tasks: Sequence[T], workers: int
) -> Iterator[Done[R]]:
    """Large arrays go in files that the workers map, so that memory does not grow with the cores."""
    mapped: list[Path] = []

    def inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _MAPPED_BYTES:
            return True
        mapped.append(Path(folder, f"{len(mapped)}.bin"))
        mapped[-1].write_bytes(buffer.raw())
        return False

    warnings.filterwarnings("ignore", "A worker stopped while")  # loky takes mapped pages for a leak
    with scratch_folder() as folder:
        path = Path(folder, "shared.pickle")
        path.write_bytes(_pickled(shared, inline))
        pool = joblib.Parallel(
            workers,
            return_as="generator_unordered",
            batch_size=1,
            max_nbytes=None,
            initializer=exit_with,
            initargs=(process_mark(),),
        )
        try:
            yield from pool(joblib.delayed(_run_stored)(task, work, path) for task in enumerate(tasks))
        except BrokenProcessPool as error:
            raise CasmiError(
                "A worker process died, for lack of memory or because the scorer ended it. Lower "
                "compute.workers; finished work is cached."
            ) from error
        if mapped:
            get_reusable_executor(reuse=True).shutdown()  # idle workers would hold on to the files


@lru_cache(maxsize=1)
def _stored(path: Path) -> Any:
    buffer_paths = sorted(path.parent.glob("*.bin"), key=lambda file: int(file.stem))
    with path.open("rb") as file:
        return pickle.load(file, buffers=[np.memmap(buffer, mode="c").data for buffer in buffer_paths])


def _run_stored(task: tuple[int, T], work: Callable[[Any, T], R], path: Path) -> Done[R]:
    return _run_held(task, work, _stored(path))
