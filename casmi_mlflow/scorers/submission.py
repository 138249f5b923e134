"""Ranked guesses in the competition's format, one file per stratum of an export."""

from pathlib import Path

from pydantic import validate_call

from casmi_mlflow.data.submissions import read_submission
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file, read_json
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.scorers.framework.contract import Candidates, Query, Scorer
from casmi_mlflow.scorers.framework.outside import answers_swaps, check_answers
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.splits.export import MANIFEST


class Submission(Scorer):
    """The evaluation reads ``guesses`` itself, since by the official rules they need not be candidates."""

    @validate_call
    def __init__(self, path: str) -> None:
        self.folder = Path(path).expanduser()
        if not self.folder.is_dir():
            raise CasmiError(f"scorer.path={path} must be a folder that holds <stratum>/submission.csv.")
        manifest = self.folder / MANIFEST
        self.exported_pool = read_json(manifest).get("pool") if manifest.is_file() else None

    def fit(self, training: TrainingView) -> None:
        path = existing_file(self.folder / training.stratum / "submission.csv", "submission")
        self.guesses = read_submission(path)
        check_answers(self.guesses, training, path)
        if unknown := sorted(self.guesses.keys() - set(training.molecule_ids)):
            warn(f"{path} has {len(unknown)} unknown ids, which are ignored, such as {unknown[0]}.")
        swapped = path.with_name("submission_swapped.csv")
        self.swappable = swapped.is_file()
        if self.swappable:
            others = read_submission(swapped)
            self.answers_read, self.guesses = {digest(others): digest(self.guesses)}, others | self.guesses
            if not answers_swaps(self.guesses, training, swapped):
                raise CasmiError(f"{swapped} has no id from {training.stratum}/test_swapped.parquet.")

    def score(self, query: Query, candidates: Candidates) -> None:
        raise CasmiError("A submission is scored by the official rules, so it can only run on its own.")
