"""Keying many structures: in parallel, once, and resumably."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from casmi_mlflow.chem.keys import RDKIT_VERSION, Identity, identify
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.store import Store

FORMAT = 1
_CHUNK = 100


@dataclass(frozen=True)
class Workshop:
    """Where results are cached and where the work runs."""

    cache_dir: Path
    compute: Compute = field(default_factory=Compute)


def identify_all(smiles: Iterable[str], shop: Workshop) -> pd.DataFrame:
    """The fields of `Identity` for each distinct SMILES, indexed by the SMILES as written."""
    store = Store(shop.cache_dir / f"keys-v{FORMAT}-rdkit-{RDKIT_VERSION}.sqlite")
    wanted = sorted(set(smiles))
    known = store.get(wanted)
    new = [text for text in wanted if text not in known]
    # Strided, because neighbours in sorted order are alike and so are all slow or all quick.
    count = -(-len(new) // _CHUNK)
    chunks = [new[i::count] for i in range(count)]
    for i, found in shop.compute.map(_identify_chunk, None, chunks, "Keying structures", small=count < 4):
        items = list(zip(chunks[i], found, strict=True))
        store.put(items)
        known.update(items)
    rows = json.loads("[" + ",".join(known[text] for text in wanted) + "]")
    table = pd.DataFrame(rows, index=pd.Index(wanted, dtype=object), columns=Identity._fields)
    return table.astype({"mass": float, "labelled": bool})


def one_per_key(identities: pd.DataFrame) -> pd.DataFrame:
    """One working form per key, sorted by key: the first SMILES in sort order, wherever it came from."""
    keyed = identities[identities.key != ""].sort_values(["key", "smiles"])
    return keyed.drop_duplicates("key")[["key", "smiles", "mass", "formula"]].reset_index(drop=True)


def _identify_chunk(_: None, chunk: list[str]) -> list[str]:
    return [json.dumps(identify(text)) for text in chunk]
