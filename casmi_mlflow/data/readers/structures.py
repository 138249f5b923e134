"""Lists of structures: candidate pools, and the training sets that models declare."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from rdkit import Chem, rdBase

from casmi_mlflow.chem.keys import MAX_HEAVY_ATOMS, parse
from casmi_mlflow.data.readers import FORMATS, INCHI, SMILES, tables
from casmi_mlflow.data.readers.opening import PARQUET, extension, open_bytes, open_parquet, open_text
from casmi_mlflow.data.readers.values import (
    is_inchikey,
    is_missing,
    plain,
    prior_column,
    shown,
    smiles_or_inchi,
)
from casmi_mlflow.runtime.messages import CasmiError

_WHAT = "pool"
#: These have a row for each link, so a compound's value is its number of rows.
_LINKS = ("pmid", "patent", "sid")
_NO_ROWS = pa.schema({"CID": pa.int64(), "value": pa.string()}).empty_table()
_OWN_COLUMNS = {"formula": "mass", "name": "title"}
_LEVELS = ("pathway", "superclass")
_COLUMNS = FORMATS["pool_columns"]
_SDF, _SMI = (".sdf", ".sd", ".mol"), (".smi", ".smiles", ".ism", ".cxsmiles")
_POSITIONS = (0, 1, 2, -1)  # where a line of a list may have its structure
_HEADINGS = set(map(plain, (*SMILES, *INCHI)))
_SD_FIELD = re.compile(r"^>[^<\n]*<([^>\n]+)>.*\n(.*)", re.MULTILINE)


def read_pool(path: Path, priors: Sequence[str] = (), what: str = _WHAT) -> pd.DataFrame:
    """Read each record's structure, classes, ``name`` and ``id``, and a number for each of ``priors``."""
    columns = _columns_with(priors)
    if is_pubchem(path):
        table = pd.concat([chunk.to_pandas() for chunk in _pubchem_chunks(path, priors)] or [pd.DataFrame()])
    elif records := _records(path, what, columns):
        table = pd.DataFrame(records)
    else:
        table = tables.read_table(path, what, columns, ["smiles|inchi"])
    table = table.reindex(columns=list(columns))
    table = table.astype(object).where(table.notna(), "").astype(str)
    given = [text for text in table["smiles"].mask(table["smiles"] == "", table["inchi"]) if text]
    keys = [text for text in given if is_inchikey(text)]
    if 2 * len(keys) > len(given):
        raise CasmiError(
            f"The {what} {path} holds InChIKeys, such as {shown(keys[0])}, where structures are expected. "
            "A key cannot be turned back into a structure: give SMILES or InChI."
        )
    smiles = list(map(smiles_or_inchi, table["smiles"], table["inchi"]))
    if not any(smiles):
        raise CasmiError(f"The {what} {path} holds no structures. Give each record a SMILES or an InChI.")
    labels = {name: table[name].map(cache(_label)).tolist() for name in (*_LEVELS, "name", "id")}
    values = {column: tables.numbers(table[column], path, what) for column in map(prior_column, priors)}
    return pd.DataFrame({"smiles": smiles, **labels, **values})


def read_structures(path: Path, what: str = _WHAT) -> pd.DataFrame:
    """Read each record's ``smiles``, ``pathway`` and ``superclass``, or "" where it has none."""
    return read_pool(path, what=what)[["smiles", *_LEVELS]]


def priors_in(path: Path, priors: Sequence[str]) -> list[str]:
    """List the priors that the file has."""
    if not priors:
        return []
    if is_pubchem(path):
        return [name for name in priors if prior_column(name) in joined_files(path, priors)]
    if extension(path, _WHAT) in _SDF:
        first = list(islice(_sdf_records(path, _WHAT, _columns_with(priors)), 1000))
        return [name for name in priors if any(record[prior_column(name)] for record in first)]
    return [name for name in priors if tables.has_columns(path, _WHAT, {name: (name,)})]


def has_more_records(path: Path, count: int) -> bool:
    if (kind := extension(path, _WHAT)) in PARQUET:
        with open_parquet(path, _WHAT) as parquet:
            return parquet.metadata.num_rows > count
    with open_bytes(path, _WHAT) as file:
        blocks = iter(partial(file.read, 1 << 20), b"")
        end = b"$$$$" if kind in _SDF else b"\n"
        return any(seen > count for seen in accumulate(block.count(end) for block in blocks))


def pool_chunks(path: Path, priors: Sequence[str]) -> Iterator[pa.Table]:
    """Read a large file in chunks, with whichever it has of a pool's columns, its priors and its masses."""
    if is_pubchem(path):
        yield from _pubchem_chunks(path, priors)
    elif records := _records(path, _WHAT, _columns_with(priors)):
        while chunk := list(islice(records, 20_000)):
            yield pa.Table.from_pylist(chunk)
    else:
        yield from tables.arrow_chunks(
            path, _WHAT, _columns_with(priors) | FORMATS["pool_masses"], ["smiles|inchi"]
        )


def _columns_with(priors: Sequence[str]) -> dict[str, Sequence[str]]:
    return {**_COLUMNS, **{prior_column(name): (name,) for name in priors}}


def _records(path: Path, what: str, columns: tables.Columns) -> Iterator[dict[str, str]] | None:
    """Read an SD file or a list of SMILES. A table gives None."""
    if (kind := extension(path, what)) in _SDF:
        return _sdf_records(path, what, columns)
    if (kind in _SMI and len(columns) == len(_COLUMNS)) or _is_bare_list(path, kind, what):
        return _smi_records(path, what)
    return None


def _is_bare_list(path: Path, kind: str, what: str) -> bool:
    """Say whether its lines hold structures, and none of the first names a column of them."""
    if kind in PARQUET:
        return False
    top = list(islice(_list_lines(path, what), 50))
    if any(plain(word) in _HEADINGS for line in top for word in re.split(r"[,;|\t]", line)):
        return False
    position = max(_POSITIONS, key=partial(_readable, top))
    # A table with a header of unknown names is no list: its classes would be lost.
    return 2 * _readable(top, position) > len(top) and (not position or _readable(top[:1], position) == 1)


def _label(text: str) -> str:
    # A no-break space must not make a new class.
    return "" if is_missing(text) or text == "notClassified" else " ".join(text.split())


def _smi_records(path: Path, what: str) -> Iterator[dict[str, str]]:
    """A line has a SMILES, with a name after or before it. A header may say where the SMILES is."""
    top = list(islice(_list_lines(path, what), 50))
    named = [i for line in top[:1] for i, word in enumerate(_words(line)) if plain(word) in _HEADINGS]
    position = named[0] if named else max(_POSITIONS, key=partial(_readable, top))
    for line in islice(_list_lines(path, what), bool(named), None):
        smiles = _word_at(line, position)
        rest = line.rpartition(smiles or line)[0] if position else line[len(smiles) :]
        yield {"smiles": smiles, "name": rest.strip(",;| \t").partition("\t")[0]}


def _list_lines(path: Path, what: str) -> Iterator[str]:
    with open_text(path, what) as file:
        yield from (line for line in map(str.strip, file) if line.strip(",;") and not line.startswith("#"))


def _words(line: str, by_tabs: bool = True) -> list[str]:
    return re.split(r"\s*\t\s*" if by_tabs and "\t" in line else r"[,;|]\s*|\s+", line)


def _word_at(line: str, position: int) -> str:
    word = "".join(_words(line, by_tabs=position != 0)[position:][:1])
    return line[line.index(word) :].split()[0] if "InChI=" in word else word  # which may hold commas


def _readable(lines: list[str], position: int) -> int:
    return sum(bool(parse(smiles_or_inchi(_word_at(line, position)))) for line in lines)


def _sdf_records(path: Path, what: str, columns: tables.Columns) -> Iterator[dict[str, str]]:
    # Split here, because RDKit's supplier can swallow the record after a broken one.
    with open_text(path, what) as file:
        lines: list[str] = []
        for line in file:
            if line.startswith("$$$$"):
                yield _sdf_record("".join(lines), columns)
                lines = []
            else:
                lines.append(line)
        if "".join(lines).strip():
            yield _sdf_record("".join(lines), columns)


def _sdf_record(text: str, columns: tables.Columns) -> dict[str, str]:
    fields = {plain(name): value.strip() for name, value in _SD_FIELD.findall(text)}
    record = {
        ours: next((fields[name] for name in map(plain, aliases) if name in fields), "")
        for ours, aliases in columns.items()
    }
    record["name"] = record["name"] or text.partition("\n")[0].strip()
    if is_missing(record["smiles"]):
        if "M  END" not in text:
            text = re.split(r"^>", text, maxsplit=1, flags=re.MULTILINE)[0].rstrip() + "\nM  END\n"
        with rdBase.BlockLogs():
            mol = Chem.MolFromMolBlock(text, sanitize=False)
            # Well past the limit, even writing the SMILES is slow.
            if mol is not None and mol.GetNumHeavyAtoms() <= 2 * MAX_HEAVY_ATOMS:
                mol = Chem.MolFromMolBlock(text)
                record["smiles"] = "" if mol is None else Chem.MolToSmiles(mol)
    return record


def is_pubchem(path: Path) -> bool:
    return _kind(path) == "smiles"


def joined_files(path: Path, priors: Sequence[str]) -> dict[str, Path]:
    """Find PubChem's other files, by the column that each fills. A prior NAME is in the file CID-NAME."""
    beside = {_kind(file): file for file in sorted(path.parent.iterdir()) if file.is_file()}
    wanted = _OWN_COLUMNS | {prior_column(name): name.lower().removeprefix("cid-") for name in priors}
    return {column: beside[kind] for column, kind in wanted.items() if kind in beside}


def _pubchem_chunks(path: Path, priors: Sequence[str]) -> Iterator[pa.Table]:
    files = joined_files(path, priors)
    links = {column: _link_counts(file) for column, file in files.items() if _kind(file) in _LINKS}
    streams = {
        c: tables.SortedStream(_rows(file), "CID", str(file)) for c, file in files.items() if c not in links
    }
    reached = -1
    for chunk in _rows(path):
        cids = chunk["CID"].to_numpy()
        if streams and cids.min() <= reached:
            raise CasmiError(f"{path} is not in order of CID. Sort it.")
        reached = cids.max()
        ids = pc.binary_join_element_wise("CID", chunk["CID"].cast(pa.string()), ":")
        columns = {"smiles": chunk["value"], "id": ids}
        for column, counts in links.items():
            own = counts.take(cids, mode="clip")
            columns[column] = pa.array(own, mask=own == 0)
        for column, stream in streams.items():
            own = pa.concat_tables([_NO_ROWS, *stream.up_to(reached)])
            columns[column] = own["value"].take(pc.index_in(chunk["CID"], own["CID"]))
        yield pa.table(columns)
    for stream in streams.values():
        sum(map(len, stream.up_to(np.inf)))  # read to the end, as a later row may be out of order


def _link_counts(path: Path) -> np.ndarray:
    """Count each CID's rows, which come in any order. The last count is 0, and stands for all higher CIDs."""
    counts = np.zeros(1, np.uint32)
    for chunk in _rows(path):
        cids = chunk["CID"].to_numpy()
        counts.resize(max(len(counts), cids.max() + 2), refcheck=False)
        np.add.at(counts, cids, np.uint32(1))
    return counts


def _rows(path: Path) -> Iterator[pa.Table]:
    for chunk in tables.text_columns(path, _WHAT, {"CID": 0, "value": 1}, "\t", quoted=False):
        if len(rows := chunk.filter(pc.ascii_is_decimal(chunk["CID"]))):  # less a header that someone added
            yield rows.cast(_NO_ROWS.schema)


def _kind(path: Path) -> str | None:
    name = re.fullmatch(r"cid-(.+?)(\.(txt|tsv))?(\.(gz|bz2|xz|zip))?", path.name.lower())
    return name[1] if name else None
