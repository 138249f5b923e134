"""The method under test: how to make its scorer, for each half of a sweep and with each seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from casmi_mlflow.evaluation.info import CrossFitted
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.journal import journal
from casmi_mlflow.runtime.trees import with_values
from casmi_mlflow.scorers.framework.answering import Answerer
from casmi_mlflow.scorers.framework.building import build
from casmi_mlflow.scorers.framework.by_scores import as_answerer
from casmi_mlflow.scorers.framework.questions import Questions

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
    pretrained: bool = False
    structures_seen: str | None = None
    #: By `fit_name`, those that a sweep has made already.
    kept_fits: Mapping[str, Answerer] = field(default_factory=dict)

    @property
    def halves(self) -> tuple[int, ...]:
        """Those that have parameters of their own."""
        return (SHIPPED, 0, 1) if self.cross_fitted else (SHIPPED,)

    def config(self, half: int = SHIPPED, changes: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """``changes`` are by config key, such as ``scorer.power``."""
        values = {parameter.path: parameter.values[str(half)] for parameter in self.cross_fitted}
        return with_values({"scorer": self.scorer}, values | dict(changes or {}))["scorer"]

    def make(self, half: int = SHIPPED, changes: Mapping[str, Any] | None = None) -> Answerer:
        """A fresh one, so that nothing learnt from one training set can reach another."""
        return as_answerer(build(self.config(half, changes), self.given))

    def fitted(
        self, questions: Questions, seed: int, half: int = SHIPPED, changes: Mapping[str, Any] | None = None
    ) -> Answerer:
        if self.kept_fits and (kept := self.kept_fits.get(self.fit_name(questions, seed, half, changes))):
            return kept
        answerer = self.make(half, changes)
        with journal().fitting(questions.name, seed):
            answerer.prepare(questions, seed)
        return answerer

    def fit_name(self, questions: Questions, seed: int, half: int, changes: Mapping[str, Any] | None) -> str:
        return digest(questions.name, seed, self.config(half, changes))
