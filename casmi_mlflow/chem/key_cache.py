"""Keying many structures: in parallel, once, resumably, and only where a key is needed."""

import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from casmi_mlflow.chem.keys import RDKIT_VERSION, Identity, flattened, identify, plain_key
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.files import replacing
from casmi_mlflow.runtime.messages import CasmiError

FORMAT = 1
TAG = f"v{FORMAT}-rdkit-{RDKIT_VERSION}"  # in the name of every cache that depends on RDKit
KEYS = f"keys-{TAG}"
_CHECKED = 50
_RARE_ATOM = r"\[(?!nH\]|[Nn]\+\]|O-\])"
_MADE_BY = b"casmi.keys"


def identify_all(smiles: Iterable[str], resources: Resources) -> pd.DataFrame:
    """Return the fields of `Identity` for each distinct SMILES, indexed by the SMILES as written."""
    wanted = sorted(set(smiles))
    identities = resources.remembered(KEYS, _identity_text, wanted, "Keying structures", chunk=100)
    rows = json.loads("[" + ",".join(identities) + "]")
    table = pd.DataFrame(rows, index=pd.Index(wanted, dtype=object), columns=Identity._fields)
    return table.astype({"mass": float, "labelled": bool})


def plain_keys(smiles: Sequence[str], resources: Resources) -> list[str]:
    return resources.remembered(f"inchikeys-{TAG}", plain_key, smiles, "Computing InChIKeys", chunk=2000)


def flat_forms(smiles: Sequence[str], resources: Resources) -> list[str]:
    return resources.remembered(f"flat-{TAG}", flattened, smiles, "Removing stereochemistry", chunk=2000)


def save_keys(path: Path, resources: Resources, smiles: Iterable[str]) -> None:
    """Write the keys of these SMILES to one parquet file."""
    keys = identify_all(smiles, resources).rename_axis("written").reset_index()
    table = pa.Table.from_pandas(keys).replace_schema_metadata({_MADE_BY: TAG})
    with replacing(path) as scratch:
        packing = {"compression": "zstd", "compression_level": 19, "use_dictionary": False}
        pq.write_table(table, scratch, write_page_checksum=True, **packing)


def load_keys(path: Path, resources: Resources) -> bool:
    """Put the keys of such a file in the cache. False if another RDKit made them, as they may then differ."""
    table = pq.read_table(path)
    if (table.schema.metadata or {}).get(_MADE_BY) != TAG.encode():
        return False
    rows = zip(*(table[name].to_pylist() for name in ("written", *Identity._fields)), strict=True)
    resources.store(KEYS).put((written, json.dumps(identity)) for written, *identity in rows)
    return True


def export_keys(path: Path, resources: Resources) -> int:
    """Write every cached key to one file, and return their number."""
    if not (smiles := resources.store(KEYS).names()):
        raise CasmiError(f"The cache {resources.cache_dir} holds no keys yet. Check cache_dir.")
    save_keys(path, resources, smiles)
    return len(smiles)


def import_keys(path: Path, resources: Resources) -> int:
    """Add the keys of someone else's file, once a sample of them has been computed again."""
    try:
        table = pq.read_table(path, columns=["written", *Identity._fields], page_checksum_verification=True)
    except (pa.ArrowException, OSError) as error:
        raise CasmiError(
            f"{path} is not a whole file of keys. Make one with `casmi cache export-keys`."
        ) from error
    if (maker := (table.schema.metadata or {}).get(_MADE_BY, b"unknown").decode()) != TAG:
        raise CasmiError(f"The keys in {path} are of {maker}, and this is {TAG}. Install the same versions.")
    for row in table.take(random.sample(range(len(table)), min(len(table), _CHECKED))).to_pylist():
        written = row.pop("written")
        if identify(written) != Identity(**row):
            raise CasmiError(f"{path} has a wrong key for {written}, so none of its keys were taken.")
    load_keys(path, resources)
    return len(table)


def one_per_key(identities: pd.DataFrame) -> pd.DataFrame:
    """Return one working form per key, sorted by key: the first SMILES in sort order, from any source."""
    keyed = identities[identities.key != ""].sort_values(["key", "smiles"])
    return keyed.drop_duplicates("key")[["key", "smiles", "mass", "formula"]].reset_index(drop=True)


def with_readable_forms(identities: pd.DataFrame) -> pd.DataFrame:
    """RDKit cannot read a few of its own canonical tautomers. Those stay as drawn, which the index has."""
    forms = identities.smiles
    doubtful = forms[forms.astype(str).str.contains(_RARE_ATOM)].unique()
    broken = [form for form in doubtful if not flattened(form)]
    as_drawn = {form: flattened(forms.index[forms == form][0]) for form in broken}
    return identities.assign(smiles=forms.replace(as_drawn)) if broken else identities


def _identity_text(smiles: str) -> str:
    return json.dumps(identify(smiles))
