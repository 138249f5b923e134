"""What a scorer is given and what it returns. Nothing here tells which candidate is the truth."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.scorers.framework.training import TrainingView


@dataclass(frozen=True)
class Spectrum:
    """One query spectrum. ``mz`` ascends and ends at the precursor + 2; ``intensity`` has a base peak of 1.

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
    """One unknown molecule. ``query_id`` is ``molecule_id``, plus a suffix when the peaks are swapped."""

    molecule_id: str
    query_id: str
    neutral_mass: float
    spectra: tuple[Spectrum, ...]

    @cached_property
    def digest(self) -> str:
        """Equal for queries with the same spectra."""
        labels = [(s.precursor_mz, s.adduct, s.energies_ev, s.instrument) for s in self.spectra]
        peaks = (array for s in self.spectra for array in (s.mz, s.intensity))
        return digest(self.query_id, self.neutral_mass, labels, *peaks)


@dataclass(frozen=True)
class Candidates:
    """Working forms in a seeded shuffle. ``columns`` holds ``np_likeness`` and ``chiral_count``.

    For a scorer that proposes structures, those come last, and ``columns["proposed"]`` marks them.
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
    """The pool's files and the library's structures, by mass. In `unlisted` it lacks the query's truth."""

    def __init__(
        self,
        near: Callable[[float, float | None], Candidates],
        smiles_near: Callable[[float, float | None], list[str]],
    ) -> None:
        self._near, self._smiles_near = near, smiles_near

    def smiles_near(self, mass: float, ppm: float | None = None) -> list[str]:
        """As `near`, but stereo-free SMILES alone. Nothing is keyed, so use it to make a shortlist."""
        return self._smiles_near(mass, ppm)

    def near(self, mass: float, ppm: float | None = None) -> Candidates:
        """The structures within ``ppm`` of a neutral mass, by default the pool's. They are keyed once."""
        return self._near(mass, ppm)


class Scorer:
    """Fitted on one stratum's training view, then asked for one number per candidate; higher is better.

    Override `score`, or `score_batch` if batches are faster. None, or a masked entry, leaves a candidate
    unscored.
    """

    #: Whether the same data always gives the same fit. If not, a verdict on one seed is "not replicated".
    deterministic = False
    #: Whether it holds knowledge from spectra other than the training view's.
    pretrained = False
    #: Whether the fitted scorer can be pickled and is worth sending to other processes.
    parallel = False
    #: Whether a parallel scorer works outside the GIL, so that threads can share one copy of it.
    threads = False
    #: Whether it can answer queries with swapped peaks. Read after `fit`.
    swappable = True
    #: Whether it can be fitted for the known scenario. A table cannot, unless it has rows for that.
    answers_known = True
    #: For answers read from files: a digest of the swapped ones, mapped to one of the real ones.
    answers_read: Mapping[str, str] = MappingProxyType({})
    #: Sentences for the run's warnings. Read after `fit`.
    warnings: Sequence[str] = ()

    def fit(self, training: TrainingView) -> None:
        """Learn from the purged spectra. The default learns nothing."""

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> Iterable[str]:
        """Further SMILES, best first, to be scored with the candidates. The default proposes none."""
        return ()

    @property
    def proposes(self) -> bool:
        return getattr(self.propose, "__func__", None) is not Scorer.propose

    def score(self, query: Query, candidates: Candidates) -> Any:
        raise CasmiError(f"{type(self).__name__} needs a method score(query, candidates).")

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> Sequence[Any]:
        return [self.score(*pair) for pair in zip(queries, candidates, strict=True)]


_BORROWED = ("fit", "propose", "score", "score_batch", "deterministic", "pretrained", "parallel", "threads")


class _Borrowed(Scorer):
    """A plain function, or an object that has the methods without inheriting them."""

    def __init__(self, target: Any) -> None:
        has_methods = hasattr(target, "score") or hasattr(target, "score_batch")
        if not has_methods and hasattr(target, "answer"):
            raise CasmiError(
                f"{type(target).__name__} gives no scores to combine, so it can only run on its own."
            )
        if not has_methods and not callable(target):
            raise CasmiError(f"{type(target).__name__} is no scorer: give it score(query, candidates).")
        self.target = target
        for name in _BORROWED:
            if hasattr(target, name):
                setattr(self, name, getattr(target, name))

    def score(self, query: Query, candidates: Candidates) -> Any:
        return self.target(query, candidates)


def as_scorer(target: Any) -> Scorer:
    return target if isinstance(target, Scorer) else _Borrowed(target)


def checked_scores(
    scorer: Scorer, queries: Sequence[Query], candidates: Sequence[Candidates]
) -> list[np.ndarray]:
    """One float array per query, with minus infinity for unscored. Anything else unusual is an error."""
    results = list(scorer.score_batch(queries, candidates))
    if len(results) != len(queries):
        raise CasmiError(f"The scorer returned {len(results)} results for {len(queries)} molecules.")
    return [_checked(*row) for row in zip(results, queries, candidates, strict=True)]


def unscored_as_masked(scores: np.ndarray) -> np.ndarray:
    """Turn the result of `checked_scores` back into what a scorer may return."""
    return np.ma.masked_array(scores, np.isneginf(scores))


def _checked(result: Any, query: Query, candidates: Candidates) -> np.ndarray:
    values = np.asarray(np.ma.getdata(result))
    if values.shape != (len(candidates),):
        got = "nothing" if result is None else f"an array of shape {values.shape}"
        raise CasmiError(
            f"The scorer returned {got} for the {len(candidates)} candidates of molecule "
            f"{query.molecule_id}. Return one number per candidate."
        )
    unscored = np.ma.getmaskarray(result) if np.ma.isMaskedArray(result) else np.zeros(len(values), bool)
    if values.dtype == object:
        unscored = unscored | np.array([value is None for value in values], bool)
    scores = np.full(len(values), -np.inf)
    scores[~unscored] = values[~unscored]
    if (bad := ~np.isfinite(scores) & ~unscored).any():
        raise CasmiError(
            f"The scorer returned {'NaN' if np.isnan(scores[bad][0]) else 'an infinite score'} for molecule "
            f"{query.molecule_id}, candidate {candidates.smiles[bad][0]}. Return a finite number, or None "
            "to leave a candidate unscored."
        )
    return scores
