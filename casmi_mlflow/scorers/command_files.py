"""The files through which a program is asked, and what it answered in its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from casmi_mlflow.chem.keys import plain_key, working_mass
from casmi_mlflow.data.readers.libraries import SCHEMA
from casmi_mlflow.data.readers.scores import is_long_table, read_results
from casmi_mlflow.data.readers.tables import is_inchikey
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.data.submissions import read_submission
from casmi_mlflow.data.writing import query_table, spectrum_columns, table_writer, write_tables
from casmi_mlflow.runtime.progress import progress
from casmi_mlflow.scorers.framework.contract import Scorer
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, DatabaseView, Query, plain_id

_CHUNK = 8192


def write_training(training: TrainingView, path: Path) -> None:
    with table_writer(path) as write, progress("Writing the training set", len(training.spectra)) as advance:
        for start in range(0, len(training), _CHUNK):
            spectra = training.spectra[start : start + _CHUNK]
            structures, peaks = (
                training.structures.iloc[spectra.structure],
                training.peaks(spectra.index.to_numpy()),
            )
            columns = spectrum_columns(spectra, peaks) | {
                "ingest_lib": spectra.library.tolist(),
                "normalized_smiles": structures.smiles.tolist(),
                "inchikey14": structures.key.tolist(),
                "molecular_formula": structures.formula.tolist(),
                "num_peaks": peaks.sizes,
            }
            nothing = pa.nulls(len(spectra))
            write(pa.table({name: columns.get(name, nothing) for name in SCHEMA.names}).cast(SCHEMA))
            advance(len(spectra))


def name_of(query: Query) -> str:
    """Name a query in the same way whichever ids a scorer is shown."""
    return f"{plain_id(query.query_id)} {query.digest}"


def write_queries(queries: Mapping[str, Query], path: Path) -> None:
    rows = [(name, spectrum) for name, query in queries.items() for spectrum in query.spectra]
    spectra = pd.DataFrame([vars(spectrum) for _, spectrum in rows])
    peaks = Peaks.of(spectra.mz.tolist(), spectra.intensity.tolist())
    write_tables(path, [query_table(pd.Series([name for name, _ in rows]), spectra, peaks)])


def candidate_table(by_id: Mapping[str, Candidates]) -> pd.DataFrame:
    candidates = list(by_id.values())
    arrays = {"smiles": "smiles", "key": "keys", "formula": "formulas", "mass": "masses"}
    return pd.DataFrame(
        {
            "molecule_id": np.repeat(list(by_id), list(map(len, candidates))),
            **{
                name: np.concatenate([getattr(own, array) for own in candidates])
                for name, array in arrays.items()
            },
            **{
                name: np.concatenate([own.columns[name] for own in candidates])
                for name in candidates[0].columns
            },
        }
    )


@dataclass
class ProgramAnswers(Scorer):
    """By `name_of` each query, the structures that one launch named, best first, and their scores."""

    lists: dict[str, tuple[list[str], list[float]]]
    are_guesses: bool
    metric_keys: Callable[[Sequence[str]], Mapping[str, str]]
    adds_structures: bool

    @staticmethod
    def read(path: Path) -> tuple[dict[str, tuple[list[str], list[float]]], bool]:
        """Return the lists by the ids in the file, and whether it is a submission of guesses."""
        if not is_long_table(path):
            guesses = read_submission(path)
            return {name: (own, [-float(i) for i in range(len(own))]) for name, own in guesses.items()}, True
        table = read_results(path).sort_values("score", ascending=False, kind="stable")
        groups = table.groupby("molecule_id")
        return {name: (rows.candidate.tolist(), rows.score.tolist()) for name, rows in groups}, False

    def of(self, query: Query) -> tuple[list[str], list[float]]:
        return self.lists.get(name_of(query), ([], []))

    @property
    def proposes(self) -> bool:
        return self.adds_structures

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> list[str]:
        listed = {*candidates.smiles, *candidates.keys}
        return [text for text in self.of(query)[0] if text not in listed]

    def score(self, query: Query, candidates: Candidates) -> list[float | None]:
        texts, scores = self.of(query)
        keys = dict(zip(candidates.smiles, candidates.keys, strict=True))
        keys |= {key: key for key in candidates.keys}
        if others := [text for text in texts if text not in keys]:
            keys |= self._keys_among(others, candidates)
        best = {keys.get(text): score for text, score in zip(texts[::-1], scores[::-1], strict=True)}
        return [best.get(key) for key in candidates.keys]

    def _keys_among(self, texts: list[str], candidates: Candidates) -> dict[str, str]:
        """Keying is slow, so only what has a candidate's mass is keyed."""
        smiles = [text for text in texts if not is_inchikey(text)]
        fitting = [text for text in smiles if (np.abs(candidates.masses - working_mass(text)) < 0.01).any()]
        keys = dict(self.metric_keys(fitting))
        if len(smiles) < len(texts):
            keys |= dict(zip(map(plain_key, candidates.smiles), candidates.keys, strict=True))
        return keys
