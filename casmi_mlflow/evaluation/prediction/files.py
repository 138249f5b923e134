"""The three files of a prediction. Only the annotations are made safe for a spreadsheet."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.data.queries import Unknowns
from casmi_mlflow.data.writing import exact_csv, write_csv
from casmi_mlflow.evaluation.prediction.predictor import COLUMNS, PLACEHOLDER, Predictor
from casmi_mlflow.runtime.files import replacing, require_output
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.stats.confidence import CHANCE, CHANCE_IF_UNLISTED

_NOT_CSV = (".xlsx", ".xls", ".ods", ".parquet", ".pq", ".json", ".mgf", ".msp", ".html", ".pdf")


class PredictionFiles(NamedTuple):
    out: Path
    scores: Path
    annotations: Path

    @classmethod
    def beside(cls, out: Path, read: Sequence[str]) -> "PredictionFiles":
        """Name the files. Each must be writable, and none of those that the command has to ``read``."""
        require_output(out, read)
        if out.suffix.lower() in _NOT_CSV:
            raise CasmiError(f"out={out} is another format. Name a CSV file: spreadsheets open those.")
        others = [out.with_name(f"{out.stem}_{name}.csv") for name in cls._fields[1:]]
        for path in others:
            require_output(path, read)
        return cls(out, *others)

    def write(self, predictor: Predictor, unknowns: Unknowns, kept_in: Path) -> pd.DataFrame:
        """Each appears only once all are whole. Return the annotations."""
        features = unknowns.molecules.feature
        first: list[pd.DataFrame] = []
        has_other_ids = any(feature and feature != name for name, feature in features.items())
        with ExitStack() as stack:
            out, scores, annotated = (stack.enter_context(replacing(path)) for path in self)
            with scores.open("w", encoding="utf-8", newline="") as file:
                for answers in predictor.answers(unknowns, kept_in):
                    shown = answers.loc[answers["rank"].fillna(1) <= predictor.settings.top, COLUMNS]
                    if has_other_ids:
                        shown = shown.assign(feature_id=shown.molecule_id.map(features))
                    file.write(exact_csv(shown, header=not first))
                    guesses = predictor.first_guesses(answers)
                    first.append(_annotation_table(guesses, unknowns, predictor.catalogue))
            table = pd.concat(first, ignore_index=True)
            write_csv(table, annotated)
            rows = table[["molecule_id"]].assign(smiles=table.guesses.replace("", PLACEHOLDER))
            out.write_text(exact_csv(rows), encoding="utf-8", newline="")
        return table


def read_own_scores(path: Path) -> pd.DataFrame:
    numbers = dict.fromkeys(["rank", "score", "margin", "smiles"], ("",))
    return pd.read_csv(path, dtype={"molecule_id": str}, keep_default_na=False, na_values=numbers)


def _annotation_table(first: pd.DataFrame, unknowns: Unknowns, catalogue: Catalogue) -> pd.DataFrame:
    """``first`` is from `Predictor.first_guesses`."""
    about = unknowns.molecules.loc[first.molecule_id].reset_index(drop=True)
    identities = identify_all(first.smiles.dropna(), catalogue.resources)
    guessed = identities.reindex(first.smiles).reset_index(drop=True)
    error_ppm = (first.neutral_mass / guessed.mass.where(guessed.mass > 0) - 1) * 1e6
    similarity = first.library_similarity.where(first.library_source.fillna("") != "")
    keys = first.key.where(first.key.notna(), guessed.key)
    labels = catalogue.labels(guessed.assign(key=keys)[guessed.mass > 0]).reindex(keys).reset_index(drop=True)
    columns = {
        "molecule_id": first.molecule_id,
        "feature_id": about.feature,
        "query_name": about["name"].where(about["name"].astype(bool), about.title),
        "scan": about.scan,
        "precursor_mz": about.precursor_mz.astype(float),
        "retention_time": about.retention_time.astype(float),
        "retention_time_unit": about.time_unit,
        "name": labels["name"],
        "database_id": labels["id"],
        "class": labels.superclass,
        "smiles": first.smiles,
        "formula": guessed.formula,
        "adduct": first.adduct,
        "adduct_assumed": first.adduct_assumed,
        "mass_error_ppm": error_ppm.round(2),
        CHANCE: first[CHANCE].round(4),
        CHANCE_IF_UNLISTED: first[CHANCE_IF_UNLISTED].round(4),
        "candidates": first.candidates,
        "tied": first.tied,
        "library_similarity": similarity.round(3),
        "library_source": first.library_source,
        "proposed": first.proposed,
        "problem": first.problem,
        "guesses": first.guesses,
    }
    return pd.DataFrame(columns)
