"""Structures that a scorer adds to its candidates, and the database that it may look them up in."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rdkit import Chem

from casmi_mlflow.chem.descriptors import PRIORS, descriptors_of
from casmi_mlflow.chem.key_cache import identify_all, one_per_key, with_readable_forms
from casmi_mlflow.chem.keys import working_mass
from casmi_mlflow.data.readers.values import prior_column
from casmi_mlflow.data.writing import Format, table_path, write_tables
from casmi_mlflow.runtime.cache import cached_folder
from casmi_mlflow.runtime.digests import digest, lottery, text_hashes
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.framework.values import PROPOSED, Candidates, Databases, DatabaseView, Query
from casmi_mlflow.splits.catalogue import Catalogue

KEPT = "kept"
#: Why a proposal is dropped.
DROPPED = {
    "unreadable": "not a readable structure",
    "outside_window": "outside the mass window",
    "candidate": "a candidate already",
    "repeated": "proposed twice",
    "over_limit": "queries cut off at pool.max_proposals",
}
_MAX_READ = 100_000  # SMILES of one query, in case `propose` is a generator that never ends


class Proposals:
    """``counts`` is filled with the proposals that are `KEPT`, and with the others under their reasons."""

    def __init__(self, catalogue: Catalogue, counts: Counter[str] | None = None) -> None:
        self.counts = Counter() if counts is None else counts
        self.catalogue, self.settings, self.resources = catalogue, catalogue.settings, catalogue.resources

    def database(self, hidden_key: str | None, withheld: pd.DataFrame | None = None) -> DatabaseView:
        """Return all the pool's tiers, less a truth and its ``withheld`` parents."""
        hidden = [hidden_key, *([] if withheld is None else withheld.key)]

        def near(mass: float, ppm: float | None) -> Candidates:
            table = self.catalogue.near(mass, self.settings.ppm if ppm is None else ppm)
            return self._as_candidates(table[~table.key.isin(hidden)])

        def smiles_near(mass: float, ppm: float | None) -> list[str]:
            ppm = self.settings.ppm if ppm is None else ppm
            return self.catalogue.smiles_near(mass, ppm, hidden_key, withheld)

        return DatabaseView(near, smiles_near)

    def databases(self, hidden_keys: Sequence[str], withheld: Mapping[str, pd.DataFrame]) -> Databases:
        def as_file(kind: Format) -> Path:
            keys, structures = sorted(set(hidden_keys)), self.catalogue.library.structures
            parents = [withheld[key] for key in keys if len(withheld.get(key, ()))]
            hidden = pd.concat([structures[structures.key.isin(keys)], *parents])
            name = digest(self.catalogue.digest, list(hidden.key), kind)
            folder = self.resources.cache_dir / "databases" / name
            cached_folder(
                folder,
                lambda new: write_tables(table_path(new, "database", kind), self.catalogue.without(hidden)),
            )
            return table_path(folder, "database", kind)

        return Databases([self.database(key, withheld.get(key)) for key in hidden_keys], as_file)

    def joined(self, query: Query, candidates: Candidates, proposed: Iterable[str]) -> Candidates:
        """Return the candidates, and after them the proposals that lie in the mass window and are new."""
        if isinstance(proposed, str):
            raise CasmiError("propose returns a list of SMILES. Put a single SMILES in a list.")
        added = self._as_candidates(self._accepted(query, candidates, islice(proposed, _MAX_READ)))
        arrays = ("keys", "smiles", "formulas", "masses", "fingerprints")
        both = {name: np.concatenate([getattr(candidates, name), getattr(added, name)]) for name in arrays}
        columns = {name: np.append(own, added.columns[name]) for name, own in candidates.columns.items()}
        marks = np.repeat([False, True], [len(candidates), len(added)])
        return Candidates(**both, columns=columns | {PROPOSED: marks})

    def _accepted(self, query: Query, candidates: Candidates, proposed: Iterable[str]) -> pd.DataFrame:
        """The first that fit count. They come in a seeded shuffle, so that their order tells nothing."""
        fitting, limit = self._fitting(query, candidates, proposed), self.settings.max_proposals
        keyed, listed, new = [identify_all([], self.resources)], set(candidates.keys), set[str]()
        while texts := list(islice(fitting, limit - len(new))):  # a respelling leaves its place to the next
            keyed.append(with_readable_forms(identify_all(texts, self.resources)))
            for key in keyed[-1].key[texts]:
                if not key:
                    self.counts["unreadable"] += 1
                elif key in listed or key in new:
                    self.counts["candidate" if key in listed else "repeated"] += 1
                else:
                    self.counts[KEPT] += 1
                    new.add(key)
        if next(fitting, None):
            self.counts["over_limit"] += 1
        table = one_per_key(pd.concat(keyed[1:] or keyed))
        table = table[table.key.isin(new)]
        return table.iloc[np.argsort(lottery(text_hashes(table.key), self.settings.seed, query.molecule_id))]

    def _fitting(self, query: Query, candidates: Candidates, proposed: Iterable[Any]) -> Iterator[str]:
        """Yield the proposals that are worth keying."""
        low, high = self.settings.window(np.array(query.neutral_mass))
        fates = dict.fromkeys(candidates.smiles, "candidate")
        for text in map(_as_smiles, proposed):
            if text in fates:
                self.counts[fates[text]] += 1
            elif low <= (mass := working_mass(text)) <= high:
                fates[text] = "repeated"
                yield text
            else:
                self.counts["unreadable" if np.isnan(mass) else "outside_window"] += 1

    def _as_candidates(self, table: pd.DataFrame) -> Candidates:
        described = descriptors_of(table.smiles.tolist(), self.resources)
        columns = {name: described[name] for name in PRIORS}
        for name, lowest in self.catalogue.lowest_priors.items():
            columns[name] = np.array(table.get(prior_column(name), np.full(len(table), lowest)))
        keys, smiles, formulas = (table[name].to_numpy(object) for name in ("key", "smiles", "formula"))
        masses = table.mass.to_numpy(float)
        return Candidates(keys, smiles, formulas, masses, described["fingerprint"], columns)


def _as_smiles(proposal: Any) -> str:
    """Read a SMILES or an RDKit molecule, alone or first in a pair. "" for anything else."""
    if isinstance(proposal, tuple | list) and proposal:
        proposal = proposal[0]
    if isinstance(proposal, Chem.Mol):
        return Chem.MolToSmiles(proposal)
    return proposal if isinstance(proposal, str) else ""
