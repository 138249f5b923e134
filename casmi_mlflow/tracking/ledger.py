"""The ledger: one JSON line per comparison, each holding the hash of the one before."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from casmi_mlflow.comparison.records import Comparison, Entry, Standing
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import RUNS, locked, replacing, require_format
from casmi_mlflow.stats.rule import STRATA_RULE, false_acceptance

FORMAT = 2
PATH = RUNS / "ledger.jsonl"


def entry_hash(entry: Mapping[str, Any]) -> str:
    """Over the content and not the bytes, so that git's line endings cannot break the chain."""
    content = {name: value for name, value in entry.items() if name != "hash"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


@dataclass
class Ledger:
    """``problems`` lists where the chain is broken."""

    path: Path
    entries: list[Entry]
    problems: list[str]

    @classmethod
    def read(cls, path: Path = PATH) -> "Ledger":
        ledger = cls(path, [], [])
        for number, line in enumerate(_finished(path).decode("utf-8-sig", "replace").split("\n"), 1):
            if line.strip():
                ledger._take(number, line)
        return ledger

    def _take(self, number: int, line: str) -> None:
        try:
            content = json.loads(line)
            require_format(content["format"], FORMAT, f"Line {number} of {self.path}")
            entry = Entry(**content)
        except (ValueError, KeyError, TypeError):
            self.problems.append(f"Line {number} is not a ledger entry.")
            return
        if entry.hash != entry_hash(content):
            self.problems.append(f"Entry {entry.index} (line {number}) was edited: its hash does not match.")
        elif entry.previous != self.head:
            self.problems.append(
                f"Entry {entry.index} (line {number}) does not follow the one above it: an entry was "
                "removed, reordered or rewritten."
            )
        self.entries.append(entry)

    @property
    def head(self) -> str | None:
        return self.entries[-1].hash if self.entries else None

    def require_whole(self) -> "Ledger":
        if self.problems:
            raise CasmiError(
                f"The ledger {self.path} is damaged. {self.problems[0]} Restore it from git; "
                "`casmi ledger verify` lists every problem."
            )
        return self

    def of(self, split: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.split == split]

    def champion(self, split: str, rule: str = STRATA_RULE) -> str | None:
        """Each rule has its own, whatever its version."""
        return next((entry.champion for entry in reversed(self.of(split)) if entry.rule.name == rule), None)

    def standing_after(self, comparison: Comparison) -> Standing:
        """The champion and the number of looks once this comparison is counted."""
        baseline, candidate = comparison.baseline.run_id, comparison.candidate.run_id
        holder = self.champion(comparison.split, comparison.rule.name) or baseline
        champion = candidate if comparison.verdict == "accept" and baseline == holder else holder
        counted = [*self.of(comparison.split), comparison]
        # Trying a second rule on a pair is a second chance for it.
        looks = len({(each.baseline.run_id, each.candidate.run_id, each.rule.name) for each in counted})
        loosest = min(each.rule.sigmas for each in counted)
        return Standing(
            champion=champion,
            promoted=champion != holder,
            looks=looks,
            false_acceptance=false_acceptance(looks, loosest),
        )

    def append(self, content: Mapping[str, Any]) -> Entry:
        """Call inside `writing`. The file is replaced whole, so a kill leaves the old ledger or the new."""
        chained = {**content, "format": FORMAT, "index": len(self.entries) + 1, "previous": self.head}
        chained = json.loads(json.dumps(chained, allow_nan=False))
        chained["hash"] = entry_hash(chained)
        entry = Entry(**chained)
        with replacing(self.path) as scratch:
            scratch.write_bytes(_finished(self.path) + json.dumps(chained).encode() + b"\n")
        self.entries.append(entry)
        return entry


def _finished(path: Path) -> bytes:
    """The file in whole lines. Half a line at its end is no entry; if it was one, MLflow's mirror knows."""
    data = path.read_bytes() if path.exists() else b""
    whole, end, rest = data.rpartition(b"\n")
    try:
        json.loads(rest)
    except ValueError:
        return whole + end
    return data + b"\n"


@contextmanager
def writing(path: Path = PATH) -> Iterator[Ledger]:
    with locked(path):
        yield Ledger.read(path).require_whole()
