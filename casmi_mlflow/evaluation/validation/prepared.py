"""The sets of questions that an evaluation asks, and how a split with its pool makes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.scorers.framework.questions import QuerySet, Questions, TrainingSet
from casmi_mlflow.scorers.framework.training import TrainingSettings
from casmi_mlflow.splits import scenarios
from casmi_mlflow.splits.catalogue import Catalogue, PoolSettings
from casmi_mlflow.splits.lists import ListRules, list_rules
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.purge import PurgeSettings, possible_truths
from casmi_mlflow.splits.split import Split
from casmi_mlflow.stats.casemix import Target
from casmi_mlflow.stats.protocol import KNOWN, UNLISTED


@dataclass(frozen=True)
class QuestionSets:
    """This is all that one evaluation asks, from a split or from a given test set."""

    strata: list[Questions]
    #: A row for each molecule and cell.
    shares: pd.DataFrame
    purge: PurgeSettings
    #: The fields of `RunInfo` that say where the questions came from.
    facts: dict[str, Any]
    #: By stratum, the same molecules without their truths. The stratum's fit answers these too.
    unlisted: dict[str, Questions] = field(default_factory=dict)
    #: Made on demand, as that is slow.
    known: Callable[[], Questions] | None = None
    #: As for `molecule_table`.
    distances: Sequence[int] = ()
    #: By stratum, the keys of the candidates that could have been truths.
    peers: dict[str, set[str]] = field(default_factory=dict)

    @property
    def resources(self) -> Resources:
        return self.strata[0].resources


@dataclass
class PreparedSplit:
    split: Split
    pool: Pool
    target: Target
    training: TrainingSettings
    resources: Resources
    pool_settings: PoolSettings
    _made: dict[str, Questions] = field(default_factory=dict, init=False)

    @cached_property
    def known(self) -> scenarios.Known:
        return scenarios.known_scenario(self.split)

    @cached_property
    def unlisted(self) -> scenarios.Unlisted:
        return scenarios.unlisted_scenario(self.split, self.pool, self.pool_settings)

    @cached_property
    def list_rules(self) -> ListRules:
        return list_rules(self.split, Catalogue(self.pool_settings, self.split.library, self.resources))

    @cached_property
    def _withheld_parents(self) -> dict[str, pd.DataFrame]:
        return scenarios.withheld(scenarios.scenario_molecules(self.split), self.list_rules.catalogue)

    def peers(self, stratum: str) -> set[str]:
        """Return the keys of the stratum's candidates that could have been truths."""
        split = self.split
        rows = np.concatenate([self.pool.members[name] for name in split.of(stratum).molecule_id])
        members, training = self.pool.structures.iloc[rows].query("in_database").key, split.training(stratum)
        return possible_truths(members, split.library, training, split.purge_settings, self.resources)

    def questions(self, stratum: str) -> Questions:
        if stratum not in self._made:
            self._made[stratum] = self._about(stratum, self.split.of(stratum), self.split.training(stratum))
        return self._made[stratum]

    def known_questions(self) -> Questions:
        return replace(self._about(KNOWN, self.known.molecules, self.known.training), scenario=KNOWN)

    def unlisted_questions(self, stratum: str) -> Questions:
        without = self.unlisted
        return replace(
            self.questions(stratum),
            scenario=UNLISTED,
            pool=without.pool,
            hidden=without.hidden,
            withheld_parents=lambda: self._withheld_parents,
        )

    def question_sets(self, strata: Sequence[str] | None = None) -> QuestionSets:
        """Return all that is to be asked. Given ``strata``, that is those alone, with no scenarios."""
        split, shares = self.split, self.split.shares()
        stated = ("shortfalls", "purge", "filters", "no_guard", "left_out")
        facts = {name: split.info[name] for name in stated if name in split.info}
        sets = QuestionSets(
            strata=[self.questions(name) for name in strata or split.strata],
            shares=shares[shares.stratum.isin(strata or split.strata)],
            purge=split.purge_settings,
            facts=facts | {"split": split.digest, "protocol": split.protocol},
        )
        if strata:
            return sets
        return replace(
            sets,
            facts=sets.facts | {"extra_wanted": self.unlisted.wanted, "extra_covered": self.unlisted.covered},
            unlisted={name: self.unlisted_questions(name) for name in split.protocol.scenario_strata},
            known=self.known_questions,
            peers={name: self.peers(name) for name in split.protocol.scenario_strata},
        )

    def _about(self, name: str, molecules: pd.DataFrame, permitted: np.ndarray) -> Questions:
        masses = molecules.set_index("molecule_id").query_mass
        asked = QuerySet(masses, partial(self.split.spectra_of, masses.index), self.split.swaps)
        training = TrainingSet(self.split.library, permitted, self.target, self.training, self.list_rules)
        truths = molecules.drop(columns="structure")
        return Questions(name, asked, self.pool, training, self.list_rules.catalogue, truths)
