"""The one seam for parallel work: local processes, or a Dask cluster."""

import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import cloudpickle
import joblib
from pydantic import PositiveInt

from casmi_mlflow.runtime.errors import CasmiError, missing_extra
from casmi_mlflow.runtime.progress import progress
from casmi_mlflow.runtime.settings import Settings

T = TypeVar("T")
R = TypeVar("R")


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
    ) -> Iterator[tuple[int, R]]:
        """Yield ``(i, work(shared, tasks[i]))`` in any order.

        ``work`` is a module-level function whose result depends on its arguments alone. ``shared`` reaches
        each worker once. ``small`` says that starting local workers would take longer than the work.
        """
        if not tasks:
            return
        workers = self.workers or joblib.cpu_count()
        if self.backend == "dask":
            results = self._on_dask(work, shared, tasks)
        elif small or workers == 1 or len(tasks) == 1:
            results = ((i, work(shared, task)) for i, task in enumerate(tasks))
        else:
            results = _on_processes(work, shared, tasks, workers)
        with progress(description, len(tasks)) as advance:
            for result in results:
                advance(1)
                yield result

    def _on_dask(
        self, work: Callable[[Any, T], R], shared: Any, tasks: Sequence[T]
    ) -> Iterator[tuple[int, R]]:
        try:
            from distributed import Client, as_completed
        except ImportError as error:
            raise missing_extra("compute=dask", "dask") from error
        if not self.address:
            raise CasmiError("compute=dask needs a scheduler: add compute.address=tcp://HOST:8786")
        try:
            client = Client(self.address, timeout=10, set_as_default=False)
        except OSError as error:
            raise CasmiError(f"No Dask scheduler answers at {self.address}: {error}") from error
        with client:
            # A task, not scattered data: the scheduler can then rebuild it when a worker dies.
            held = client.submit(cloudpickle.loads, cloudpickle.dumps(shared), key=f"shared-{uuid.uuid4()}")
            packed = list(enumerate(tasks))
            futures = client.map(_run_held, packed, work=work, shared=held, pure=False)
            for future in as_completed(futures, loop=client.loop):
                yield future.result()
                future.release()


def _run_held(task: tuple[int, T], work: Callable[[Any, T], R], shared: Any) -> tuple[int, R]:
    return task[0], work(shared, task[1])


def _on_processes(
    work: Callable[[Any, T], R], shared: Any, tasks: Sequence[T], workers: int
) -> Iterator[tuple[int, R]]:
    with tempfile.TemporaryDirectory(prefix="casmi-") as folder:
        path = Path(folder, "shared.pickle")
        with path.open("wb") as file:
            cloudpickle.dump(shared, file, protocol=5)
        pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        yield from pool(joblib.delayed(_run_stored)(work, path, i, task) for i, task in enumerate(tasks))


@lru_cache(maxsize=1)
def _stored(path: Path) -> Any:
    with path.open("rb") as file:
        return cloudpickle.load(file)


def _run_stored(work: Callable[[Any, T], R], path: Path, index: int, task: T) -> tuple[int, R]:
    return index, work(_stored(path), task)
