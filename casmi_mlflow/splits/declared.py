"""Structures that a model has seen elsewhere, and which molecules are clear of them."""

import numpy as np
import pandas as pd

from casmi_mlflow.chem.analogs import KEPT
from casmi_mlflow.chem.key_cache import identify_all, one_per_key
from casmi_mlflow.data.readers.structures import read_structures
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.splits.purge import PurgeSettings, analog_status


def declared_structures(file: str, what: str, resources: Resources) -> tuple[pd.DataFrame, int]:
    """One working form for each key in the file, and the number of structures that cannot be read."""
    identities = identify_all(read_structures(existing_file(file, what), what).smiles, resources)
    declared = one_per_key(identities)
    if declared.empty:
        raise CasmiError(f"The {what} {file} holds no structure that can be read.")
    return declared, int((identities.key == "").sum())


def are_clear(
    molecules: pd.DataFrame, seen: pd.DataFrame, settings: PurgeSettings, resources: Resources
) -> np.ndarray:
    """Whether each molecule is none of the ``seen`` structures, and no analog of one."""
    clear = ~molecules.key.isin(seen.key).to_numpy()
    (status,) = analog_status([seen.smiles.tolist()], molecules.smiles[clear].tolist(), settings, resources)
    clear[clear] = status == KEPT
    return clear
