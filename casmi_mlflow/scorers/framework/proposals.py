"""Structures that a scorer adds to its candidates, and the database that it may look them up in."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

from casmi_mlflow.chem.descriptors import PRIORS, descriptors_of
from casmi_mlflow.chem.key_cache import identify_all, one_per_key
from casmi_mlflow.chem.keys import working_mass
from casmi_mlflow.runtime.digests import lottery, text_hashes
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.scorers.framework.values import PROPOSED, Candidates, DatabaseView, Query
from casmi_mlflow.splits.catalogue import Catalogue

_MAX_READ = 100_000  # SMILES of one query, in case `propose` is a generator that never ends


class Proposals:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.settings, self.resources = catalogue, catalogue.settings, catalogue.resources

    def database(self, hidden_key: str | None, withheld: pd.DataFrame | None = None) -> DatabaseView:
        """All the pool's tiers, less a truth and its ``withheld`` parents."""
        hidden = [hidden_key, *([] if withheld is None else withheld.key)]

        def near(mass: float, ppm: float | None) -> Candidates:
            table = self.catalogue.near(mass, self.settings.ppm if ppm is None else ppm)
            return self._as_candidates(table[~table.key.isin(hidden)])

        def smiles_near(mass: float, ppm: float | None) -> list[str]:
            ppm = self.settings.ppm if ppm is None else ppm
            return self.catalogue.smiles_near(mass, ppm, hidden_key, withheld)

        return DatabaseView(near, smiles_near)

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
