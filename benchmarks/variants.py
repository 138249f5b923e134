"""The backtest's scorers: weighted sums of terms, named as in variants.tsv."""

import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.stats import rankdata

from casmi_mlflow.chem.fingerprints import tanimoto
from casmi_mlflow.config.composition import configure
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.scorers.framework.building import build
from casmi_mlflow.scorers.framework.contract import Scorer, as_scorer, checked_scores
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Query

_BUILT_IN = {
    "A": ["scorer=analog"],
    "F": ["scorer=fragments"],
    "F_one": ["scorer=fragments", "scorer.second_break=0", "scorer.intensity_power=1"],
    "L": ["scorer=library"],
}
_ANALOG_SUFFIXES = {"max": "combine=max", "cos": "search.similarity=cosine"}
_ANALOG_NUMBERS = {"k": "top_k", "p": "power", "t": "tanimoto_power", "s": "shift_weight"}
_TERM = re.compile(r"([+-]?)(?:([\d.]+)\*)?(hit\*\(hit>[\d.]+\)|rank\(\w+\)|\w+)")
#: Each term's scores, by term, task and query. A process holds one split, so a task's name is its identity.
_SCORES: dict[tuple[str, str, str], np.ndarray] = {}


def terms_of(name: str) -> list[tuple[float, str]]:
    """
    >>> terms_of("AF-.25*has")
    [(1.0, 'A'), (0.5, 'F'), (-0.25, 'has')]
    """
    written = _TERM.findall(re.sub("^AF", "A+.5*F", name))
    return [(float(sign + (weight or "1")), term) for sign, weight, term in written]


class Variant(Scorer):
    """The variants share few terms, so each term is scored once and kept."""

    deterministic = True

    def __init__(self, name: str) -> None:
        self.terms = terms_of(name)

    def fit(self, training: TrainingView) -> None:
        self._training = training

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        totals = [np.zeros(len(options)) for options in candidates]
        for weight, term in self.terms:
            for total, scores in zip(totals, self._scaled(term, queries, candidates), strict=True):
                total += weight * scores
        return totals

    def _scaled(
        self, term: str, queries: Sequence[Query], candidates: Sequence[Candidates]
    ) -> list[np.ndarray]:
        if ranked := re.fullmatch(r"rank\((\w+)\)", term):
            return [rankdata(-scores) for scores in self._raw(ranked[1], queries, candidates)]
        if hit := re.fullmatch(r"hit\*\(hit>(.+)\)", term):
            return [scores * (scores > float(hit[1])) for scores in self._raw("L", queries, candidates)]
        return list(map(_z_scores, self._raw(term, queries, candidates)))

    def _raw(self, term: str, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        names = [
            (term, self._training.stratum, digest(query.digest, options.keys.tolist()))
            for query, options in zip(queries, candidates, strict=True)
        ]
        if new := [i for i, name in enumerate(names) if name not in _SCORES]:
            asked = [queries[i] for i in new], [candidates[i] for i in new]
            _SCORES.update(
                zip([names[i] for i in new], checked_scores(self._fitted(term), *asked), strict=True)
            )
        return [_SCORES[name] for name in names]

    @cached_property
    def _fitted(self) -> Callable[[str], Scorer]:
        return cache(lambda term: _fitted_term(term, self._training))


def _fitted_term(term: str, training: TrainingView) -> Scorer:
    trained = set(training.structures.key)
    priors: dict[str, Callable[[Candidates], Any]] = {
        "np": lambda options: options.columns["np_likeness"],
        "chiral": lambda options: options.columns["chiral_count"],
        "has": lambda options: [key in trained for key in options.keys],
        "near": lambda options: tanimoto(options.fingerprints, training.fingerprints).max(axis=1),
        "dense": lambda options: tanimoto(options.fingerprints, training.fingerprints).mean(axis=1),
    }
    if term in priors:
        return as_scorer(lambda _query, options: priors[term](options))
    scorer = as_scorer(build(_config_of(term), None))
    scorer.fit(training)
    return scorer


@cache
def _config_of(term: str) -> Any:
    return configure(
        _BUILT_IN.get(term) or ["scorer=analog", *map(_override, term.split("_")[1:])]
    ).config.scorer


def _override(suffix: str) -> str:
    if suffix in _ANALOG_SUFFIXES:
        return f"scorer.{_ANALOG_SUFFIXES[suffix]}"
    return f"scorer.{_ANALOG_NUMBERS[suffix[0]]}={suffix[1:].replace('half', '0.5')}"


def _z_scores(scores: np.ndarray) -> np.ndarray:
    """Summed in sorted order, as `fusion` does, so that ties survive any order of the candidates."""
    ordered = np.sort(scores)
    if not len(ordered) or ordered[0] == ordered[-1]:
        return np.zeros(len(scores))
    return (scores - ordered.mean()) / ordered.std()
