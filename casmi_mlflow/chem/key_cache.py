"""Keying many structures: in parallel, once, and resumably."""

import json
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from casmi_mlflow.chem.keys import RDKIT_VERSION, Identity, identify
from casmi_mlflow.runtime.files import replacing
from casmi_mlflow.runtime.resources import Resources

FORMAT = 1
TAG = f"v{FORMAT}-rdkit-{RDKIT_VERSION}"  # in the name of every cache that depends on RDKit
KEYS = f"keys-{TAG}"
_MADE_BY = b"casmi.keys"


def identify_all(smiles: Iterable[str], resources: Resources) -> pd.DataFrame:
    """The fields of `Identity` for each distinct SMILES, indexed by the SMILES as written."""
    wanted = sorted(set(smiles))
    identities = resources.remembered(KEYS, _identity_text, wanted, "Keying structures", chunk=100)
    rows = json.loads("[" + ",".join(identities) + "]")
    table = pd.DataFrame(rows, index=pd.Index(wanted, dtype=object), columns=Identity._fields)
    return table.astype({"mass": float, "labelled": bool})


def save_keys(path: Path, resources: Resources, smiles: Iterable[str]) -> None:
    """Write the keys of these SMILES to one parquet file."""
    keys = identify_all(smiles, resources).rename_axis("written").reset_index()
    table = pa.Table.from_pandas(keys).replace_schema_metadata({_MADE_BY: TAG})
    with replacing(path) as scratch:
        pq.write_table(table, scratch, compression="zstd", compression_level=19, use_dictionary=False)


def load_keys(path: Path, resources: Resources) -> bool:
    """Put the keys of such a file in the cache. False if another RDKit made them, as they may then differ."""
    table = pq.read_table(path)
    if (table.schema.metadata or {}).get(_MADE_BY) != TAG.encode():
        return False
    rows = zip(*(table[name].to_pylist() for name in ("written", *Identity._fields)), strict=True)
    resources.store(KEYS).put((written, json.dumps(identity)) for written, *identity in rows)
    return True


def one_per_key(identities: pd.DataFrame) -> pd.DataFrame:
    """One working form per key, sorted by key: the first SMILES in sort order, wherever it came from."""
    keyed = identities[identities.key != ""].sort_values(["key", "smiles"])
    return keyed.drop_duplicates("key")[["key", "smiles", "mass", "formula"]].reset_index(drop=True)


def _identity_text(smiles: str) -> str:
    return json.dumps(identify(smiles))
