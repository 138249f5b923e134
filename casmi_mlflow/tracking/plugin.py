"""MLflow's way in. It loads in every `import mlflow`, so it is light, and inert outside our own project."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from mlflow.tracking.context.abstract_context import RunContextProvider
from mlflow.tracking.default_experiment.abstract_context import DefaultExperimentProvider

from casmi_mlflow.tracking import runner


class ExperimentProvider(DefaultExperimentProvider):
    """Sends `mlflow run .` to the same experiment as the `casmi` command."""

    def __init__(self) -> None:
        runner.install()  # here, because MLflow asks no provider when an experiment is named

    def in_context(self) -> bool:
        return runner.is_our_project(".")

    def get_experiment_id(self) -> str:
        from casmi_mlflow.tracking.store import open_store

        return open_store().experiment_id


class FitTags(RunContextProvider):
    """Marks the runs that a scorer's own calls to MLflow start while it is being fitted."""

    current: ClassVar[dict[str, str]] = {}
    were_used = False

    @classmethod
    @contextmanager
    def given(cls, tags: dict[str, str]) -> Iterator[None]:
        before, cls.current, cls.were_used = cls.current, tags, False
        try:
            yield
        finally:
            cls.current = before

    def in_context(self) -> bool:
        return bool(self.current)

    def tags(self) -> dict[str, str]:
        FitTags.were_used = True
        return self.current
