"""The evidence for a first guess: its margin, and how well the query matches its own library spectra."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from casmi_mlflow.chem.adducts import UNKNOWN
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.evaluation.marking import Round
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.scorers.framework.answering import RankedList
from casmi_mlflow.scorers.framework.questions import Questions, TrainingSet
from casmi_mlflow.scorers.framework.values import Query
from casmi_mlflow.scorers.search import SearchSettings, query_references
from casmi_mlflow.stats.confidence import FEATURES, list_features
from casmi_mlflow.stats.protocol import UNLISTED
from casmi_mlflow.stats.ranks import hit

#: Fixed, since stored estimates rest on it.
_SEARCH = SearchSettings(similarity="entropy", tolerance=0.01, noise=0.01, max_peaks=48, merge=True)
COLUMNS = ["molecule_id", "scenario", "right", *FEATURES]


class Match(NamedTuple):
    """``source`` is the library and instrument of the best spectrum, or "" if the structure has none."""

    similarity: float = 0.0
    source: str = ""


class _Own(NamedTuple):
    """These are one structure's spectra, pooled by adduct and source."""

    peaks: Peaks
    positive: np.ndarray
    sources: list[str]


class LibraryMatches:
    def __init__(self, training: TrainingSet) -> None:
        self._library, self._rows = training.library, training.rows
        self._structure = training.library.spectra.structure.to_numpy()[training.rows]
        self._position = dict(zip(training.keys, training.keys.index, strict=True))
        structures = training.library.structures.loc[training.keys.index, ["key", "mass"]]
        self._by_mass = structures.sort_values("mass")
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
        own, asked = self._held.get(key) or self._read(key), query_references(query, _SEARCH)
        matches: list[Match] = []
        for i, positive in enumerate(asked.positive):
            rows = np.flatnonzero(own.positive == positive)
            values = _SEARCH.similarities(asked.peaks[i], own.peaks, rows)
            matches += map(Match, values.tolist(), (own.sources[row] for row in rows))
        return max(matches, default=Match())

    def detached(self) -> "LibraryMatches":
        """Return a copy that holds every structure's spectra, and leads to no file."""
        saved = copy.copy(self)
        saved._held = {key: self._read(key) for key in self._position}
        saved._library, saved._rows = Library.empty(), self._rows[:0]
        saved._structure = self._structure[:0]
        return saved

    def _read(self, key: str) -> _Own:
        start, stop = self._structure.searchsorted([self._position[key], self._position[key] + 1])
        rows = self._rows[start:stop]
        spectra = self._library.spectra
        columns = (spectra[name].array[rows] for name in ("polarity", "library", "instrument", "adduct"))
        precursors = spectra.precursor_mz.to_numpy()[rows]
        kinds = list(zip(*columns, precursors.round(), strict=True))
        order = sorted(range(len(rows)), key=kinds.__getitem__)
        firsts = [i for i, row in enumerate(order) if not i or kinds[row] != kinds[order[i - 1]]]
        groups = np.array([*firsts, len(rows)])
        peaks = _SEARCH.condense(self._library.peaks(rows[order]), precursors[order], groups)
        pooled = [kinds[order[i]] for i in firsts]
        sources = [name if device == UNKNOWN else f"{name} ({device})" for _, name, device, *_ in pooled]
        return _Own(peaks, np.array([kind[0] > 0 for kind in pooled]), sources)


def features_of(ranking: RankedList, order: np.ndarray, similarity: float) -> dict[str, float]:
    """``order`` has the positions of the entries that count, best first."""
    if ranking.raw is None:
        return list_features(np.zeros(max(len(ranking.members), 1)), similarity, has_scores=False)
    return list_features(ranking.raw[order], similarity)


def first_guesses(questions: Questions, answers: Round, scenario: str) -> pd.DataFrame:
    """Return a row for each list as it is, and one in `unlisted` for what is left of it without the truth."""
    cases = []
    for queries, answer in zip(questions.in_turns(), answers, strict=True):
        turn, ranking = answer.ranking.leading()
        order, query = ranking.best_first(), queries[turn]
        truth = answer.ranking.keys[answer.truth] if answer.truth >= 0 else ""
        is_truth = order == answer.truth if ranking is answer.ranking else ranking.keys[order] == truth
        right = float(hit(np.array(answer.place.better), np.array(answer.place.tied), 1))
        for kind, entries, label in ((scenario, order, right), (UNLISTED, order[~is_truth], 0.0)):
            if len(entries):
                cases.append((query, ranking, entries, kind, label))
    pairs = [(query, ranking.keys[entries[0]]) for query, ranking, entries, *_ in cases]
    similarities, rows = _similarities(questions, pairs), []
    for (query, ranking, entries, kind, label), similarity in zip(cases, similarities, strict=True):
        features = features_of(ranking, entries, similarity)
        rows.append({"molecule_id": query.molecule_id, "scenario": kind, "right": label, **features})
    return pd.DataFrame(rows, columns=COLUMNS)


def _similarities(questions: Questions, pairs: Sequence[tuple[Query, str | None]]) -> list[float]:
    matches, store = LibraryMatches(questions.training), questions.resources.store("similarities")
    training = matches.digest
    names = [f"{training}{query.digest}{key}" if matches.has(key) else "" for query, key in pairs]
    values = store.fetch(names, lambda new: (repr(matches.best(*pairs[i]).similarity) for i in new))
    return list(map(float, values))
