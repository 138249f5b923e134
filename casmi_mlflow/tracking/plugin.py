"""MLflow's way in. It loads in every `import mlflow`, so it is light, and inert outside our own project."""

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
