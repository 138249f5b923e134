"""A task whose queries come from a file, and whose training set is a whole library."""

from pathlib import Path

import numpy as np
import pandas as pd

from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.data.queries import read_queries
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.scorers.framework.proposals import Proposals
from casmi_mlflow.scorers.framework.task import QuerySet, Task, TrainingSet
from casmi_mlflow.scorers.framework.training import TrainingSettings
from casmi_mlflow.splits.pool import PoolSettings, pool_for
from casmi_mlflow.stats.casemix import Target


def task_from_file(
    path: Path,
    library: Library,
    pool: PoolSettings,
    target: Target,
    training: TrainingSettings,
    resources: Resources,
) -> tuple[Task, pd.DataFrame]:
    """The task, and for an `Examiner` each molecule's ``key`` and ``smiles``: "" where the file has none."""
    spectra, peaks = read_queries(path)
    molecules = spectra.groupby("molecule_id", sort=False)
    masses = molecules.neutral_mass.median()
    written = molecules.smiles.first().fillna("")
    truths = identify_all(written, resources).loc[written, ["key", "smiles"]].assign(molecule_id=masses.index)
    unlabelled = spectra.drop(columns="smiles")
    task = Task(
        name=path.stem,
        asked=QuerySet(masses, lambda _swap: (unlabelled, peaks)),
        pool=pool_for(masses, digest(masses.index.tolist(), masses.to_numpy()), library, pool, resources),
        training=TrainingSet(library, np.arange(len(library.spectra)), target, training),
        proposals=Proposals(pool, library, resources),
        resources=resources,
    )
    return task, truths.reset_index(drop=True)
