"""PubChem's own downloads: CID-SMILES, and the files beside it, which are joined to it by CID."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from casmi_mlflow.data.readers.tables import text_columns
from casmi_mlflow.data.readers.values import prior_column
from casmi_mlflow.data.sorted_stream import SortedStream
from casmi_mlflow.runtime.errors import CasmiError

_WHAT = "pool"
#: These have a row for each link, so a compound's value is its number of rows.
_LINKS = ("pmid", "patent", "sid")
_NO_ROWS = pa.schema({"CID": pa.int64(), "value": pa.string()}).empty_table()
_OWN_COLUMNS = {"formula": "mass", "name": "title"}


def is_pubchem(path: Path) -> bool:
    return _kind(path) == "smiles"


def joined_files(path: Path, priors: Sequence[str]) -> dict[str, Path]:
    """Those that are there, by the column that each fills. A prior NAME is in the file CID-NAME."""
    beside = {_kind(file): file for file in sorted(path.parent.iterdir()) if file.is_file()}
    wanted = _OWN_COLUMNS | {prior_column(name): name.lower().removeprefix("cid-") for name in priors}
    return {column: beside[kind] for column, kind in wanted.items() if kind in beside}


def pubchem_chunks(path: Path, priors: Sequence[str]) -> Iterator[pa.Table]:
    files = joined_files(path, priors)
    streams = {column: SortedStream(_rows(file), "CID", str(file)) for column, file in files.items()}
    reached = -1
    for chunk in _rows(path):
        cids = chunk["CID"].to_numpy()
        if streams and cids.min() <= reached:
            raise CasmiError(f"{path} is not in order of CID. Sort it.")
        reached = cids.max()
        columns = {
            "smiles": chunk["value"],
            "id": pc.binary_join_element_wise("CID", chunk["CID"].cast(pa.string()), ":"),
        }
        for column, stream in streams.items():
            parts = stream.up_to(reached)
            own = _counted(parts) if _kind(files[column]) in _LINKS else pa.concat_tables([_NO_ROWS, *parts])
            columns[column] = own["value"].take(pc.index_in(chunk["CID"], own["CID"]))
        yield pa.table(columns)


def _counted(parts: Iterable[pa.Table]) -> pa.Table:
    counts = (part.group_by("CID").aggregate([("value", "count")]) for part in chain([_NO_ROWS], parts))
    summed = pa.concat_tables(counts).group_by("CID").aggregate([("value_count", "sum")])
    return pa.table({"CID": summed["CID"], "value": summed["value_count_sum"]})


def _rows(path: Path) -> Iterator[pa.Table]:
    for chunk in text_columns(path, _WHAT, {"CID": 0, "value": 1}, "\t", quoted=False):
        if len(rows := chunk.filter(pc.ascii_is_decimal(chunk["CID"]))):  # less a header that someone added
            yield rows.cast(_NO_ROWS.schema)


def _kind(path: Path) -> str | None:
    name = re.fullmatch(r"cid-(.+?)(\.(txt|tsv))?(\.(gz|bz2|xz|zip))?", path.name.lower())
    return name[1] if name else None
