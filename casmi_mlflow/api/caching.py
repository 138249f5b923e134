"""`cache`, which shows what the cache holds and removes what has been idle."""

import re
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from casmi_mlflow.api.from_run import Overrides, listed
from casmi_mlflow.api.result import CacheResult
from casmi_mlflow.chem.key_cache import export_keys, import_keys
from casmi_mlflow.config.composition import as_overrides, configure
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.schema import used_by, warn_of_idle
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.cache import CLAIMS, PARTIAL
from casmi_mlflow.runtime.files import existing_file, locked, remove
from casmi_mlflow.runtime.messages import CasmiError, warn

ACTIONS = ("prune", "export-keys", "import-keys")
_DAY = 86_400
_ENTRY = re.compile(r"[0-9a-f]{32}.*|\..*\.partial.*")
#: Folders of entries, with what each is for.
_FOLDERS = {
    "libraries": "indexed spectra",
    "fits": "scorers' fits and searches",
    "pools": "candidate pools",
    "databases": "indexed structure files",
    "predictions": "unfinished predictions' answers",
    "demo": "simulated data",
    "splits": "strata and their purges",
}
#: Single files, by the start of their name.
_FILES = {
    "keys": "structures' keys",
    "inchikeys": "structures' ordinary InChIKeys",
    "masses": "structures' masses",
    "flat": "structures without stereochemistry",
    "descriptors": "candidates' fingerprints and priors",
    "purge": "finished parts of purges",
    "peers": "which wrong candidates could have been truths",
    "parents": "the parents of unlisted truths",
    "similarities": "candidates' likeness to the library",
    "files": "input files' digests",
}
KINDS = _FOLDERS | _FILES
#: Small for the time that they took, so pruning leaves them unless told otherwise.
COSTLY = {"splits", *_FILES}


def cache(
    action: str | None = None,
    *overrides: Overrides,
    file: str | Path | None = None,
    older_than: float = 0,
    everything: bool = False,
    **settings: Any,
) -> CacheResult:
    """Show the cache's sizes, after pruning it or handing keys over if asked.

    Args:
        action: ``"prune"``, ``"export-keys"`` or ``"import-keys"``. With none, nothing is changed.
        overrides: Settings, of which only ``"cache_dir=DIR"`` has an effect.
        file: The parquet file of keys to write or to read.
        older_than: Prune only what has not been used for this many days.
        everything: Prune the keys and splits too, which take longest to compute again.

    Example::

        cache("prune", older_than=30)["bytes"]
    """
    texts = listed([action or [], *overrides])
    actions = [text for text in texts if text in ACTIONS]
    typed = [text for text in texts if text not in ACTIONS]
    resources = Inputs(configure(used_by("cache", [*typed, *as_overrides(settings)]))).resources
    if "prune" not in actions and (older_than or everything):
        warn_of_idle("cache", ["--older-than" if older_than else "--all"])
    page = Page(f"The cache {resources.cache_dir}", simulated=False)
    values: dict[str, Any] = {"cache_dir": str(resources.cache_dir)}
    for action in actions:
        if action == "prune":
            removed = prune(resources.cache_dir, older_than, everything)
            values["freed"] = sum(entry.bytes for entry in removed)
            page.text(f"Removed {len(removed)} entries, which frees {_size(values['freed'])}.", brief=True)
        elif file is None:
            raise CasmiError(f"Name the file: casmi cache {action} keys.parquet")
        elif action == "export-keys":
            values["keys"] = export_keys(Path(file).expanduser(), resources)
            page.text(f"Wrote {values['keys']:,} keys to {file}.", brief=True)
        else:
            values["keys"] = import_keys(existing_file(file, "file of keys"), resources)
            page.text(f"Took {values['keys']:,} keys from {file}.", brief=True)

    entries = list(cache_entries(resources.cache_dir))
    sizes = {kind: sum(entry.bytes for entry in entries if entry.kind == kind) for kind in KINDS}
    pruned = dict.fromkeys(KINDS, "yes") | dict.fromkeys(COSTLY, "with --all")
    rows = [
        {"kind": kind, "size": _size(size), "holds": KINDS[kind], "pruned": pruned[kind]}
        for kind, size in sizes.items()
        if size
    ]
    page.table(rows, brief=True)
    page.text(f"In all: {_size(sum(sizes.values()))}.", brief=True)
    return CacheResult(values | {"bytes": sum(sizes.values()), "kinds": sizes}, page.brief(), page=page)


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


@dataclass(frozen=True)
class CacheEntry:
    kind: str
    path: Path
    bytes: int
    idle_days: float


def cache_entries(cache_dir: Path) -> Iterator[CacheEntry]:
    for kind in KINDS:
        if kind in _FOLDERS:
            inside = cache_dir.glob(f"{kind}/*")
            paths = [path for path in inside if _ENTRY.fullmatch(path.name) and path.suffix != ".lock"]
        else:
            paths = [*cache_dir.glob(f"{kind}.sqlite"), *cache_dir.glob(f"{kind}-v*-rdkit-*.sqlite")]
        for path in paths:
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
            yield CacheEntry(kind, path, size, (time.time() - path.stat().st_mtime) / _DAY)


def prune(cache_dir: Path, older_than: float, everything: bool) -> list[CacheEntry]:
    """Remove what has been idle for so many days, and all unfinished work, unless the cache is in use."""
    removed = []
    with locked(cache_dir / CLAIMS):
        if any(map(_is_held, (cache_dir / CLAIMS).glob("*.lock"))):
            warn(
                "A running command is using this cache, so nothing was removed. Prune it once that has ended."
            )
            return []
        remove(cache_dir / CLAIMS)
        for entry in list(cache_entries(cache_dir)):
            is_stale = entry.idle_days >= older_than and (everything or entry.kind not in COSTLY)
            lock = entry.path.with_name(entry.path.name.removesuffix(PARTIAL) + ".lock")
            if (is_stale or PARTIAL in entry.path.name) and not _is_held(lock):
                remove(entry.path)
                removed.append(entry)
    return removed


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0) if lock.exists() else nullcontext():
            return False
    except Timeout:
        return True
