"""Scores from a table of molecule, candidate and score."""

import pandas as pd
from pydantic import validate_call

from casmi_mlflow.data.readers.scores import read_scores
from casmi_mlflow.data.readers.tables import is_inchikey
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.scorers.framework.contract import Candidates, Query
from casmi_mlflow.scorers.framework.outside import FromTable, Kind
from casmi_mlflow.scorers.framework.training import TrainingView


class Table(FromTable):
    @validate_call
    def __init__(
        self,
        path: str,
        swapped_path: str | None,
        kind: Kind,
        lower_is_better: bool,
        known_path: str | None = None,
    ) -> None:
        def read(file: str) -> pd.DataFrame:
            table = read_scores(existing_file(file, "score table"))
            return table.assign(score=-table.score) if lower_is_better else table

        tables = [read(file) for file in (path, swapped_path) if file]
        super().__init__(path, swapped_path, kind, tables, read(known_path) if known_path else None)

    def fit(self, training: TrainingView) -> None:
        rows = self.rows_for(training)
        is_key = rows.candidate.map(is_inchikey)
        keys = training.metric_keys(rows.candidate[~is_key].unique().tolist())
        rows = rows.assign(key=rows.candidate.where(is_key, rows.candidate.map(keys)))
        if len(unread := rows.candidate[rows.key == ""]):
            warn(
                f"{self.path}: {len(unread)} candidates are neither SMILES nor keys, such as "
                f"{unread.iloc[0]!r}."
            )
        # Stereoisomers and tautomers share a key; the best of them stands, as in a submission.
        self._scores = rows.groupby(["molecule_id", "key"]).score.max().to_dict()

    def score(self, query: Query, candidates: Candidates) -> list[float | None]:
        return [self._scores.get((self.id_of(query), key)) for key in candidates.keys]
