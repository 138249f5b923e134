"""Keying many structures: in parallel, once, and resumably."""

import json
from collections.abc import Iterable

import pandas as pd

from casmi_mlflow.chem.keys import RDKIT_VERSION, Identity, identify
from casmi_mlflow.runtime.workshop import Workshop

FORMAT = 1
TAG = f"v{FORMAT}-rdkit-{RDKIT_VERSION}"  # in the name of every cache that depends on RDKit


def identify_all(smiles: Iterable[str], shop: Workshop) -> pd.DataFrame:
    """The fields of `Identity` for each distinct SMILES, indexed by the SMILES as written."""
    wanted = sorted(set(smiles))
    found = shop.remembered(f"keys-{TAG}", _identity_text, wanted, "Keying structures", chunk=100)
    rows = json.loads("[" + ",".join(found) + "]")
    table = pd.DataFrame(rows, index=pd.Index(wanted, dtype=object), columns=Identity._fields)
    return table.astype({"mass": float, "labelled": bool})


def one_per_key(identities: pd.DataFrame) -> pd.DataFrame:
    """One working form per key, sorted by key: the first SMILES in sort order, wherever it came from."""
    keyed = identities[identities.key != ""].sort_values(["key", "smiles"])
    return keyed.drop_duplicates("key")[["key", "smiles", "mass", "formula"]].reset_index(drop=True)


def _identity_text(smiles: str) -> str:
    return json.dumps(identify(smiles))
