"""The store's copy of the ledger, and the runs there that hold its titles."""

import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from casmi_mlflow.comparison.ledger import Ledger, entry_hash, lines_of
from casmi_mlflow.comparison.records import Confirmation, Entry, Link
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.stats.rule import STRATA_RULE
from casmi_mlflow.tracking import provenance
from casmi_mlflow.tracking.runs.loading import EVALUATION, find_run, load_json, require_run, unless_a_name
from casmi_mlflow.tracking.runs.publishing import RESULT
from casmi_mlflow.tracking.runs.recorder import KIND, Recorder
from casmi_mlflow.tracking.store import TrackingStore

_ID, _PLACE, _REPOSITORY, _BRANCH, _INDEX, HASH = (
    f"casmi.ledger.{name}" for name in ("id", "place", "repository", "branch", "index", "hash")
)
_IN_A_ROW = 15
_ENTRY = "entry.json"
CHAMPION = "champion"


def require_writable(recorder: Recorder) -> None:
    """Call before making an entry, which could not be taken back if the store refused its copy."""
    recorder.file(_ENTRY, b"{}")


def mirror(recorder: Recorder, ledger: Ledger, link: Link, line: bytes = b"") -> None:
    """Copy an entry to its run. Give the ``line`` of one that is not in the file yet."""
    # As the file has it, so that git takes a line that is fetched from here for the same line.
    mark = f'"hash": "{link.hash}"'.encode()
    recorder.file(_ENTRY, line or next(own for own in reversed(lines_of(ledger.path)) if mark in own))
    first = ledger.links[0] if ledger.links else link
    tags = {_ID: digest(first.hash), _INDEX: link.index, HASH: link.hash, _BRANCH: provenance.branch()}
    recorder.tags({**_whereabouts(ledger), **tags})


@dataclass(frozen=True)
class Mirror:
    """The runs of a ledger's entries, deleted or not, oldest first.

    Of the entries that the file lacks, those ``elsewhere`` were made on another git branch. The ``missing``
    ones should be in it.
    """

    store: TrackingStore
    ledger: Ledger
    runs: list[Any]
    missing: list[Any]
    elsewhere: list[Any]

    @classmethod
    def of(cls, store: TrackingStore, ledger: Ledger, whole: bool = True) -> "Mirror":
        """Unless ``whole``, it stops at a long row of entries that the file has, since fetching is slow."""
        marks = {*_whereabouts(ledger).items(), *((_ID, digest(link.hash)) for link in ledger.links)}
        # The folder's own store has no other ledger, wherever the folder once was.
        own_store = ledger.path.resolve().parents[1] / "mlflow.db"
        is_own = store.file is not None and store.file.resolve() == own_store
        runs: list[Any] = []
        known, page = 0, 1000 if whole else _IN_A_ROW
        for run in store.search(f"tags.`{HASH}` LIKE '%'", deleted_too=True, page=page):
            if is_own or marks & run.data.tags.items():
                runs.insert(0, run)
                known = known + 1 if run.data.tags[HASH] in ledger.history.position else 0
                if known == _IN_A_ROW and not whole:
                    break
        lacking = [run for run in runs if run.data.tags[HASH] not in ledger.history.position]
        branch = provenance.branch()
        elsewhere = [run for run in lacking if branch and run.data.tags.get(_BRANCH, branch) != branch]
        if elsewhere:  # a merge that kept only our side has them in its history
            history = provenance.history_of(ledger.path)
            elsewhere = [run for run in elsewhere if run.data.tags[HASH].encode() not in history]
        return cls(store, ledger, runs, [run for run in lacking if run not in elsewhere], elsewhere)

    def problems(self) -> list[str]:
        indexes = sorted(int(run.data.tags[_INDEX]) for run in self.missing)
        held = len(self.ledger.links)
        problems = [
            f"Entry {index} is not the one that MLflow recorded: it was rewritten or removed, or a teammate "
            "made one at the same time, which `casmi ledger merge` adds."
            for index in indexes
            if index <= held
        ]
        if indexes and indexes[-1] > held:
            problems.append(
                f"The tail is cut off: MLflow recorded {indexes[-1]} entries and the ledger has {held}. Pull "
                "the newer file, or run `casmi ledger merge`."
            )
        return problems

    def abandoned(self) -> list[Any]:
        """List the runs elsewhere whose branch was merged without them, deleted, or never pushed."""
        awaited = set(filter(provenance.awaits_merging, {run.data.tags[_BRANCH] for run in self.elsewhere}))
        return [run for run in self.elsewhere if run.data.tags[_BRANCH] not in awaited]

    def notes(self) -> list[str]:
        notes, abandoned = [], self.abandoned()
        if awaited := [run for run in self.elsewhere if run not in abandoned]:
            notes.append(
                f"The store has {len(awaited)} more of this ledger's entries, made on other git branches "
                f"({_branches(awaited)}). Their comparisons and champions count once they are merged."
            )
        if abandoned:
            notes.append(
                f"This ledger lacks {len(abandoned)} of the store's entries, from git branches that were "
                f"merged without them or are unknown here ({_branches(abandoned)}). To count them, run "
                f"`casmi ledger merge` and commit {self.ledger.path}."
            )
        return notes

    def lacking_lines(self) -> list[bytes]:
        """Fetch the missing entries, or else the abandoned ones, with those elsewhere that they follow."""
        runs = {run.data.tags[HASH]: run for run in (*self.missing, *self.elsewhere)}
        wanted = [run.data.tags[HASH] for run in self.missing or self.abandoned()]
        fetched: dict[str, dict[str, Any]] = {}
        while wanted:
            if (name := wanted.pop()) in runs and name not in fetched:
                fetched[name] = self._entry_of(runs[name])
                wanted += Link(**fetched[name]).parents
        return [json.dumps(fetched[name]).encode() for name in runs if name in fetched]

    def _entry_of(self, run: Any) -> dict[str, Any]:
        try:
            content = load_json(self.store, run, _ENTRY)
        except CasmiError:  # the first release has it within the result
            values = load_json(self.store, run, RESULT)["values"]
            content = {name: value for name, value in values.items() if name in Entry.model_fields}
        if entry_hash(content) != run.data.tags[HASH]:
            raise CasmiError(
                f"Run {run.info.run_id[:8]} no longer holds its entry. Merge a file that does: casmi ledger "
                "merge FILE"
            )
        return content


def current_ledger(store: TrackingStore, ledger: Ledger | None = None) -> Ledger:
    """Return the ledger, once it is known to be whole and to lack nothing that the store recorded."""
    mirrored = Mirror.of(store, (ledger or Ledger.read()).require_whole(), whole=False)
    current = mirrored.ledger
    if missing := mirrored.missing:
        raise CasmiError(
            f"The ledger {current.path} is stale: it lacks {len(missing)} of the entries that the MLflow "
            f"store recorded, the latest being {missing[-1].info.run_name!r} by "
            f"{missing[-1].data.tags.get('mlflow.user')}. Pull the newer file, or run `casmi ledger merge` "
            "to fetch them from the store."
        )
    for note in mirrored.notes():
        warn(note)
    for number in current.damaged_end:
        warn(f"Line {number} of {current.path} is not an entry. It is kept, and passed over.")
    return current


def openings_elsewhere(store: TrackingStore, ledger: Ledger) -> list[Confirmation]:
    """List the openings that the store has and this ledger lacks. A deleted one was seen all the same."""
    openings = []
    for run in store.search(f"tags.`{KIND}` = 'confirmation' AND tags.`{HASH}` LIKE '%'", deleted_too=True):
        if run.data.tags[HASH] not in ledger.history.position:
            try:
                openings.append(Confirmation(**load_json(store, run, _ENTRY)))
            except CasmiError as error:
                warn(f"{error} Ask {run.data.tags.get('mlflow.user')} which molecules it used up.")
    return openings


def _branches(runs: list[Any]) -> str:
    return ", ".join(sorted({run.data.tags[_BRANCH] for run in runs}))


def _whereabouts(ledger: Ledger) -> dict[str, str]:
    """Return the tags that identify an empty ledger. Otherwise its first hash follows it into every clone."""
    marks = {_PLACE: digest(socket.gethostname(), str(ledger.path.resolve()))}
    if origin := provenance.repository():
        marks[_REPOSITORY] = digest(origin, Path(ledger.path).as_posix())
    return marks


def champion_run(store: TrackingStore, ledger: Ledger, split: str, rule: str) -> Any:
    holders, names = sorted(ledger.holders(split, rule)), ledger.names()
    if not holders:
        raise CasmiError(
            f"Split {split[:12]} has no champion yet under the rule {rule}. Compare two runs by name "
            "under that rule: the better one becomes champion."
        )
    if len(holders) > 1:
        raise CasmiError(
            f"Merged branches have left split {split[:12]} with several champions: "
            f"{' and '.join(names[holder] for holder in holders)}. Settle that with `casmi compare "
            f"{holders[0][:8]} {holders[1][:8]} rule={rule}`."
        )
    holder = require_run(store, holders[0], f"The champion, {names[holders[0]]}, is gone: run")
    return unless_a_name(store, CHAMPION, holder)


def named_run(
    store: TrackingStore,
    text: str,
    rule: str = STRATA_RULE,
    kinds: Sequence[str] = (EVALUATION,),
    for_other_spectra: bool = False,
) -> Any:
    """Find a run as `find_run` does, with ``champion`` meaning that of the latest comparison's split.

    A simulated champion is meant only if the ledger holds nothing real, and never ``for_other_spectra``.
    """
    if text != CHAMPION:
        return find_run(store, text, kinds)
    ledger = current_ledger(store)
    counted = [entry for entry in ledger.entries if not entry.simulated] or ledger.entries
    if not (entries := [entry for entry in counted if entry.rule.name == rule]):
        other = " For another rule's, add rule=NAME." if ledger.entries else ""
        raise CasmiError(f"There is no champion yet under the rule {rule}. `casmi compare` makes one.{other}")
    run = champion_run(store, ledger, entries[-1].split, rule)
    if for_other_spectra and is_simulated(run):
        raise CasmiError(
            f"There is no champion on real spectra: {run.info.run_name} won on simulated ones. Compare two "
            f"runs without data=demo, or name that run with from_run={run.info.run_id[:8]}."
        )
    return run


def is_simulated(run: Any) -> bool:
    return run.data.tags.get("casmi.simulated") == "true"
