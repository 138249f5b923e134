"""What `data.target` adds to a split: where each stratum draws from, and which molecules are left out."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.chem.adducts import UNKNOWN
from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.data.indexing import numbered_batches, usable_peaks
from casmi_mlflow.data.readers.records import NOT_MS2
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.splits.strata import Funnel
from casmi_mlflow.stats.protocol import SAME_INSTRUMENT, TARGET

_FEWEST_IN_A_GUARD = 30


def sources_of(stratum: str, library: Library) -> pd.Series | None:
    """Mark the spectra that a stratum may draw on. No guard takes a molecule of the target files."""
    if not library.targets:
        return None
    spectra, own = library.spectra, library.target_spectra
    if stratum == TARGET:
        return spectra.row.isin(own.row)
    is_other = ~spectra.structure.isin(own.structure)
    if stratum == SAME_INSTRUMENT:
        return is_other & spectra.instrument.isin(set(own.instrument) - {UNKNOWN})
    return is_other


def why_no_guard(stratum: str, funnel: Funnel) -> str | None:
    """Say why these spectra cannot be that guard of the target files, or return None."""
    if stratum == SAME_INSTRUMENT and (funnel.library.target_spectra.instrument == UNKNOWN).all():
        return "data.target names no instrument"
    if (count := funnel.spectra.structure.nunique()) < _FEWEST_IN_A_GUARD:
        return f"the other data gives {count} such molecules, and it needs {_FEWEST_IN_A_GUARD}"
    return None


def left_out(funnel: Funnel, resources: Resources) -> list[dict[Hashable, Any]]:
    """List each molecule of the target files that is not asked, with what stopped its last spectrum."""
    library, records = funnel.library, _records(funnel.library)
    identities = identify_all(records.smiles.dropna(), resources).replace("", None)
    structure = library.target_spectra.set_index("row").structure
    structure = structure.reindex(records.index + library.first_target_row).reset_index(drop=True)
    unread = records.problem.fillna(records.smiles.map(identities.problem)).fillna("no_adduct_or_polarity")
    records["reason"] = structure.map(funnel.lost).fillna(unread)

    # A record that the index dropped goes with others of its spelling, or else of its name.
    key = structure.map(library.structures.key)
    key = key.groupby(records.smiles).transform("first").fillna(records.smiles.map(identities.key))
    key = key.fillna(key.groupby(records["name"]).transform("first"))
    records["molecule"] = key.fillna(records["name"]).fillna(records.smiles)
    records["stage"] = np.select([structure.notna(), records.reason != NOT_MS2], [2, 1])
    records = records[records.molecule.notna() & ~records.molecule.isin(funnel.per_structure("key"))]
    furthest = records.loc[records.groupby("molecule").stage.idxmax()].sort_index()
    return furthest[["name", "smiles", "reason"]].fillna("").to_dict("records")


def _records(library: Library) -> pd.DataFrame:
    """Read the target files again, since the index keeps only a count of what it drops."""
    tables = [
        batch.select(["name", "normalized_smiles"]).to_pandas().assign(problem=usable_peaks(batch)[1])
        for _, batch in numbered_batches(library.targets, "Listing what is left out")
    ]
    records = pd.concat(tables, ignore_index=True).rename(columns={"normalized_smiles": "smiles"})
    return records.astype(object).replace("", None)
