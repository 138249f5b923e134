"""Peers: decoys that could have been truths, as they were chosen alike. Scorers never see this mark."""

import numpy as np
import pandas as pd

from casmi_mlflow.chem.key_cache import TAG
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.splits.purge import PurgeSettings, are_clear


def possible_truths(
    candidates: pd.DataFrame,
    library: Library,
    training: np.ndarray,
    purge: PurgeSettings,
    resources: Resources,
) -> set[str]:
    """The keys of those candidates that are library structures and members of the reference database, and
    have neither spectra nor an analog among the ``training`` spectra.
    """
    structures = library.structures
    trained = structures.iloc[np.unique(library.spectra.structure.to_numpy()[training])]
    is_member = structures.key.isin(candidates.key[candidates.in_database])
    standards = structures[is_member & ~structures.key.isin(trained.key)]

    # Kept for each structure, since even a finished search would read the whole training set again.
    question = digest(TAG, "".join(trained.smiles), purge.criteria().model_dump())
    names, store = (question + standards.key).tolist(), resources.store("peers")
    answers = store.get(names)
    if len(new := standards[np.array([name not in answers for name in names], bool)]):
        clear = are_clear(new, trained, purge, resources)
        answers |= (found := dict(zip(question + new.key, map(str, clear), strict=True)))
        store.put(found.items())
    return {key for key, name in zip(standards.key, names, strict=True) if answers[name] == "True"}
