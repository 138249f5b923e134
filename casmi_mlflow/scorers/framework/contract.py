"""What a scorer must do and may say about itself, and the check on what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.framework.values import Candidates, Databases, DatabaseView, Query, plain_id

if TYPE_CHECKING:
    from casmi_mlflow.scorers.framework.training import TrainingView

BATCH = 64


@dataclass(frozen=True)
class Traits:
    """Declare them on a scorer's class, as in ``traits = Traits(deterministic=True)``."""

    #: Whether the same data always gives the same fit. If not, a verdict on one seed is "not replicated".
    deterministic: bool = False
    #: Whether it holds knowledge from spectra other than the training view's. False declares that it does
    #: not, whatever files it reads. With None, we go by what we can see.
    pretrained: bool | None = None
    #: Whether the fitted scorer can be pickled and is worth sending to other processes.
    parallel: bool = False
    #: Whether a parallel scorer works outside the GIL, so that threads can share one copy of it.
    threads: bool = False
    #: How many queries `score_batch` gets at a time. None is all of a fit's, with their swaps.
    queries_per_batch: int | None = BATCH
    #: Whether it can answer queries with swapped peaks. Read after `fit`.
    swappable: bool = True
    #: Whether it can be fitted for the known scenario. A table cannot, unless it has rows for that.
    answers_known: bool = True
    #: For answers read from files: a digest of the swapped ones, mapped to one of the real ones.
    answers_read: Mapping[str, str] = field(default_factory=dict)
    #: Sentences for the run's warnings. Read after `fit`.
    warnings: Sequence[str] = ()

    @classmethod
    def of(cls, holder: Any) -> "Traits":
        """Read the traits of any object that has some of them as attributes, or has a record."""
        record = None if isinstance(holder, HasTraits) else getattr(holder, "traits", None)
        stated = {each.name: getattr(holder, each.name) for each in fields(cls) if hasattr(holder, each.name)}
        return replace(record if isinstance(record, cls) else cls(), **stated)

    @classmethod
    def combined(cls, parts: Sequence["Traits"]) -> "Traits":
        """Return the traits of something that rests on all these parts."""
        chosen = {part.queries_per_batch for part in parts} - {BATCH}
        return cls(
            queries_per_batch=None if None in chosen else min(filter(None, chosen), default=BATCH),
            deterministic=all(part.deterministic for part in parts),
            pretrained=any(part.pretrained for part in parts) or None,
            parallel=all(part.parallel for part in parts),
            threads=all(part.threads for part in parts),
            swappable=all(part.swappable for part in parts),
            answers_known=all(part.answers_known for part in parts),
            answers_read={name: real for part in parts for name, real in part.answers_read.items()},
            warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        )


class HasTraits:
    """Each trait is also an attribute of its own, so ``deterministic = True`` on a class works too."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(declared := vars(cls).get("traits"), Traits):
            delattr(cls, "traits")
            for name in vars(declared).keys() - vars(cls).keys():
                setattr(cls, name, getattr(declared, name))

    @property
    def traits(self) -> Traits:
        return Traits.of(self)

    @traits.setter
    def traits(self, traits: Traits) -> None:
        vars(self).update(vars(traits))


class Scorer(HasTraits):
    """This is fitted on one stratum's training view, then asked for one number per candidate.

    Override `score`, or `score_batch` if batches are faster. Its parameters are its constructor's
    arguments: keep each one as given, in an attribute of the same name.
    """

    traits = Traits()

    def fit(self, training: "TrainingView") -> None:
        """Learn from the purged spectra. The default learns nothing."""

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> Iterable[str]:
        """Return further SMILES, best first, to be scored with the candidates. The default proposes none."""
        return ()

    def propose_batch(
        self, queries: Sequence[Query], candidates: Sequence[Candidates], databases: Databases
    ) -> Iterable[Iterable[str]]:
        """Do as `propose` does for all of a fit's queries."""
        return map(self.propose, queries, candidates, databases.views)

    @property
    def proposes(self) -> bool:
        return getattr(self.propose, "__func__", None) is not Scorer.propose

    def score(self, query: Query, candidates: Candidates) -> Any:
        """Return one number per candidate; higher is better. None, or a masked entry, leaves one unscored."""
        if type(self).score_batch is Scorer.score_batch:
            raise CasmiError(f"{type(self).__name__} needs a method score(query, candidates).")
        return self.score_batch([query], [candidates])[0]

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> Sequence[Any]:
        """Do as `score` does for several queries, each with its own candidates."""
        return [self.score(*pair) for pair in zip(queries, candidates, strict=True)]


class Borrowed(Scorer):
    """This is a plain function, or an object that has the methods without inheriting them."""

    def __init__(self, target: Any) -> None:
        has_methods = hasattr(target, "score") or hasattr(target, "score_batch")
        if not has_methods and hasattr(target, "answer"):
            raise CasmiError(
                f"{type(target).__name__} gives no scores to combine, so it can only run on its own."
            )
        if not has_methods and not callable(target):
            raise CasmiError(f"{type(target).__name__} is no scorer: give it score(query, candidates).")
        self.target, self.traits = target, Traits.of(target)
        for name in ("propose", "score", "score_batch"):
            if hasattr(target, name):
                setattr(self, name, getattr(target, name))

    def fit(self, training: "TrainingView") -> None:
        if hasattr(self.target, "fit"):
            self.target.fit(training)
        self.traits = Traits.of(self.target)

    def score(self, query: Query, candidates: Candidates) -> Any:
        return self.target(query, candidates)


class Composite(Scorer, ABC):
    """This is the base of scorers that are made of other scorers."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts: Any = [as_scorer(part) for part in parts]
        self.traits = Traits.combined([part.traits for part in self.members])

    @property
    def members(self) -> list[Scorer]:
        """Return the parts that are in use."""
        return self.parts

    @property
    def proposes(self) -> bool:
        return any(part.proposes for part in self.members) or type(self).propose is not Composite.propose

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> Iterable[str]:
        return chain.from_iterable(part.propose(query, candidates, database) for part in self.members)

    def propose_batch(
        self, queries: Sequence[Query], candidates: Sequence[Candidates], databases: Databases
    ) -> Iterable[Iterable[str]]:
        if type(self).propose is not Composite.propose:
            return super().propose_batch(queries, candidates, databases)
        per_part = [part.propose_batch(queries, candidates, databases) for part in self.members]
        return map(chain.from_iterable, zip(*per_part, strict=True))

    def fit(self, training: "TrainingView") -> None:
        for part in self.members:
            part.fit(training)
        self.traits = Traits.combined([scorer.traits for scorer in (self, *self.members)])

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        combined = map(self.combine, scores_by_part(self.members, queries, candidates))
        return [np.ma.masked_array(scores, np.isneginf(scores)) for scores in combined]

    @abstractmethod
    def combine(self, scores: np.ndarray) -> np.ndarray:
        """Return one molecule's scores from one row per part. Unscored is minus infinity, in and out."""


def as_scorer(target: Any) -> Scorer:
    return target if isinstance(target, Scorer) else Borrowed(target)


def checked_scores(
    scorer: Scorer, queries: Sequence[Query], candidates: Sequence[Candidates]
) -> list[np.ndarray]:
    """Return one float array per query, with minus infinity for unscored. All else unusual is an error."""
    results = list(scorer.score_batch(queries, candidates))
    if len(results) != len(queries):
        raise CasmiError(f"The scorer returned {len(results)} results for {len(queries)} molecules.")
    return [_checked(*row) for row in zip(results, queries, candidates, strict=True)]


def scores_by_part(
    parts: Sequence[Scorer], queries: Sequence[Query], candidates: Sequence[Candidates]
) -> list[np.ndarray]:
    """Return, for each query, an array with one row of `checked_scores` per part."""
    per_part = [checked_scores(part, queries, candidates) for part in parts]
    return [np.array(rows) for rows in zip(*per_part, strict=True)]


def _checked(result: Any, query: Query, candidates: Candidates) -> np.ndarray:
    values = np.asarray(np.ma.getdata(result))
    if values.shape != (len(candidates),):
        got = "nothing" if result is None else f"an array of shape {values.shape}"
        raise CasmiError(
            f"The scorer returned {got} for the {len(candidates)} candidates of molecule "
            f"{plain_id(query.molecule_id)}. Return one number per candidate."
        )
    unscored = np.ma.getmaskarray(result) if np.ma.isMaskedArray(result) else np.zeros(len(values), bool)
    if values.dtype == object:
        unscored = unscored | np.array([value is None for value in values], bool)
    scores = np.full(len(values), -np.inf)
    scores[~unscored] = values[~unscored]
    if (bad := ~np.isfinite(scores) & ~unscored).any():
        raise CasmiError(
            f"The scorer returned {'NaN' if np.isnan(scores[bad][0]) else 'an infinite score'} for molecule "
            f"{plain_id(query.molecule_id)}, candidate {candidates.smiles[bad][0]}. Return a finite number, "
            "or None to leave a candidate unscored."
        )
    return scores
