"""How well a query matches a structure's own training spectra. It is the same whatever the method."""

import copy
from typing import NamedTuple

import numpy as np

from casmi_mlflow.chem.adducts import UNKNOWN
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.scorers.framework.questions import TrainingSet
from casmi_mlflow.scorers.framework.values import Query
from casmi_mlflow.scorers.search import SearchSettings, query_references
from casmi_mlflow.scorers.search_kernels import pair_similarities

#: Fixed, since stored estimates rest on it.
_SEARCH = SearchSettings(similarity="entropy", tolerance=0.01, noise=0.01, max_peaks=48, merge=True)


class Match(NamedTuple):
    """``source`` is the library and instrument of the best spectrum, or "" if the structure has none."""

    similarity: float = 0.0
    source: str = ""


class _Own(NamedTuple):
    """One structure's spectra, pooled by adduct and source."""

    peaks: Peaks
    positive: np.ndarray
    sources: list[str]


class LibraryMatches:
    def __init__(self, training: TrainingSet) -> None:
        self._library, self._rows = training.library, training.rows
        self._structure = training.library.spectra.structure.to_numpy()[training.rows]
        self._position = dict(zip(training.keys, training.keys.index, strict=True))
        self._by_mass = training.library.structures.loc[training.keys.index, ["key", "mass"]].sort_values(
            "mass"
        )
        self._held: dict[str, _Own] = {}

    @property
    def digest(self) -> str:
        return digest(self._library.spectra["hash"].to_numpy()[self._rows], _SEARCH.model_dump())

    def keys_between(self, low: float, high: float) -> list[str]:
        return self._by_mass.key.iloc[slice(*self._by_mass.mass.searchsorted([low, high]))].tolist()

    def has(self, key: str | None) -> bool:
        return key in self._position

    def best(self, query: Query, key: str | None) -> Match:
        if key is None or not self.has(key):
            return Match()
        own, asked, matches = self._held.get(key) or self._read(key), query_references(query, _SEARCH), []
        for i, positive in enumerate(asked.positive):
            rows = np.flatnonzero(own.positive == positive)
            similarities = pair_similarities(
                *asked.peaks[i],
                own.peaks.mz,
                own.peaks.intensity,
                own.peaks.offsets,
                rows,
                _SEARCH.tolerance,
                True,
            )
            matches += [
                Match(float(value), own.sources[row]) for row, value in zip(rows, similarities, strict=True)
            ]
        return max(matches, default=Match())

    def detached(self) -> "LibraryMatches":
        """One that holds every structure's spectra, and leads to no file."""
        saved = copy.copy(self)
        saved._held = {key: self._read(key) for key in self._position}
        saved._library, saved._rows = Library.empty(), self._rows[:0]
        saved._structure = self._structure[:0]
        return saved

    def _read(self, key: str) -> _Own:
        rows = self._rows[
            slice(*self._structure.searchsorted([self._position[key], self._position[key] + 1]))
        ]
        spectra = self._library.spectra
        columns = (spectra[name].array[rows] for name in ("polarity", "library", "instrument", "adduct"))
        precursors = spectra.precursor_mz.to_numpy()[rows]
        kinds = list(zip(*columns, precursors.round(), strict=True))
        order = sorted(range(len(rows)), key=kinds.__getitem__)
        firsts = [i for i, row in enumerate(order) if not i or kinds[row] != kinds[order[i - 1]]]
        peaks = _SEARCH.condense(
            self._library.peaks(rows[order]), precursors[order], np.array([*firsts, len(rows)])
        )
        pooled = [kinds[order[i]] for i in firsts]
        sources = [
            name if instrument == UNKNOWN else f"{name} ({instrument})" for _, name, instrument, *_ in pooled
        ]
        return _Own(peaks, np.array([kind[0] > 0 for kind in pooled]), sources)
