"""The ledger: one JSON line per comparison, each holding the hash of the one before."""

import codecs
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from casmi_mlflow.comparison import records
from casmi_mlflow.comparison.history import Campaign, History
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import RUNS, locked, replacing, require_format
from casmi_mlflow.runtime.masking import masked_tree
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.stats.rule import STRATA_RULE, title_of

FORMAT = 4
PATH = RUNS / "ledger.jsonl"
CONFLICT_MARKS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")


def entry_hash(entry: Mapping[str, Any]) -> str:
    """Hash the content and not the bytes, so that git's line endings cannot break the chain."""
    content = {name: value for name, value in entry.items() if name != "hash"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def parse_line(line: bytes, where: str) -> records.Link | None:
    """Return None for a line that is no entry."""
    try:
        return _parsed(line)[0]
    except CasmiError:
        require_format(json.loads(line)["format"], FORMAT, where)
        raise


@lru_cache(maxsize=20_000)  # a command reads the ledger several times
def _parsed(line: bytes) -> tuple[records.Link | None, str]:
    """Return the entry, and the hash that it should have."""
    try:
        content = json.loads(line)
        require_format(content["format"], FORMAT, "An entry")
        return _typed(content), entry_hash(content)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None, ""


def _typed(content: Mapping[str, Any]) -> records.Link:
    if "lost" in content:
        return records.Loss(**content)
    if "sealed" in content:
        return records.Confirmation(**content)
    return records.Registration(**content) if "model" in content else records.Entry(**content)


def lines_of(path: Path) -> list[bytes]:
    """Read the file's lines, whatever their line ends."""
    return path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines() if path.exists() else []


@dataclass
class Ledger:
    """``problems`` lists where the chain is broken. ``damaged_end`` has, by number, the lines after the last
    entry that are none. They stay in the file, and the next entry records that it passed over them.
    """

    path: Path
    history: History = field(default_factory=History)
    problems: list[str] = field(default_factory=list)
    damaged_end: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path = PATH) -> "Ledger":
        return cls.of_lines(path, lines_of(path))

    @classmethod
    def of_lines(cls, path: Path, lines: Sequence[bytes]) -> "Ledger":
        ledger, others = cls(path), {}
        last = 0
        for number, line in enumerate(lines, 1):
            if link := parse_line(line, f"Line {number} of {path}"):
                ledger._take(number, link, _parsed(line)[1])
                last = number
            elif line.strip():
                others[number] = line
        passed_over = {name for link in ledger.links for name in link.passed_over}
        for number, line in others.items():
            if digest(line) in passed_over:
                continue
            if number > last:
                ledger.damaged_end[number] = line
            elif not line.startswith(CONFLICT_MARKS):
                ledger.problems.append(f"Line {number} is not a ledger entry.")
            elif line.startswith(CONFLICT_MARKS[0]):
                problem = f"Line {number} starts a git conflict, which `casmi ledger merge` settles."
                ledger.problems.append(problem)
        return ledger

    def _take(self, number: int, link: records.Link, true_hash: str) -> None:
        label, held = f"Entry {link.index} (line {number})", self.history.position
        if link.hash != true_hash:
            self.problems.append(f"{label} was edited: its hash does not match.")
        elif link.hash in held:
            self.problems.append(f"{label} is there twice, which `casmi ledger merge` mends.")
            return
        elif not all(parent in held for parent in link.parents):
            self.problems.append(
                f"{label} does not follow the ones above it: an entry was removed, reordered or rewritten."
            )
        self.history.add(link)

    @property
    def links(self) -> list[records.Link]:
        return self.history.links

    @property
    def entries(self) -> list[records.Entry]:
        """The comparisons."""
        return [link for link in self.links if isinstance(link, records.Entry)]

    @property
    def losses(self) -> list[records.Loss]:
        return [link for link in self.links if isinstance(link, records.Loss)]

    @property
    def registrations(self) -> list[records.Registration]:
        return [link for link in self.links if isinstance(link, records.Registration)]

    @property
    def confirmations(self) -> list[records.Confirmation]:
        return [link for link in self.links if isinstance(link, records.Confirmation)]

    def campaign(self, split: str, rule: str = STRATA_RULE) -> Campaign | None:
        """Return None unless the title has one holder, who is not its first."""
        champion = self.champion(split, rule)
        entries = [entry for entry in self.of(split) if entry.rule.name == rule]
        return Campaign.of(entries, champion, self.confirmations) if champion else None

    def campaigns(self) -> dict[tuple[str, str], Campaign]:
        """Return the campaigns by split and rule."""
        return {title: found for title in self.history.titles() if (found := self.campaign(*title))}

    @property
    def lost(self) -> set[str]:
        return {run_id for loss in self.losses for run_id in loss.lost}

    def require_whole(self) -> "Ledger":
        if self.problems:
            raise CasmiError(
                f"The ledger {self.path} is damaged. {self.problems[0]} `casmi ledger verify` lists every "
                "problem. If nothing else mends it, restore it from git."
            )
        return self

    def of(self, split: str) -> list[records.Entry]:
        return [entry for entry in self.entries if entry.split == split]

    def by_split(self) -> dict[str, list[records.Entry]]:
        return {split: self.of(split) for split in dict.fromkeys(entry.split for entry in self.entries)}

    def holders(self, split: str, rule: str = STRATA_RULE) -> frozenset[str]:
        return self.history.titles().get((split, title_of(rule)), frozenset())

    def champion(self, split: str, rule: str = STRATA_RULE) -> str | None:
        """Each rule has one champion for all its versions. A vacant or contested title has None."""
        holders = self.holders(split, rule)
        return min(holders) if len(holders) == 1 else None

    def names(self) -> dict[str, str]:
        """Give each compared run's name, by id."""
        pairs = [link for link in self.links if isinstance(link, records.Entry | records.Confirmation)]
        return {run.run_id: run.name for pair in pairs for run in (pair.baseline, pair.candidate)}

    def standing_after(self, comparison: records.Comparison) -> records.Standing:
        return self.history.standing_after(comparison, self.history.tips)

    def draft(self, content: Mapping[str, Any]) -> tuple[Any, bytes]:
        """Return the entry that `append` would make of this content, and its line."""
        head = self.links[-1].hash if self.links else None
        chained = {**masked_tree(content), "format": FORMAT, "index": len(self.links) + 1, "previous": head}
        if merged := self.history.tips[:-1]:
            chained["merged"] = merged
        if self.damaged_end:
            chained["passed_over"] = [digest(line) for line in self.damaged_end.values()]
        chained = json.loads(json.dumps(chained, allow_nan=False))
        chained["hash"] = entry_hash(chained)
        return _typed(chained), json.dumps(chained).encode()

    def append(self, content: Mapping[str, Any]) -> Any:
        """Call inside `writing`. The file is replaced whole, so a kill leaves the old ledger or the new."""
        link, line = self.draft(content)
        before = self.path.read_bytes() if self.path.exists() else b""
        if before and not before.endswith((b"\n", b"\r")):
            before += b"\n"
        with replacing(self.path) as scratch:
            scratch.write_bytes(before + line + b"\n")
        self.history.add(link)
        self.damaged_end = {}
        return link


@contextmanager
def writing(path: Path = PATH) -> Iterator[Ledger]:
    with locked(path):
        yield Ledger.read(path).require_whole()


def merge_lines(path: Path, more: Sequence[bytes]) -> tuple[Ledger, int]:
    """Join further lines to the file, and count the entries that are new. Call with the file locked.

    Every entry is kept once, byte for byte. Lines that are no entries are kept too, at the end.
    """
    own = lines_of(path)
    entries: dict[str, bytes] = {}
    others: list[bytes] = []
    before = 0
    for number, line in enumerate([*own, *more], 1):
        if link := parse_line(line, "A line of the ledgers"):
            if link.hash != _parsed(line)[1]:
                edited = f"Entry {link.index} was edited: its hash does not match."
                raise CasmiError(f"{edited} Restore it from git.")
            entries.setdefault(link.hash, line)
        elif line.strip() and not line.startswith(CONFLICT_MARKS) and line not in others:
            others.append(line)
        if number == len(own):
            before = len(entries)
    lines = [*_parents_first(entries), *others]
    merged = Ledger.of_lines(path, lines).require_whole()
    with replacing(path) as scratch:
        scratch.write_bytes(b"".join(line + b"\n" for line in lines))
    return merged, len(entries) - before


def _parents_first(entries: Mapping[str, bytes]) -> list[bytes]:
    """Keep the order, except that an entry waits for those it follows."""
    parents = {name: records.Link(**json.loads(line)).parents for name, line in entries.items()}
    placed: dict[str, bytes] = {}
    while len(placed) < len(entries):
        for name, line in entries.items():
            if all(parent in placed or parent not in entries for parent in parents[name]):
                placed.setdefault(name, line)
    return list(placed.values())
