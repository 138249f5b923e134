"""Scores from a table of molecule, candidate and score."""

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
    def __init__(self, path: str, swapped_path: str | None, kind: Kind, lower_is_better: bool) -> None:
        files = [existing_file(file, "score table") for file in (path, swapped_path) if file]
        super().__init__(path, swapped_path, kind, [read_scores(file) for file in files])
        self.table["score"] *= -1 if lower_is_better else 1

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
