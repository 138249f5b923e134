"""A split with its pool: for each stratum and scenario, the task that a method is given."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd

from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.scorers.framework.proposals import Proposals
from casmi_mlflow.scorers.framework.task import QuerySet, Task, TrainingSet
from casmi_mlflow.scorers.framework.training import TrainingSettings
from casmi_mlflow.splits.catalogue import Catalogue, PoolSettings
from casmi_mlflow.splits.lists import ListRules, list_rules
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.scenarios import Known, Unlisted, known_scenario, unlisted_scenario
from casmi_mlflow.splits.split import Split
from casmi_mlflow.stats.casemix import Target
from casmi_mlflow.stats.protocol import KNOWN, UNLISTED


@dataclass
class PreparedSplit:
    split: Split
    pool: Pool
    target: Target
    training: TrainingSettings
    resources: Resources
    pool_settings: PoolSettings
    _tasks: dict[str, Task] = field(default_factory=dict, init=False)

    @cached_property
    def known(self) -> Known:
        return known_scenario(self.split)

    @cached_property
    def unlisted(self) -> Unlisted:
        return unlisted_scenario(self.split, self.pool, self.pool_settings)

    def task(self, stratum: str) -> Task:
        """Its queries are in the order of ``split.of(stratum)``."""
        if stratum not in self._tasks:
            self._add_task(stratum, self.split.of(stratum), self.split.training(stratum))
        return self._alone(stratum)

    def known_task(self) -> Task:
        """Its queries are in the order of ``known.molecules``."""
        if KNOWN not in self._tasks:
            self._add_task(KNOWN, self.known.molecules, self.known.training)
            self._tasks[KNOWN].scenario = KNOWN
        return self._alone(KNOWN)

    def unlisted_task(self, stratum: str) -> Task:
        """The stratum's task without its truths. The same fit answers both."""
        return self.task(stratum).changed(
            scenario=UNLISTED, pool=self.unlisted.pool, hidden=self.unlisted.hidden
        )

    @cached_property
    def list_rules(self) -> ListRules:
        return list_rules(self.split, Catalogue(self.pool_settings, self.split.library, self.resources))

    def _add_task(self, name: str, molecules: pd.DataFrame, permitted: np.ndarray) -> None:
        masses = molecules.set_index("molecule_id").query_mass
        asked = QuerySet(masses, partial(self.split.spectra_of, masses.index), self.split.swaps)
        training = TrainingSet(self.split.library, permitted, self.target, self.training, self.list_rules)
        self._tasks[name] = Task(
            name, asked, self.pool, training, Proposals(self.list_rules.catalogue), self.resources
        )

    def _alone(self, name: str) -> Task:
        """Only one task holds fits at a time."""
        for other, task in self._tasks.items():
            if other != name:
                task.forget_fits()
        return self._tasks[name]
