"""Ranked guesses in the competition's format, one file per folder of an export."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import validate_call

from casmi_mlflow.data.submissions import read_submission
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import existing_file, read_json
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.scorers.framework.answering import Answerer, RankedList
from casmi_mlflow.scorers.framework.outside import answers_swaps, check_answers
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Query
from casmi_mlflow.splits.export import MANIFEST
from casmi_mlflow.stats.protocol import KNOWN, UNLISTED

_FILE = "submission.csv"


class Submission(Answerer):
    """By the official rules, a guess need not be a candidate."""

    needs_pool = False

    @validate_call
    def __init__(self, path: str) -> None:
        self.path, self.folder = path, Path(path).expanduser()
        if not self.folder.exists():
            raise CasmiError(
                f"scorer.path={path} does not exist. Give a folder that holds <stratum>/submission.csv, or "
                "for a benchmark the file itself."
            )
        manifest = self.folder / MANIFEST
        self.exported_pool = read_json(manifest).get("pool") if manifest.is_file() else None
        self.answers_known = (self.folder / KNOWN / _FILE).is_file()
        self._unlisted: dict[str, list[str]] = {}
        self._unlisted_swappable = False

    @property
    def proposes(self) -> bool:
        return bool(self._unlisted)

    def prepare(self, questions: Questions, seed: int) -> None:
        training = questions.view(seed)
        path = self.folder
        if not path.is_file():
            path = existing_file(self.folder / questions.name / _FILE, "submission")
        self._is_kaggles = not questions.pool.has_plain_keys  # as MassSpecGym's identity is
        self.guesses = read_submission(path, self._is_kaggles, training.molecule_ids)
        self.warnings = check_answers(self.guesses, training, path)
        if unknown := sorted(self.guesses.keys() - set(training.molecule_ids)):
            warn(f"{path} has {len(unknown)} unknown ids, which are ignored, such as {unknown[0]}.")
        self.answers_read: dict[str, str] = {}
        self.swappable = self._add_swapped(self.guesses, path, training)
        if (unlisted := self.folder / UNLISTED / _FILE).is_file():
            self._unlisted = read_submission(unlisted)
            if not self._unlisted.keys().isdisjoint(training.molecule_ids):
                self._unlisted_swappable = self._add_swapped(self._unlisted, unlisted, training)
        if self.exported_pool not in (None, questions.pool.digest):
            raise CasmiError(
                f"{self.folder} was exported with another pool, which the blind controls would not see. "
                "Give the pool settings of that export; if your method uses this pool, export again to the "
                "same folder."
            )

    def _add_swapped(self, guesses: dict[str, list[str]], path: Path, training: TrainingView) -> bool:
        """Join the answers to the swapped queries, from the file beside ``path``. False if there is none."""
        if not (swapped_path := path.with_stem(f"{path.stem}_swapped")).is_file():
            return False
        swapped = read_submission(swapped_path, self._is_kaggles)
        self.answers_read = {**self.answers_read, digest(swapped): digest(guesses)}
        guesses |= swapped | guesses
        if not answers_swaps(guesses, training, swapped_path):
            raise CasmiError(f"{swapped_path} has no id from {path.parent.name}/test_swapped.parquet.")
        return True

    def can_swap(self, questions: Questions) -> bool:
        return self._unlisted_swappable if questions.scenario == UNLISTED else self.swappable

    def answer(self, questions: Questions, queries: Sequence[Query], compute: Compute) -> list[RankedList]:
        guesses = self._unlisted if questions.scenario == UNLISTED else self.guesses
        if questions.scenario == UNLISTED and guesses:
            check_answers(guesses, questions.view(0), self.folder / UNLISTED / _FILE)
        return [
            RankedList.from_guesses(questions, query.molecule_id, guesses.get(query.query_id, []))
            for query in queries
        ]
