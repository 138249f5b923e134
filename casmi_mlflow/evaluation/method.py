"""The method under test: how to make its scorer, for each half of a sweep and with each seed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from casmi_mlflow.evaluation.value import CrossFitted
from casmi_mlflow.runtime.cost import metered
from casmi_mlflow.runtime.digests import digest, path_digest
from casmi_mlflow.runtime.journal import journal
from casmi_mlflow.runtime.settings import with_values
from casmi_mlflow.scorers.framework.answering import Answerer, as_answerer
from casmi_mlflow.scorers.framework.building import build
from casmi_mlflow.scorers.framework.identity import Identity, installed_packages
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.scorers.framework.reads import Reads, watching

#: The "half" of every molecule outside the deciding stratum, whose parameters are the ones to ship.
SHIPPED = -1


@dataclass(frozen=True)
class Method:
    """``scorer`` is its config, and ``given`` the Python object that this describes, if it came as one.

    ``cross_fitted`` lists the parameters that differ by half. The next three say what it learnt elsewhere.
    """

    scorer: Mapping[str, Any]
    given: Any = None
    seeds: Sequence[int] = (0,)
    cross_fitted: Sequence[CrossFitted] = ()
    trained_on: str | None = None
    pretrained: bool | None = None
    structures_seen: str | None = None
    #: By `fit_name`, those that a sweep has made already.
    kept_fits: Mapping[str, Answerer] = field(default_factory=dict)
    content_digest: Callable[[Path], str] = path_digest
    #: All that its scorers have opened so far.
    reads: Reads = field(default_factory=Reads)

    @cached_property
    def _unfitted_identity(self) -> Identity:
        with self.watched():
            scorer = build(self.config(), self.given)
        as_answerer(scorer)  # what is no scorer stops the command here
        is_given = self.given is not None
        return Identity.of(self.config(), self.given if is_given else scorer, is_given, self.content_digest)

    @property
    def identity(self) -> Identity:
        """Return what the method is, with the files that it has read so far."""
        return self._unfitted_identity.after(self.reads)

    def watched(self) -> AbstractContextManager[Reads]:
        """Within this block, what the scorer opens joins its identity."""
        self.reads.packages |= installed_packages(self.scorer)
        return watching(self.reads)

    @property
    def halves(self) -> tuple[int, ...]:
        """Return the halves that have parameters of their own."""
        return (SHIPPED, 0, 1) if self.cross_fitted else (SHIPPED,)

    def config(self, half: int = SHIPPED, changes: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """``changes`` are by config key, such as ``scorer.power``."""
        return with_values({"scorer": self.scorer}, self._tuned(half, changes))["scorer"]

    def _tuned(self, half: int, changes: Mapping[str, Any] | None) -> dict[str, Any]:
        return {tuned.path: tuned.values[str(half)] for tuned in self.cross_fitted} | dict(changes or {})

    def make(self, half: int = SHIPPED, changes: Mapping[str, Any] | None = None) -> Answerer:
        """Build a fresh scorer, so that nothing learnt from one training set can reach another."""
        with self.watched():
            return as_answerer(build(self.config(half, changes), self.given))

    def fitted(
        self, questions: Questions, seed: int, half: int = SHIPPED, changes: Mapping[str, Any] | None = None
    ) -> Answerer:
        if self.kept_fits and (kept := self.kept_fits.get(self.fit_name(questions, seed, half, changes))):
            return kept
        method = self._unfitted_identity.parts, self.config(half, changes)
        self.reads.begin_fit()
        with metered() as spent:  # a constructor may load a model
            answerer = self.make(half, changes)
        training = questions.view(seed).digest
        answerer.fit_name = digest(method, questions.name, training, questions.pool.digest, seed)
        tuned = self._tuned(half, changes)
        with journal().fitting(questions.name, seed, tuned), self.watched(), metered() as fitting:
            answerer.prepare(questions, seed)
        spent.add(fitting)
        answerer.fit_cost = spent
        return answerer

    def fit_name(self, questions: Questions, seed: int, half: int, changes: Mapping[str, Any] | None) -> str:
        return digest(questions.name, seed, self.config(half, changes))
