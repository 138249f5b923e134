"""Keeps the import paths of earlier releases working. Nothing in this package uses them.

Paths are written without the leading ``casmi_mlflow.``.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from types import ModuleType
from typing import Any

_PREFIX = "casmi_mlflow."
#: Modules that are gone or emptied, and where their names are now.
MODULES = {
    "chem.mces.search": "chem.mces.branch_and_bound",
    "data.library": "data.spectral_library",
    "data.readers.gnps_json": "data.readers.json_files",
    "data.readers.sources": "data.readers.opening",
    "evaluation.bench": "evaluation.prepared",
    "evaluation.scoring": "scorers.framework.by_scores",
    "runtime.store": "runtime.key_value",
    "runtime.workshop": "runtime.resources",
    "scorers.building": "scorers.framework.building",
    "scorers.composite": "scorers.framework.composite",
    "scorers.contract": "scorers.framework.contract",
    "scorers.outside": "scorers.framework.outside",
    "scorers.parameters": "scorers.framework.parameters",
    "scorers.training": "scorers.framework.training",
    "api": "",
    "comparison.bars": "comparison.run_faults",
    "evaluation.sitting": "evaluation.asking",
    "scorers.framework.task": "scorers.framework.questions",
    "tracking.ledger": "tracking.ledger.chain",
    **{
        f"tracking.{name}": f"tracking.{folder}.{name}"
        for folder, names in {
            "ledger": "history mirror titles verdicts verification",
            "reproduction": "checkout provenance recipe",
            "runs": "loading names outbox publishing recorder recovery sweeps",
            "ui": "descriptions headline saved_view views",
        }.items()
        for name in names.split()
    },
}
#: Single names that were renamed or moved, by their old module, as ``module:name``.
NAMES = {
    "api.comparing": {name: f"api.bookkeeping:{name}" for name in ("ledger", "verify_ledger")},
    "api.evaluating": {"Method": "evaluation.method:Method"},
    "api.job": {
        "job": "api.job:open_job",
        "links": "tracking.publishing:links",
        "RESULT": "tracking.publishing:RESULT",
    },
    "chem.descriptors": {"describe": "chem.descriptors:descriptors_of"},
    "data.indexing": {"PEAK_BYTES": "data.staging:PEAK_BYTES"},
    "data.readers.tables": {"place": "data.readers.tables:location"},
    "evaluation.bench": {"Bench": "evaluation.prepared:PreparedSplit"},
    "report.evaluation": {"add_removals": "report.splits:add_removals"},
    "report.page": {"write_csv": "runtime.spreadsheets:write_csv"},
    "runtime.settings": {"explained": "runtime.settings:validation_message"},
    "runtime.store": {"Store": "runtime.key_value:KeyValueStore"},
    "runtime.workshop": {"Workshop": "runtime.resources:Resources"},
    "chem.fingerprints": {"unpack": "chem.fingerprints:unpack_fingerprints"},
    "comparison.bars": {"bars_against": "comparison.run_faults:faults_against"},
    "evaluation.benchmark": {"evaluate_test": "evaluation.released:evaluate_test"},
    "evaluation.marking": {"Examiner": "evaluation.released:Examiner"},
    "evaluation.run": {"evaluate_split": "evaluation.released:evaluate_split"},
    "scorers.framework.contract": {
        "_Borrowed": "scorers.framework.contract:Borrowed",  # in saved models
        "Spectrum": "scorers.framework.values:Spectrum",
        "TrainingView": "scorers.framework.training:TrainingView",
    },
    "scorers.framework.by_scores": {"BATCH": "scorers.framework.traits:BATCH"},
    "scorers.framework.task": {"Task": "scorers.framework.questions:Questions"},
    "splits.assignments": {"folds": "splits.assignments:halves"},
    "splits.lists": {"SIZE": "stats.protocol:FOLD_SIZE", "Kind": "stats.protocol:FoldKind"},
    "stats.mixture": {"covariance_of_seeds": "stats.bootstrap:seed_covariance"},
    "tuning.crossfit": {"require_same_folds": "tuning.crossfit:require_same_halves"},
    "splits.catalogue": {"DATABASE": "splits.pool_settings:DATABASE"},
    "splits.pool": {name: f"splits.pool_settings:{name}" for name in ("DATABASE", "LIBRARY")},
    "splits.purge": {"judge": "splits.purge:analog_status"},
    "stats.rule": {
        "DECIDING": "stats.protocol:FIRST_PROTOCOL.deciding",
        "GUARDS": "stats.protocol:FIRST_PROTOCOL.fitting_causes",
        "STRATA": "stats.protocol:FIRST_PROTOCOL.names",
    },
    "tracking.verification": {"mirror_tags": "tracking.mirror:mirror_tags"},
    "tracking.loading": {
        name: f"tracking.sweeps:{name}" for name in ("SWEEP", "SWEPT", "SWEPT_ON", "sweeps_before")
    },
}


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """Gives the modules in the two tables a ``__getattr__`` that looks names up in their new homes."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        old = name.removeprefix(_PREFIX)
        if old == name or (old not in MODULES and old not in NAMES):
            return None
        spec: Any = PathFinder.find_spec(name, path) or ModuleSpec(name, _Empty())  # type: ignore[arg-type]
        spec.loader.exec_module = partial(_execute, spec.loader.exec_module, old)
        return spec


class _Empty:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """The module has no code of its own."""


def _execute(execute: Callable[[ModuleType], None], old: str, module: ModuleType) -> None:
    execute(module)
    vars(module)["__getattr__"] = partial(_look_up, old)


def _look_up(old: str, name: str) -> Any:
    if name in NAMES.get(old, {}):
        home, _, attribute = NAMES[old][name].partition(":")
        return attrgetter(attribute)(import_module(_PREFIX + home))
    if old in MODULES and not name.startswith("__"):
        return getattr(import_module((_PREFIX + MODULES[old]).rstrip(".")), name)
    raise AttributeError(f"module {_PREFIX + old!r} has no attribute {name!r}")
