"""What a scorer is asked. Nothing here tells which candidate is the truth."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from casmi_mlflow.runtime.digests import digest

PROPOSED = "proposed"
#: What follows a molecule's own id in the ids that a scorer sees.
ID_MARK = re.compile(r"@[0-9a-f]{12}")


@dataclass(frozen=True)
class Spectrum:
    """In a query spectrum, ``mz`` ascends up to the precursor + 2, and ``intensity`` has a base peak of 1.

    ``energies_ev`` is empty where the energy is unknown, and has several values for a merged spectrum.
    """

    mz: np.ndarray
    intensity: np.ndarray
    precursor_mz: float
    adduct: str
    positive: bool
    energies_ev: tuple[float, ...]
    instrument: str


@dataclass(frozen=True)
class Query:
    """This is one unknown molecule.

    A scorer never sees either id again in another fit, scenario or swap, so it is safe to memoise by them.
    The part before the last ``@`` is the id that the molecule, or its swapped query, has in files.
    """

    molecule_id: str
    query_id: str
    neutral_mass: float
    spectra: tuple[Spectrum, ...]

    @cached_property
    def digest(self) -> str:
        """This is equal for queries with the same spectra."""
        labels = [(s.precursor_mz, s.adduct, s.energies_ev, s.instrument) for s in self.spectra]
        peaks = (array for s in self.spectra for array in (s.mz, s.intensity))
        return digest(self.neutral_mass, labels, *peaks)

    def asked_in(self, *occasion: Any) -> "Query":
        """Return the same query under ids that belong to this occasion alone."""
        mark = digest(self.digest, self.query_id, *occasion)[:12]
        own = (f"{plain_id(name)}@{mark}" for name in (self.molecule_id, self.query_id))
        query = replace(self, molecule_id=next(own), query_id=next(own))
        vars(query)["digest"] = self.digest
        return query


def plain_id(name: str) -> str:
    """Return an id as it stands in files.

    >>> plain_id("m_17@0123456789ab"), plain_id("a@b")
    ('m_17', 'a@b')
    """
    return name[:-13] if ID_MARK.fullmatch(name[-13:]) else name


@dataclass(frozen=True)
class Candidates:
    """These are a query's candidates, shuffled and without stereo. A scorer's own proposals come last.

    ``columns`` has ``np_likeness``, ``chiral_count`` and ``pool.priors``, and ``proposed`` for a proposer.
    """

    keys: np.ndarray
    smiles: np.ndarray
    formulas: np.ndarray
    masses: np.ndarray
    fingerprints: np.ndarray
    columns: Mapping[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray) -> "Candidates":
        arrays = (self.keys, self.smiles, self.formulas, self.masses, self.fingerprints)
        keys, smiles, formulas, masses, fingerprints = (array[rows] for array in arrays)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Candidates(keys, smiles, formulas, masses, fingerprints, columns)


class DatabaseView:
    """This finds the pool's and the library's structures by mass. In `unlisted` it lacks the query's truth,
    and all but one of the structures that are one edit from it.
    """

    def __init__(
        self,
        near: Callable[[float, float | None], Candidates],
        smiles_near: Callable[[float, float | None], list[str]],
    ) -> None:
        self._near, self._smiles_near = near, smiles_near

    def smiles_near(self, mass: float, ppm: float | None = None) -> list[str]:
        """Return only stereo-free SMILES of what is `near`. Nothing is keyed, so use it for a shortlist."""
        return self._smiles_near(mass, ppm)

    def near(self, mass: float, ppm: float | None = None) -> Candidates:
        """Return the structures within ``ppm`` (by default the pool's) of a neutral mass, keyed once."""
        return self._near(mass, ppm)


@dataclass(frozen=True)
class Databases:
    """``views`` has one for each query. ``as_file(format)`` gives a table of what all of them may see."""

    views: Sequence[DatabaseView]
    as_file: Callable[[Any], Path]
