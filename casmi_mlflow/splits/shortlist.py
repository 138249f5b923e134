"""The best structures of a mass window by a prior, chosen before any is keyed. It never sees a truth."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from pydantic import Field

from casmi_mlflow.chem.graph_hashes import graph_hashes
from casmi_mlflow.chem.keys import flattened, working_mass
from casmi_mlflow.data.database import Database
from casmi_mlflow.data.pool_index import STATED_WITHIN
from casmi_mlflow.data.readers.values import prior_column
from casmi_mlflow.runtime.digests import lottery
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.runtime.settings import Settings


class ShortlistSettings(Settings):
    by: str | None = None
    size: int = Field(default=100, ge=1, le=100_000)


def shortlist(
    databases: Sequence[Database], low: float, high: float, settings: ShortlistSettings, seed: int
) -> list[list[str]]:
    """For each database, the SMILES that it has among the best. Stereoisomers take one place together."""
    column = prior_column(str(settings.by))
    windows = [
        database.within(np.array([low - STATED_WITHIN]), np.array([high + STATED_WITHIN]))
        for database in databases
    ]
    source = np.repeat(np.arange(len(windows)), list(map(len, windows)))
    smiles, stated, prior = (
        np.concatenate([rows[name].to_numpy() for rows in windows]) for name in ("smiles", "mass", column)
    )
    lowest = np.nanmin([database.lowest(str(settings.by)) for database in databases])
    prior = np.where(np.isnan(prior), lowest, prior)
    # By the graph, so that neither a spelling nor a number of stereoisomers gives a better chance.
    tickets = lottery(graph_hashes(smiles), seed, "shortlist")
    chosen: list[list[str]] = [[] for _ in databases]
    taken: set[str] = set()
    for _, tied in groupby(np.lexsort((tickets, -prior)), lambda row: (prior[row], tickets[row])):
        for flat, row in sorted((flattened(smiles[row]), row) for row in tied):
            if not flat or (flat not in taken and len(taken) == settings.size):
                continue
            mass = working_mass(smiles[row])
            if abs(mass - stated[row]) > STATED_WITHIN:
                warn(
                    f"The pool gives {smiles[row]} the mass {stated[row]:.4f}, but it weighs {mass:.4f}. "
                    "Correct it."
                )
            if low <= mass <= high:
                taken.add(flat)
                chosen[source[row]].append(smiles[row])
        if len(taken) == settings.size:
            break
    return chosen
