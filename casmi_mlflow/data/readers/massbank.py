"""MassBank's own records: one text file, a folder of them, or the zip of its repository."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from casmi_mlflow.data.readers import FORMATS
from casmi_mlflow.data.readers.opening import Lines, extension, first_lines, naming_damage, open_text
from casmi_mlflow.data.readers.records import Record
from casmi_mlflow.data.readers.values import shown
from casmi_mlflow.runtime.files import files_in

_FIELDS = FORMATS["massbank_tags"]
_WITH_SUBTAG = {name.split()[0] for name in _FIELDS if " " in name}
_PEAKS = "PK$PEAK"
_ACCESSION = re.compile(r"MSBNK-(\w+)-\w+")


def is_massbank(path: Path) -> bool:
    if path.is_dir():
        return True
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with naming_damage(path, "library"), zipfile.ZipFile(path) as archive:
            if any(_is_record_file(name) and "MSBNK-" in name for name in archive.namelist()):
                return True
    if (kind := extension(path, "library")) == ".msp":  # as msPurity names them
        return any(line.startswith(_PEAKS) for line in first_lines(path, "library", 200))
    return kind == ".txt"


def massbank_records(path: Path) -> Iterator[Record]:
    """Read the records in order of file name. Text that is no record, such as a README, is passed over."""
    if path.is_dir():
        for file in files_in(path):
            if _is_record_file(file.name):
                yield from massbank_records(file)
    elif path.suffix.lower() == ".zip":
        with naming_damage(path, "library"), zipfile.ZipFile(path) as archive:
            for name in sorted(filter(_is_record_file, archive.namelist())):
                with Lines(archive.open(name), f"The library {path}/{name}") as lines:
                    yield from _records(lines, f"{path}/{name}")
    else:
        with open_text(path, "library") as lines:
            yield from _records(lines, str(path))


def _is_record_file(name: str) -> bool:
    file = PurePosixPath(name)
    return file.suffix.lower() == ".txt" and not file.name.startswith(".")


def _records(lines: Iterable[str], file: str) -> Iterator[Record]:
    record, tag = Record(), ""
    for number, text in enumerate(lines, 1):
        line = text.lstrip("\ufeff").strip()  # joined files keep each part's byte-order mark
        is_field = ":" in line and not line[0].isdigit()
        # Galaxy's queries have neither an accession nor //, so there a field after the peaks starts the next.
        follows_peaks = is_field and tag == _PEAKS and "accession" not in record.fields
        if line == "//" or line.upper().startswith("ACCESSION:") or follows_peaks:
            yield from _finished(record, file)
            record, tag = Record(), ""
        if is_field:
            tag = _add_field(record, line)
        elif line and tag == _PEAKS:
            _add_peak(record, line, f"The library {file}, line {number}")
    yield from _finished(record, file)


def _add_field(record: Record, line: str) -> str:
    """Keep the line's value if its tag is one that we use, and return the tag."""
    tag, _, value = line.partition(":")
    tag = tag.strip().upper()
    if tag in _WITH_SUBTAG and len(words := value.split(None, 1)) == 2:
        tag, value = f"{tag} {words[0].upper()}", words[1]
    if tag in _FIELDS:
        record.fields.setdefault(_FIELDS[tag], value.strip())
    return tag


def _add_peak(record: Record, line: str, where: str) -> None:
    try:
        mz, intensity, *_relative = map(float, line.split(None, 2))
    except ValueError:
        fault = f"{where}: {shown(line)} is not a peak (m/z, intensity and perhaps relative intensity)."
        record.fault = record.fault or fault
    else:
        record.add_peak(mz, intensity)


def _finished(record: Record, file: str) -> Iterator[Record]:
    """Yield the record, unless it is only text between records."""
    fields = record.fields
    if "accession" not in fields:
        if not (record.mzs or "num_peaks" in fields):
            return
        fields["title"] = record.first("record_title")  # Galaxy's results go by it
    stated = record.first("num_peaks")
    if not record.fault and not record.lists(stated):
        record.fault = (
            f"The library {file}: record {record.first('accession', 'title')} says PK$NUM_PEAK: "
            f"{stated or 'nothing'} but lists {len(record.mzs)} peaks."
        )
    contributor = _ACCESSION.fullmatch(record.first("accession"))
    record.library = contributor[1].lower() if contributor else "massbank"
    if "deprecated" in fields:
        record.unusable = "deprecated"
    yield record
