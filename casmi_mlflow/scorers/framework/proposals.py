"""Structures that a scorer adds to its candidates, and the database that it may look them up in."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from casmi_mlflow.chem.descriptors import PRIORS, descriptors_of
from casmi_mlflow.chem.key_cache import identify_all, one_per_key
from casmi_mlflow.chem.keys import working_mass
from casmi_mlflow.data.database import Database, open_database
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.digests import lottery, text_hashes
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.scorers.framework.contract import Candidates, DatabaseView, Query
from casmi_mlflow.splits.pool import LIBRARY, PoolSettings

PROPOSED = "proposed"
_MAX_READ = 100_000  # SMILES of one query, in case `propose` is a generator that never ends


class Proposals:
    def __init__(self, settings: PoolSettings, library: Library, resources: Resources) -> None:
        self.settings, self.library, self.resources = settings, library, resources

    def database(self, hidden_key: str | None) -> DatabaseView:
        """All the pool's tiers, less one structure."""

        def near(mass: float, ppm: float | None) -> Candidates:
            table = self._near(mass, self.settings.ppm if ppm is None else ppm)
            return self._as_candidates(table[table.key != hidden_key])

        return DatabaseView(near)

    def joined(self, query: Query, candidates: Candidates, proposed: Iterable[str]) -> Candidates:
        """The candidates, and after them the proposals that lie in the mass window and are new."""
        if isinstance(proposed, str):
            raise CasmiError("propose returns a list of SMILES. Put a single SMILES in a list.")
        added = self._as_candidates(self._accepted(query, candidates, islice(proposed, _MAX_READ)))
        marks = np.repeat([False, True], [len(candidates), len(added)])
        return Candidates(
            keys=np.concatenate([candidates.keys, added.keys]),
            smiles=np.concatenate([candidates.smiles, added.smiles]),
            formulas=np.concatenate([candidates.formulas, added.formulas]),
            masses=np.concatenate([candidates.masses, added.masses]),
            fingerprints=np.concatenate([candidates.fingerprints, added.fingerprints]),
            columns={name: np.append(candidates.columns[name], added.columns[name]) for name in PRIORS}
            | {PROPOSED: marks},
        )

    def _accepted(self, query: Query, candidates: Candidates, proposed: Iterable[str]) -> pd.DataFrame:
        """The first that fit count. They come in a seeded shuffle, so that their order tells nothing."""
        low, high = self.settings.window(np.array(query.neutral_mass))
        listed = set(candidates.smiles)
        fitting = (
            text
            for text in dict.fromkeys(map(str, proposed))
            if text not in listed and low <= working_mass(text) <= high
        )
        table = one_per_key(identify_all(islice(fitting, self.settings.max_proposals), self.resources))
        table = table[~table.key.isin(candidates.keys)]
        return table.iloc[np.argsort(lottery(text_hashes(table.key), self.settings.seed, query.molecule_id))]

    @cached_property
    def _files(self) -> list[Database]:
        tiers = [tier for tier in self.settings.all_tiers if tier != LIBRARY]
        return [open_database(self.settings.file_of(tier), self.resources) for tier in tiers]

    def _near(self, mass: float, ppm: float) -> pd.DataFrame:
        low, high = mass * (1 - ppm * 1e-6), mass * (1 + ppm * 1e-6)
        written = [
            text for file in self._files for text in file.table.smiles[file.table.mass.between(low, high)]
        ]
        tables = [identify_all(written, self.resources)]
        if LIBRARY in self.settings.all_tiers:
            tables.append(self.library.structures[self.library.structures.mass.between(low, high)])
        return one_per_key(pd.concat([table for table in tables if len(table)] or tables[:1]))

    def _as_candidates(self, table: pd.DataFrame) -> Candidates:
        described = descriptors_of(table.smiles.tolist(), self.resources)
        return Candidates(
            keys=table.key.to_numpy(object),
            smiles=table.smiles.to_numpy(object),
            formulas=table.formula.to_numpy(object),
            masses=table.mass.to_numpy(float),
            fingerprints=described["fingerprint"],
            columns={name: described[name] for name in PRIORS},
        )
