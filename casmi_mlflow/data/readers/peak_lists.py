"""MGF, MSP and SIRIUS's format: fields, then one peak a line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path

from casmi_mlflow.data.readers import FORMATS
from casmi_mlflow.data.readers.opening import location, open_text
from casmi_mlflow.data.readers.records import Record, harmonised, msp_fields
from casmi_mlflow.data.readers.values import plain, shown
from casmi_mlflow.runtime.messages import CasmiError

_PEAK_START = frozenset("0123456789.+-(")
_PEAK = re.compile(r"[(\[]?[\d.,]+(?:e[+-]?\d+)?[\s,:]+[\d.]+(?:e[+-]?\d+)?(?![\w-])", re.IGNORECASE)
_ONCE_A_RECORD = frozenset(("name", "smiles", "precursormz", "numpeaks"))
#: Free text, which may go on in the next line.
_WRAPPED = ("name", "title", "compoundname", "synon", "comment", "comments")
_PEAK_COUNT = re.compile(r"num\s*peaks\s*:\s*\d*", re.IGNORECASE)  # MS-DIAL 5 has it in every format
_MOST_FIELDS = 10_000
_SIRIUS_BLOCKS = ("collision", "ms1", "ms2")


def mgf_records(path: Path) -> Iterator[Record]:
    record: Record | None = None
    defaults: list[tuple[str, str]] = []  # fields above the first record apply to every record
    pairs = defaults
    begun = 0
    for (number, line), (_, following) in pairwise(chain(_lines(path, "#;!/"), [(0, "")])):
        if record is not None and _goes_on(record, pairs, line, following):
            pairs[-1] = pairs[-1][0], _joined(pairs[-1][1], line)
        elif record is not None and line[0] in _PEAK_START:
            _add_peak(record, line, path, number)
        elif line.upper() == "BEGIN IONS":
            if record is not None:
                break
            record, pairs, begun = Record(), [], number
        elif record is not None and line.upper() == "END IONS":
            record.fields = harmonised(pairs + defaults)
            yield record
            record, pairs = None, []
        elif "=" in line:
            name, _, value = line.partition("=")
            pairs.append((name, value))
        elif record is not None:
            _add_peak(record, line, path, number)
        elif line.upper() == "END IONS":
            raise CasmiError(
                f"{location(path, 'library', number)}: END IONS has no BEGIN IONS. Add that line."
            )
    if record is not None:
        raise CasmiError(
            f"{location(path, 'library', begun)}: BEGIN IONS has no END IONS. "
            "Add that line, or check that the file is complete."
        )


def _goes_on(record: Record, pairs: list[tuple[str, str]], line: str, following: str) -> bool:
    """Say whether the line is the rest of a name, between two fields of an MGF record."""
    if record.mzs or "=" in line or "=" not in following or not pairs or line.upper().endswith(" IONS"):
        return False
    return plain(pairs[-1][0]) in _WRAPPED and not _PEAK.match(line) and not _PEAK_COUNT.fullmatch(line)


def _joined(start: str, rest: str) -> str:
    return f"{start}{'' if start.endswith((',', '-', '/', '(')) else ' '}{rest}"


def msp_records(path: Path) -> Iterator[Record]:
    block = earlier = _Block()
    for number, line in _lines(path, "#"):
        if line[0] in _PEAK_START or ":" not in line:
            if block.goes_on(line):
                block.header[-1] = _joined(block.header[-1], line)
            elif "numpeaks" in block.names or (block.header and line[0] in "0123456789[("):
                block.add_peaks(line, path, number)
            continue
        name = plain(line.partition(":")[0])
        if block.ends_before(name):
            yield block.finished(earlier, path)
            block, earlier = _Block(), block
        block.begun = block.begun or number
        block.is_empty |= name == "numpeaks" and not line.partition(":")[2].strip("0 \t")
        if len(block.header) < _MOST_FIELDS:
            block.header.append(line)
            block.names.add(name)
    if block.header:
        yield block.finished(earlier, path)


@dataclass
class _Block:
    """An MSP record. Further numbers on a peak's line are either more peaks or more columns, so it is read
    both ways until its stated count can tell.
    """

    header: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    begun: int = 0
    is_empty: bool = False
    one_a_line: Record = field(default_factory=Record)
    several_a_line: Record = field(default_factory=Record)

    @property
    def has_peaks(self) -> bool:
        return bool(self.one_a_line.mzs or self.one_a_line.fault)

    def ends_before(self, name: str) -> bool:
        """Say whether a field of this name is the next record's. One may follow the count of peaks."""
        repeats = name in self.names and (name in _ONCE_A_RECORD or "numpeaks" in self.names)
        return self.has_peaks or self.is_empty or (repeats and name not in ("comment", "comments", "synon"))

    def goes_on(self, line: str) -> bool:
        """Say whether the line is the rest of the field above it."""
        if not self.header or self.has_peaks or "numpeaks" in self.names or len(self.header[-1]) > 2000:
            return False
        is_free_text = plain(self.header[-1].partition(":")[0]) in _WRAPPED
        return is_free_text and not (_PEAK.match(line) and (len(self.header) > 1 or ":" not in line))

    def add_peaks(self, line: str, path: Path, number: int) -> None:
        text = re.sub(r'"[^"]*"', " ", line)
        words = _peak_words(text)
        try:
            values = list(map(float, words))
        except ValueError:
            values = []
        if values and len(values) % 2 == 0:
            has_commas = text.count(",") in (len(values) // 2, len(values))
            are_marked_off = has_commas or re.search(r"[;:()\[\]]", text)
            for position in range(0, len(values), 2):
                self.several_a_line.add_peak(*values[position : position + 2])
                if are_marked_off or not position:
                    self.one_a_line.add_peak(*values[position : position + 2])
        else:
            for record in (self.one_a_line, self.several_a_line):
                _add_peak(record, line, path, number)

    def finished(self, earlier: "_Block", path: Path) -> Record:
        if self.names & {"mstype"} and self.names <= {"mstype", "numpeaks"}:
            self.header += earlier.header  # MS-DIAL writes a compound's MS1 and MS2 under one header
        fields = msp_fields(self.header)
        stated = fields.get("num_peaks", "")
        record = self.several_a_line if self.several_a_line.lists(stated) else self.one_a_line
        record.fields = fields
        if not record.fault and stated.isdecimal() and not record.lists(stated):
            record.fault = (
                f"{location(path, 'library', self.begun)}: the record that starts here says Num Peaks: "
                f"{stated} but lists {len(record.mzs)}."
            )
        return record


def sirius_records(path: Path) -> Iterator[Record]:
    """SIRIUS writes a compound's fields, then a block of peaks for each spectrum."""
    compound: list[tuple[str, str]] = []
    record: Record | None = None
    for number, line in _lines(path, "#"):
        if not line.startswith(">"):
            if record is not None:
                _add_peak(record, line, path, number)
            continue
        name, _, value = line[1:].replace("\t", " ").partition(" ")
        name = name.lower()
        if record is not None and (name == "compound" or name.startswith(_SIRIUS_BLOCKS)):
            yield record
            record = None
        if name.startswith(_SIRIUS_BLOCKS):
            own = [("ms_level", "1" if name.startswith("ms1") else "2"), ("collision_energy", value)]
            record = Record(harmonised(own + compound))
        else:
            earlier = [] if name == "compound" else compound[:_MOST_FIELDS]
            compound = [*earlier, (FORMATS["sirius_fields"].get(name, name), value)]
    if record is not None:
        yield record


def _lines(path: Path, comment_marks: str) -> Iterator[tuple[int, str]]:
    with open_text(path, "library") as file:
        for number, text in enumerate(file, 1):
            line = text.lstrip("\ufeff").strip()  # joined files keep each part's byte-order mark
            if line and line[0] not in comment_marks:
                yield number, line


def _add_peak(record: Record, line: str, path: Path, number: int) -> None:
    words = _peak_words(line) if "," in line else line.split(None, 2)
    try:
        mz, intensity = map(float, words[:2])  # more may follow
    except ValueError:
        if _PEAK_COUNT.fullmatch(line):
            return
        record.fault = record.fault or (
            f"{location(path, 'library', number)}: {shown(line)} is not a peak "
            "(m/z, a space and intensity, with decimal points)."
        )
    else:
        record.add_peak(mz, intensity)


def _peak_words(line: str) -> list[str]:
    """Commas part numbers too, except where they could be decimal marks, as in "79,5 30"."""
    words = [word for word in re.findall(r"[^\s;:()\[\]]+", line) if word != ","]
    return [
        part
        for word in (word.rstrip(",") for word in words)
        for part in (word.split(",") if "." in word or (len(words) == 1 and word.count(",") == 1) else [word])
    ]
