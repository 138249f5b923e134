"""Predicted formulas as a log-prior. A formula that was not predicted is penalised, never removed."""

import re
from collections import Counter
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, validate_call

from casmi_mlflow.data.readers.scores import read_formulas
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.framework.outside import FromTable, Kind
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Query


class FormulaPrior(FromTable):
    """Scores are probabilities in any unit, or their logarithms. With none, a formula weighs 1/rank."""

    @validate_call
    def __init__(
        self,
        path: str,
        swapped_path: str | None,
        kind: Kind,
        top_k: PositiveInt,
        log_scores: bool,
        floor: Annotated[float, Field(gt=0, lt=1)],
        known_path: str | None = None,
    ) -> None:
        def read(file: str) -> pd.DataFrame:
            table = read_formulas(existing_file(file, "formula table"))
            if not log_scores and (table.score < 0).any():
                raise CasmiError(f"{file} has negative scores. If they are logarithms, set log_scores=true.")
            return table

        super().__init__(path, swapped_path, known_path, kind, read)
        self.top_k, self.log_scores, self.floor = top_k, log_scores, floor

    def fit(self, training: TrainingView) -> None:
        by_molecule = self.rows_for(training).groupby("molecule_id")
        self._priors = {name: self._prior(rows) for name, rows in by_molecule}

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        prior = self._priors.get(self.id_of(query), {})
        return np.log([self.floor + prior.get(_atoms(formula), 0.0) for formula in candidates.formulas])

    def _prior(self, rows: pd.DataFrame) -> dict[str, float]:
        if rows.score.isna().any():
            weight = pd.Series(1 / np.arange(1, len(rows) + 1), rows.index)
        else:
            weight = np.exp(rows.score - rows.score.max()) if self.log_scores else rows.score
        best = weight.groupby(rows.formula.map(_atoms)).max().nlargest(self.top_k)
        return (best / (best.sum() or 1)).to_dict()


def _atoms(formula: str) -> str:
    """Return one spelling for a formula, whatever the order of its elements."""
    counts: Counter[str] = Counter()
    for element, count in re.findall(r"([A-Z][a-z]?)(\d*)", formula):
        counts[element] += int(count or 1)
    return str(sorted((+counts).items()))
