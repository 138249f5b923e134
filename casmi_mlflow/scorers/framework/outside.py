"""What the scorers that read results from files have in common: the files must answer this split."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

import pandas as pd

from casmi_mlflow.data.readers.scores import no_query_error
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.framework.contract import Scorer, Traits
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Query, plain_id
from casmi_mlflow.stats.protocol import KNOWN

Kind = Literal["spectrum", "prior"]
Reader = Callable[[str], pd.DataFrame]


def check_answers(ids: Collection[str], training: TrainingView, path: Path | str) -> list[str]:
    """Refuse a file that answers nothing. Return the warning for one that lacks some molecules."""
    missing = [name for name in training.molecule_ids if name not in ids]
    if len(missing) == len(training.molecule_ids):
        advice = (
            f"If it was made for another split or stratum than {training.stratum}, evaluate with the data, "
            "strata and purge settings that `casmi export` was given."
        )
        raise no_query_error(Path(path).expanduser(), sorted(ids), missing, advice)
    if not missing:
        return []
    return [
        f"{path} lacks {len(missing)} of the {len(training.molecule_ids)} molecules of {training.stratum}."
    ]


def answers_swaps(ids: Collection[str], training: TrainingView, path: Path | str) -> bool:
    """Tell whether the swapped queries are answered. A partial answer would flatter, and is an error."""
    wanted = [swap for name in training.molecule_ids if name in ids for swap in training.swapped_ids[name]]
    missing = [name for name in wanted if name not in ids]
    if 0 < len(missing) < len(wanted):
        raise CasmiError(
            f"{path} lacks {len(missing)} of the {len(wanted)} swapped queries of {training.stratum}, such "
            f"as {missing[0]}. Run the method on all of test_swapped.parquet."
        )
    return not missing


class FromTable(Scorer):
    """A ``prior`` holds for swapped and known queries too; a ``spectrum`` table needs rows for each."""

    def __init__(
        self, path: str, swapped_path: str | None, known_path: str | None, kind: Kind, read: Reader
    ) -> None:
        self.path, self.swapped_path, self.known_path, self.kind = path, swapped_path, known_path, kind
        self._results = [read(file) for file in (path, swapped_path) if file]
        self.table = pd.concat(self._results, ignore_index=True)
        self._known = read(known_path) if known_path else None
        self.traits = Traits(deterministic=True, answers_known=bool(known_path) or kind == "prior")

    def rows_for(self, training: TrainingView) -> pd.DataFrame:
        """Check the table against a stratum, and return the rows that concern it."""
        if training.stratum == KNOWN:
            table = self.table if self._known is None else self._known
            self.warnings = check_answers(set(table.molecule_id), training, self.known_path or self.path)
            return table[table.molecule_id.isin(training.molecule_ids)]
        ids = set(self.table.molecule_id)
        self.warnings = check_answers(ids, training, self.path)
        self.swappable = self.kind == "prior" or answers_swaps(ids, training, self.swapped_path or self.path)
        if self.swapped_path and not self.swappable:
            raise CasmiError(f"{self.swapped_path} has no id from {training.stratum}/test_swapped.parquet.")
        asked = {name for molecule, swaps in training.swapped_ids.items() for name in (molecule, *swaps)}
        rows = self.table[self.table.molecule_id.isin(asked)]
        if self.kind == "spectrum" and self.swappable:
            hashes = pd.util.hash_pandas_object(rows, index=False)
            real = rows.molecule_id.isin(training.molecule_ids)
            self.answers_read = {str(hashes[~real].sum()): str(hashes[real].sum())}
        return rows

    def id_of(self, query: Query) -> str:
        return plain_id(query.molecule_id if self.kind == "prior" else query.query_id)
