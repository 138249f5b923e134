"""MS-FINDER's summary of structures: one wide row for each query, with the same columns for each rank."""

import csv
import re
from itertools import islice, pairwise
from pathlib import Path

import pandas as pd

from casmi_mlflow.data.readers.opening import PARQUET, extension, open_text
from casmi_mlflow.data.readers.tables import EmptyTable, plain
from casmi_mlflow.data.readers.values import is_missing

_RANK = re.compile(r"structurerank\d+")
_OF_THE_QUERY = {"filename": "File name", "title": "Title"}
_OF_A_RANK = {"totalscore": "score", "smiles": "candidate", "inchikey": "key"}


def wide_rows(path: Path, what: str) -> pd.DataFrame | None:
    """A row for each candidate, indexed by its line. None for any other file."""
    if extension(path, what) in PARQUET:
        return None
    with open_text(path, what) as file:
        start, line = next(
            (
                (i, text)
                for i, text in enumerate(islice(file, 50), 1)
                if "structurerank1" in plain(text[:10_000])
            ),
            (0, ""),
        )
        if not start:
            return None
        delimiter = max("\t,;|", key=line.count)
        header = list(map(plain, next(csv.reader([line], delimiter=delimiter))))
        ranks = [position for position, name in enumerate(header) if _RANK.fullmatch(name)]
        if not ranks:
            return None
        rows, lines = [], []
        for number, cells in enumerate(csv.reader(file, delimiter=delimiter), start + 1):
            named = list(zip(header, map(str.strip, cells), strict=False))
            query = {_OF_THE_QUERY[name]: text for name, text in named[: ranks[0]] if name in _OF_THE_QUERY}
            for first, last in pairwise([*ranks, len(header)]):
                own = {_OF_A_RANK[name]: text for name, text in named[first:last] if name in _OF_A_RANK}
                if (
                    not is_missing(own.get("score", ""))
                    and own.get("candidate", "") + own.get("key", "")
                    and list(map(plain, cells)) != header
                ):
                    rows.append(query | own)
                    lines.append(number)
    if not rows:
        raise EmptyTable(f"The {what} {path} has no structure for any query.")
    return pd.DataFrame(rows, lines).fillna("")
