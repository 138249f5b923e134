"""A split with its pool: for each stratum, the task that a method is given and the truths that it is not."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.scorers.framework.task import QuerySet, Task, TrainingSet
from casmi_mlflow.scorers.framework.training import TrainingSettings
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.split import Split
from casmi_mlflow.stats.casemix import Target


@dataclass
class PreparedSplit:
    split: Split
    pool: Pool
    target: Target
    training: TrainingSettings
    resources: Resources
    _tasks: dict[str, Task] = field(default_factory=dict, init=False)

    def task(self, stratum: str) -> Task:
        """Its queries are in the order of ``split.of(stratum)``. Only one task holds fits at a time."""
        for name, other in self._tasks.items():
            if name != stratum:
                other.forget_fits()
        if stratum not in self._tasks:
            masses = self.split.of(stratum).set_index("molecule_id").query_mass
            asked = QuerySet(masses, partial(self.split.query_spectra, stratum), self.split.swaps)
            training = self._training_set(self.split.training(stratum))
            self._tasks[stratum] = Task(stratum, asked, self.pool, training, self.resources)
        return self._tasks[stratum]

    def _training_set(self, permitted: np.ndarray) -> TrainingSet:
        return TrainingSet(self.split.library, permitted, self.target, self.training)
