"""`cache`."""

from pathlib import Path
from typing import Any

from casmi_mlflow.api.from_run import Overrides, listed
from casmi_mlflow.api.result import CacheResult
from casmi_mlflow.chem.key_cache import export_keys, import_keys
from casmi_mlflow.config import configure
from casmi_mlflow.config.composition import as_overrides
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.schema import used_by, warn_of_idle
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.cache import COSTLY, KINDS, cache_entries, prune
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file

ACTIONS = ("prune", "export-keys", "import-keys")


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
