"""The one reader for CSV, TSV and parquet tables, as people save them.

``columns`` maps our name for a column to the names it may have in a file, best first. Names are compared
without case, spaces or punctuation. An entry of ``required`` such as ``"smiles|inchi"`` asks for either.
"""

import csv
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as pa_csv
import pyarrow.parquet as pq

from casmi_mlflow.data.readers import FORMATS
from casmi_mlflow.data.readers.opening import (
    MAX_LINE,
    PARQUET,
    extension,
    first_lines,
    location,
    open_bytes,
    open_parquet,
    open_text,
)
from casmi_mlflow.data.readers.values import is_missing, plain, shown
from casmi_mlflow.runtime.messages import CasmiError

Columns = Mapping[str, Sequence[str]]
_NOT_TABLES = (".xlsx", ".xls", ".ods", ".json", ".mzml", ".pkl", ".feather", ".h5", ".hdf5")
_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 50
_TOOLS = FORMATS["tools"].values()
_PREFIX = re.compile("|".join(f"^{tool['prefix']}" for tool in _TOOLS if "prefix" in tool), re.IGNORECASE)
_POINT = re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")


class EmptyTable(CasmiError):
    """It has no rows."""


def read_table(path: Path, what: str, columns: Columns, required: Sequence[str]) -> pd.DataFrame:
    """Read those of ``columns`` that the file has as trimmed text, indexed by line (in parquet, by row)."""
    return pd.concat(table_chunks(path, what, columns, required, 100_000))


def table_chunks(
    path: Path, what: str, columns: Columns, required: Sequence[str], size: int
) -> Iterator[pd.DataFrame]:
    """Read as `read_table` does, text ``size`` rows at a time. A table without rows is an error."""
    if (kind := extension(path, what)) in _NOT_TABLES:
        raise CasmiError(
            f"The {what} {path} is of a format that is not read ({kind}). Tables are read from CSV, TSV and "
            "parquet files."
        )
    if kind in PARQUET:
        chunks = _parquet_chunks(arrow_chunks(path, what, columns, required), path, what)
    else:
        chunks = _text_chunks(path, what, columns, required, size)
    empty = True
    for chunk in chunks:
        empty = False
        yield chunk
    if empty:
        raise EmptyTable(f"The {what} {path} has a header but no rows. Check that it was written in full.")


def has_columns(path: Path, what: str, columns: Columns) -> bool:
    """Say whether the file is a table with all of these."""
    return len(written_names(path, what, columns)) == len(columns)


def written_names(path: Path, what: str, columns: Columns) -> dict[str, str]:
    """Find what the file calls each of ``columns`` that it has."""
    if extension(path, what) in PARQUET:
        with open_parquet(path, what) as parquet:
            header = parquet.schema_arrow.names
    else:
        top = first_lines(path, what, _HEADER_WITHIN)
        top = [line[:10_000] for line in top if line.strip() and "\0" not in line]
        header = _find_header(top, columns, list(columns))[2] if top else []
    return {ours: header[i] for ours, i in _positions(header, columns).items()}


def arrow_chunks(path: Path, what: str, columns: Columns, required: Sequence[str]) -> Iterator[pa.Table]:
    """Read millions of rows in chunks. Text is not trimmed, and a parquet file keeps its types."""
    if extension(path, what) in PARQUET:
        with open_parquet(path, what) as parquet:
            names = parquet_names(parquet, path, what, columns, required)
            for batch in parquet.iter_batches(100_000, columns=list(set(names.values()))):
                yield pa.table({ours: batch[name] for ours, name in names.items()})
        return
    start, delimiter, header = _find_header(first_lines(path, what, _HEADER_WITHIN), columns, required)
    positions = _find_columns(header, path, what, columns, required)
    yield from text_columns(path, what, positions, delimiter, skip=start + 1)


def text_columns(
    path: Path, what: str, positions: Mapping[str, int], delimiter: str, skip: int = 0, quoted: bool = True
) -> Iterator[pa.Table]:
    """Yield the columns at these positions as text, some megabytes at a time."""
    names = {ours: f"f{position}" for ours, position in positions.items()}
    types = dict.fromkeys(names.values(), pa.string())
    read = pa_csv.ReadOptions(
        use_threads=False, block_size=8 << 20, skip_rows=skip, autogenerate_column_names=True
    )
    quote = '"' if quoted else False
    parse = pa_csv.ParseOptions(delimiter=delimiter, quote_char=quote, newlines_in_values=quoted)
    convert = pa_csv.ConvertOptions(include_columns=list(types), column_types=types)
    with open_bytes(path, what) as file:
        for batch in pa_csv.open_csv(file, read, parse, convert):
            yield pa.table({ours: batch[name] for ours, name in names.items()})


def parquet_names(
    file: pq.ParquetFile, path: Path, what: str, columns: Columns, required: Sequence[str]
) -> dict[str, str]:
    """Find what a parquet file calls each of ``columns`` that it has."""
    header = file.schema_arrow.names
    return {ours: header[i] for ours, i in _find_columns(header, path, what, columns, required).items()}


def _find_columns(
    header: Sequence[str], path: Path, what: str, columns: Columns, required: Sequence[str]
) -> dict[str, int]:
    """Return the position in ``header`` of each of ``columns`` that is there."""
    positions = _positions(header, columns)
    if lacking := _lacking(positions, required):
        wanted = " and no ".join(f"{need.replace('|', ' or ')} column" for need in lacking)
        accepted = ", ".join(alias for need in lacking for name in need.split("|") for alias in columns[name])
        raise CasmiError(
            f"The {what} {path} has no {wanted}. Its header is {shown(', '.join(header), 300)}. "
            f"Add or rename columns; these names are understood: {accepted}."
        )
    names = _plain_names(header)
    for position in positions.values():
        # Galaxy puts the query's name before the candidate's.
        if names.count(names[position]) > 1 and names[position] != "name":
            raise CasmiError(f"The {what} {path} has two columns named {header[position]!r}. Remove one.")
    return positions


def numbers(column: pd.Series, path: Path, what: str) -> np.ndarray:
    """Return a column of ``read_table`` as floats, NaN where a value is missing.

    The column as a whole must show whether a comma is its decimal mark.
    """
    texts = column
    commas = column[column.str.contains(",", regex=False)]
    if len(commas):
        by_point = column.map(lambda text: bool(_POINT.fullmatch(text)))
        by_comma = column.map(lambda text: bool(_POINT.fullmatch(text.translate(_SWAP_MARKS))))
        point, comma = (by_point & ~by_comma).any(), (by_comma & ~by_point).any()
        if point == comma:
            raise CasmiError(
                f"{location(path, what, commas.index[0])}: the comma in {column.name} "
                f"{shown(commas.iloc[0])} could mark decimals or thousands. "
                "Write decimal points and no thousands separators."
            )
        texts = column.str.translate(_SWAP_MARKS) if comma else column
        texts = texts.mask(by_point | by_comma, texts.str.replace(",", ""))
    values = np.full(len(texts), np.nan)
    for i, text in enumerate(texts):
        try:
            values[i] = float(text.replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            if not is_missing(text):
                raise CasmiError(
                    f"{location(path, what, column.index[i])}: {column.name} {shown(column.iloc[i])} "
                    "is not a number. Write a plain number, such as 0.25."
                ) from None
    return values


def require_filled(column: pd.Series, path: Path, what: str) -> None:
    if len(empty := column.index[column == ""]):
        raise CasmiError(
            f"{location(path, what, empty[0])}: {column.name} is empty. Fill it in or remove the row."
        )


def as_asked(ids: pd.Series, asked: Collection[str]) -> pd.Series:
    """Spell each id as it was asked. Where pandas made a column of floats, 1.0 is the id 1."""
    unanswered = {name.removesuffix(".0"): name for name in set(asked) - set(ids)}
    return ids.where(ids.isin(list(asked)), [unanswered.get(name.removesuffix(".0"), name) for name in ids])


def _plain_names(header: Sequence[str]) -> list[str]:
    """A tool's prefix is dropped if most names have it. On a few, it tells them from others."""
    is_prefixed = 2 * len(list(filter(_PREFIX.match, header))) > len(header)
    return [plain(_PREFIX.sub("", name) if is_prefixed else name) for name in header]


def _positions(header: Sequence[str], columns: Columns) -> dict[str, int]:
    names = _plain_names(header)
    present = {ours: [a for a in map(plain, aliases) if a in names] for ours, aliases in columns.items()}
    return {ours: names.index(aliases[0]) for ours, aliases in present.items() if aliases}


def _lacking(positions: Mapping[str, int], required: Sequence[str]) -> list[str]:
    return [need for need in required if not any(name in positions for name in need.split("|"))]


def _parquet_chunks(chunks: Iterable[pa.Table], path: Path, what: str) -> Iterator[pd.DataFrame]:
    row = 1
    for chunk in chunks:
        if nested := [column for column in chunk.schema if pa.types.is_nested(column.type)]:
            raise CasmiError(
                f"The {what} {path} has lists in column {nested[0].name}. Store one value a cell."
            )
        texts = chunk.cast(pa.schema(dict.fromkeys(chunk.column_names, pa.string()))).to_pandas()
        yield texts.fillna("").map(str.strip).set_axis(range(row, row + len(chunk)))
        row += len(chunk)


def _text_chunks(
    path: Path, what: str, columns: Columns, required: Sequence[str], size: int
) -> Iterator[pd.DataFrame]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # COCONUT passes the default
    with open_text(path, what) as file:
        top = list(islice(file, _HEADER_WITHIN))
        if not "".join(top).strip():
            raise EmptyTable(f"The {what} {path} is empty. Check that it was written in full.")
        if "\0" in top[0]:
            raise CasmiError(f"The {what} {path} is not UTF-8 text. Save it as CSV in UTF-8.")
        start, delimiter, header = _find_header(top, columns, required)
        position_of = _find_columns(header, path, what, columns, required)
        positions = list(position_of.values())
        width = max(i for i, name in enumerate(header) if name.strip()) + 1
        options = ([name for name in need.split("|") if name in position_of] for need in required)
        needed = max(min(position_of[name] for name in names) for names in options) + 1
        lines = _without_loose_quotes(chain(top[start + 1 :], file), header, delimiter)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows: dict[int, list[str]] = {}
        following = start + 2
        try:
            for cells in reader:
                line, following = following, start + 2 + reader.line_num
                if cells == header or not any(map(str.strip, cells)):  # joined files repeat their header
                    continue
                if len(cells) < needed or any(map(str.strip, cells[width:])):
                    raise CasmiError(
                        f"{location(path, what, line)} has {len(cells)} fields where the header has {width}: "
                        f"{shown(delimiter.join(cells))}. Put double quotes round values that hold "
                        f"{delimiter!r}, and remove lines that are not data."
                    )
                cells += [""] * (width - len(cells))
                rows[line] = [cells[i].strip() for i in positions]
                if len(rows) == size:
                    yield pd.DataFrame(list(rows.values()), list(rows), list(position_of))
                    rows = {}
        except csv.Error as error:
            raise CasmiError(
                f"{location(path, what, following)} has a misplaced or unclosed double quote ({error}). "
                "Quote whole values, and double any quote inside them."
            ) from error
        if rows:
            yield pd.DataFrame(list(rows.values()), list(rows), list(position_of))


def _without_loose_quotes(lines: Iterable[str], header: list[str], delimiter: str) -> Iterable[str]:
    """Drop the inner quotes of a tool's ``loosely_quoted`` column, which the columns round it mark off."""
    for tool in (tool for tool in _TOOLS if "loosely_quoted" in tool):
        found = _positions(header, {"mark": tool["known_by"], "loose": [tool["loosely_quoted"]]})
        if len(found) == 2:
            mark, before = re.escape(delimiter), found["loose"]
            cell, after = f'(?:"[^"]*"|[^"{mark}]*)', len(header) - before - 1
            loose = f'"(?:(?!"{mark}").)*"|"[^{mark}]*'
            row = re.compile(f"^((?:{cell}{mark}){{{before}}})({loose})(?=(?:{mark}{cell}){{{after}}}$)")
            return (row.sub(lambda m: m[1] + '"' + m[2].replace('"', "") + '"', line) for line in lines)
    return lines


def _find_header(top: list[str], columns: Columns, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the line and delimiter that name most of ``columns``. Only the header can tell the delimiter,
    since a submission's rows hold more semicolons than commas.
    """

    def merit(option: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        positions = _positions(option[2], columns)
        return -len(_lacking(positions, required)), len(positions), len(option[2]) if positions else 0

    options = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for number, line in enumerate(top)
        if line.strip()
        for delimiter in _DELIMITERS
    ]
    return max(options, key=merit)


class SortedStream:
    """Chunks of a table that is in order of ``column``, handed out up to one value at a time."""

    def __init__(self, chunks: Iterable[pa.Table], column: str, name: str) -> None:
        self._chunks, self._column, self._name = iter(chunks), column, name
        self._held: pa.Table | None = None
        self._reached = -math.inf

    def up_to(self, limit: float) -> Iterator[pa.Table]:
        """Yield the rows that have not been given yet, up to and including this value."""
        while self._held is not None or self._read():
            assert self._held is not None
            count = np.searchsorted(self._held[self._column].to_numpy(), limit, "right")
            yield self._held[:count]
            if count < len(self._held):
                self._held = self._held[count:]
                return
            self._held = None

    def _read(self) -> bool:
        if (chunk := next(filter(len, self._chunks), None)) is None:
            return False
        self._held = chunk.sort_by(self._column)
        values = self._held[self._column]
        if values[0].as_py() < self._reached:
            raise CasmiError(f"{self._name} is not in order of {self._column}. Sort it.")
        self._reached = values[-1].as_py()
        return True
