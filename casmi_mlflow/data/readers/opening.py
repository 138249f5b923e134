"""Opening a user's file, plain or compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.messages import CasmiError

PARQUET = (".parquet", ".pq")

MAX_LINE = 16_000_000  # room for a spectrum of the most peaks that are read
# Not fsspec, which would read the first of a zip's several files in silence.
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, pa.ArrowException)


class Lines(io.TextIOWrapper):
    """Text whose lines are refused past `MAX_LINE`, since a small compressed file can hold an endless one."""

    def __init__(self, file: IO[bytes], label: str, errors: str = "replace") -> None:
        super().__init__(file, encoding="utf-8-sig", errors=errors)
        self.label = label

    def __next__(self) -> str:  # type: ignore[override]
        if not (line := self.readline(MAX_LINE + 1)):
            raise StopIteration
        if len(line) > MAX_LINE:
            raise CasmiError(
                f"{self.label} has a line that is too long: the limit is {MAX_LINE:,} characters. Check that "
                "it is text, and that its extension matches its format."
            )
        return line


def plain_name(path: Path, what: str) -> PurePath:
    """Return the file's name without its compression: ``pool.csv`` for ``pool.csv.gz`` or for a zip of it."""
    path = existing_file(path, what)
    if path.suffix.lower() == ".zip":
        with naming_damage(path, what), zipfile.ZipFile(path) as archive:
            return PurePath(_only_member(archive, what).filename)
    return PurePath(path.stem if path.suffix.lower() in _OPENERS else path.name)


def extension(path: Path, what: str) -> str:
    return plain_name(path, what).suffix.lower()


@contextmanager
def open_bytes(path: Path, what: str) -> Iterator[IO[bytes]]:
    path = existing_file(path, what)
    with naming_damage(path, what), ExitStack() as stack:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            yield stack.enter_context(archive.open(_only_member(archive, what)))
        else:
            yield stack.enter_context(_OPENERS.get(path.suffix.lower(), open)(path, "rb"))


@contextmanager
def open_text(path: Path, what: str) -> Iterator[IO[str]]:
    with open_bytes(path, what) as file:
        # These hold remarks that nobody reads. Elsewhere a stray byte may be in an id, which would not match.
        yield Lines(file, f"The {what} {path}", "replace" if what in ("library", "pool") else "strict")


def first_lines(path: Path, what: str, count: int) -> list[str]:
    """Return the first lines of a file. A parquet file has none."""
    if extension(path, what) in PARQUET:
        return []
    with open_text(path, what) as file:
        return list(islice(file, count))


@contextmanager
def open_parquet(path: Path, what: str) -> Iterator[pq.ParquetFile]:
    path = existing_file(path, what)
    with open_bytes(path, what) as file:
        source = path if path.suffix.lower() in PARQUET else file
        # Read page by page: by default a whole row group's bytes are fetched ahead.
        with pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as parquet:
            yield parquet


def _only_member(archive: zipfile.ZipFile, what: str) -> zipfile.ZipInfo:
    members = [m for m in archive.infolist() if not m.is_dir() and not PurePath(m.filename).match(".*")]
    if len(members) != 1:
        raise CasmiError(
            f"The {what} {archive.filename} holds {len(members)} files. Unpack it and name the one to read."
        )
    if members[0].flag_bits & 1:
        raise CasmiError(f"The {what} {archive.filename} has a password. Unpack it first.")
    return members[0]


@contextmanager
def naming_damage(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise CasmiError(
            f'The {what} {path} is not UTF-8 text. Save it as UTF-8 (in Excel: "CSV UTF-8").'
        ) from error
    except _DAMAGE as error:
        raise CasmiError(
            f"The {what} {path} cannot be read: {str(error).rstrip('.')}. "
            "Check that it is complete and that its extension matches its format."
        ) from error


def location(path: Path, what: str, line: int) -> str:
    return f"The {what} {path}, {'row' if extension(path, what) in PARQUET else 'line'} {line}"
