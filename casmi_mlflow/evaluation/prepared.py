"""A split and its pool, laid out as what scorers receive on one side and the answers on the other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from casmi_mlflow.chem.descriptors import PRIORS
from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.scorers.framework.contract import Candidates, Query, Spectrum
from casmi_mlflow.scorers.framework.training import TrainingSettings, TrainingView
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.split import Split, query_id
from casmi_mlflow.stats.casemix import Target


@dataclass
class PreparedSplit:
    split: Split
    pool: Pool
    target: Target
    training: TrainingSettings
    resources: Resources
    _queries: dict[tuple[str, int], list[Query]] = field(default_factory=dict, init=False)
    _views: dict[tuple[str, int], TrainingView] = field(default_factory=dict, init=False)

    @cached_property
    def candidates(self) -> Candidates:
        """Every structure of the pool, with only the columns that scorers may see."""
        table = self.pool.structures
        keys, smiles, formulas, masses = (
            table[name].to_numpy() for name in ("key", "smiles", "formula", "mass")
        )
        columns = {name: table[name].to_numpy() for name in PRIORS}
        return Candidates(keys, smiles, formulas, masses, self.pool.fingerprints, columns)

    @cached_property
    def truth(self) -> dict[str, int]:
        """Each molecule's position among its candidates, or -1."""
        pairs = zip(self.split.molecules.molecule_id, self.split.molecules.key, strict=True)
        found = {
            name: np.flatnonzero(self.candidates.keys[self.pool.members[name]] == key) for name, key in pairs
        }
        return {name: int(rows[0]) if len(rows) else -1 for name, rows in found.items()}

    @cached_property
    def known_keys(self) -> dict[str, str]:
        """A candidate's SMILES keeps its key: canonicalising twice does not always give the same tautomer."""
        return dict(zip(self.candidates.smiles, self.candidates.keys, strict=True))

    def metric_keys(self, smiles: Sequence[str]) -> dict[str, str]:
        others = identify_all(
            [text for text in smiles if text not in self.known_keys], self.resources
        ).key.to_dict()
        return {text: self.known_keys.get(text) or others[text] for text in smiles}

    def queries(self, stratum: str, swap: int = 0) -> list[Query]:
        """In the order of ``split.of(stratum)``."""
        if (stratum, swap) not in self._queries:
            table, peaks = self.split.query_spectra(stratum, swap)
            peaks.mz.flags.writeable = peaks.intensity.flags.writeable = False  # they outlive one scorer
            spectra: dict[str, list[Spectrum]] = {}
            for i, row in enumerate(table.itertuples()):
                energies = tuple(float(text) for text in row.energies_ev.split(",") if text)
                found = Spectrum(
                    *peaks[i], row.precursor_mz, row.adduct, row.polarity > 0, energies, row.instrument
                )
                spectra.setdefault(row.molecule_id, []).append(found)
            molecules = self.split.of(stratum)
            self._queries[stratum, swap] = [
                Query(name, query_id(name, swap), mass, tuple(spectra[name]))
                for name, mass in zip(molecules.molecule_id, molecules.query_mass, strict=True)
            ]
        return self._queries[stratum, swap]

    def training_rows(self, stratum: str) -> np.ndarray:
        rows = self.split.training(stratum)
        if not self.training.dimers:
            rows = rows[self.split.library.spectra.multimer.to_numpy()[rows] == 1]
        if not len(rows):
            raise CasmiError(
                f"The training set of {stratum} is empty but for dimers. Set training.dimers=true."
            )
        return rows

    def trained_keys(self, stratum: str) -> pd.Series:
        library = self.split.library
        return library.structures.key.iloc[
            np.unique(library.spectra.structure.to_numpy()[self.training_rows(stratum)])
        ]

    def view(self, stratum: str, seed: int) -> TrainingView:
        if (stratum, seed) not in self._views:
            # A view holds its fitted state, so keep those of one stratum only.
            self._views = {name: view for name, view in self._views.items() if name[0] == stratum}
            swaps = range(1, self.split.swaps + 1)
            ids = {
                name: [query_id(name, swap) for swap in swaps] for name in self.split.of(stratum).molecule_id
            }
            self._views[stratum, seed] = TrainingView(
                self.split.library,
                self.training_rows(stratum),
                self.target,
                self.resources.cache_dir,
                stratum=stratum,
                seed=seed,
                swapped_ids=ids,
                metric_keys=lambda smiles: self.metric_keys(smiles),
            )
        return self._views[stratum, seed]
