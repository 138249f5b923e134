"""The one table of a prediction that people read: a row for each molecule, with its evidence."""

import pandas as pd

from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.data.queries import Unknowns
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.stats.confidence import CHANCE, CHANCE_IF_UNLISTED


def annotation_table(first: pd.DataFrame, unknowns: Unknowns, catalogue: Catalogue) -> pd.DataFrame:
    """``first`` is from `Predictor.first_guesses`."""
    about = unknowns.molecules.loc[first.molecule_id].reset_index(drop=True)
    guessed = (
        identify_all(first.smiles.dropna(), catalogue.resources).reindex(first.smiles).reset_index(drop=True)
    )
    keys = first.key.where(first.key.notna(), guessed.key)
    labels = catalogue.labels(guessed.assign(key=keys)[guessed.mass > 0]).reindex(keys).reset_index(drop=True)
    return pd.DataFrame(
        {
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
            "mass_error_ppm": ((first.neutral_mass / guessed.mass.where(guessed.mass > 0) - 1) * 1e6).round(
                2
            ),
            CHANCE: first[CHANCE].round(4),
            CHANCE_IF_UNLISTED: first[CHANCE_IF_UNLISTED].round(4),
            "candidates": first.candidates,
            "tied": first.tied,
            "library_similarity": first.library_similarity.where(first.library_source.fillna("") != "").round(
                3
            ),
            "library_source": first.library_source,
            "proposed": first.proposed,
            "problem": first.problem,
            "guesses": first.guesses,
        }
    )
