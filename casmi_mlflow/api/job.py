"""What the verbs share: an open run, its config, the inputs that the config names, and the way a run ends."""

import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from casmi_mlflow.api.result import Result
from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.chem.keys import PINNED_RDKIT, RDKIT_VERSION
from casmi_mlflow.config import Config, Request, as_yaml, configure
from casmi_mlflow.data import example
from casmi_mlflow.data.demo.generator import demo_folder
from casmi_mlflow.data.hidden_test import case_mix, open_test_file
from casmi_mlflow.data.spectral_library import Library, open_library
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.report.page import Page, printable, write_csv
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file, write_json
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.runtime.settings import validation_message
from casmi_mlflow.splits.pool import PoolSettings, open_pool
from casmi_mlflow.splits.split import Split, open_split
from casmi_mlflow.stats.casemix import OTHER, Target
from casmi_mlflow.tracking.loading import SPLIT, seal
from casmi_mlflow.tracking.recorder import Recorder, recording
from casmi_mlflow.tracking.store import open_store, without_password

Overrides = str | Sequence[str]
RESULT = "result.json"
_ALWAYS_LOGGED = (
    "seeds",
    "from_sweep",
    "trained_on",
    "pretrained",
    "data",
    "strata",
    "query",
    "purge",
    "split",
    "pool",
    "scorer",
    "training",
    "bootstrap",
)


@dataclass
class Job:
    recorder: Recorder
    request: Request

    @property
    def config(self) -> Config:
        return self.request.config

    @property
    def label(self) -> str:
        return self.request.choices["scorer"]

    @cached_property
    def resources(self) -> Resources:
        return Resources(Path(self.config.cache_dir).expanduser().resolve(), self.config.compute)

    @cached_property
    def demo(self) -> Path | None:
        settings = self.config.data.demo
        return demo_folder(settings, self.resources.cache_dir) if settings else None

    @cached_property
    def built_in_files(self) -> tuple[Path, Path] | None:
        """The library and the pool of the demo or the example."""
        if self.demo:
            return self.demo / "train.parquet", self.demo / "pool.csv"
        if self.config.data.example:
            example.cache_shipped_keys(self.resources)
            return example.SPECTRA, example.POOL
        return None

    @cached_property
    def pool_settings(self) -> PoolSettings:
        pool = self.config.pool
        if self.built_in_files and not pool.path:
            return pool.model_copy(update={"path": str(self.built_in_files[1])})
        return pool

    @cached_property
    def library(self) -> Library:
        given = str(self.built_in_files[0]) if self.built_in_files else self.config.data.path or []
        library = open_library(
            [given] if isinstance(given, str) else given, self.config.data.infer_adduct_ppm, self.resources
        )
        self.recorder.dataset(self.data_name(library), library.digest, str(library.paths[0]), "library")
        return library

    def data_name(self, library: Library) -> str:
        if self.demo:
            return "simulated demo"
        if self.config.data.example:
            return "the MassBank example"
        return ", ".join(path.name for path in library.paths)[:200]

    @cached_property
    def split(self) -> Split:
        reference = existing_file(self.pool_settings.reference_path, "pool file")  # before the slow part
        split = open_split(self.library, reference, self.config.split_settings, self.resources)
        self.recorder.tags({SPLIT: split.digest, "casmi.leaky": bool(split.info["shortfalls"])})
        self.recorder.dataset(f"split {split.digest[:8]}", split.digest, str(self.library.paths[0]), "split")
        return split

    def prepared(self, split: Split | None = None) -> PreparedSplit:
        margins = self._margins()
        split = split or self.split
        classes = self.config.casemix.classes
        try:
            target = Target(
                **margins,
                classes=split.info["class_shares"] if classes is None else classes,
                rare=self.config.casemix.rare,
            )
        except ValidationError as error:
            raise CasmiError(validation_message(error, "casemix")) from error
        pool = open_pool(split, self.pool_settings, self.resources)
        self.recorder.tags({"casmi.pool": pool.digest})
        self.recorder.dataset(
            f"pool {pool.digest[:8]}", pool.digest, self.pool_settings.reference_path, "pool"
        )
        return PreparedSplit(split, pool, target, self.config.training, self.resources)

    def _margins(self) -> dict[str, dict[str, float]]:
        mix = self.config.casemix
        if mix.path:
            return case_mix(open_test_file(mix.path))
        if strange := [name for name in mix.adducts if name != OTHER and not parse_adduct(name)]:
            raise CasmiError(
                f"casemix.adducts names {strange[0]!r}, which is not an adduct. Write it like [M+H]+."
            )
        adducts = {
            found.name if (found := parse_adduct(name)) else name: share
            for name, share in mix.adducts.items()
        }
        return {"adducts": adducts, "energies": mix.energies}

    def tree(self) -> dict[str, Any]:
        """The resolved config, fit to be logged."""
        tree = self.request.tree()
        tree["sweep"]["storage"] = tree["sweep"]["storage"] and without_password(tree["sweep"]["storage"])
        return tree

    def log_config(self, tree: dict[str, Any], *sections: str) -> None:
        choices = {group: self.request.choices[group] for group in ("data", "scorer", "casemix")}
        self.recorder.params(choices)
        self.recorder.params({name: tree[name] for name in (*_ALWAYS_LOGGED, *sections)})

    @contextmanager
    def artifacts(self, tree: dict[str, Any] | None = None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.yaml").write_text(as_yaml(tree or self.tree()), encoding="utf-8")
            yield Path(folder)


@contextmanager
def open_job(
    kind: str, overrides: Sequence[Overrides], settings: Mapping[str, Any], unused: Collection[str] = ()
) -> Iterator[Job]:
    """The run opens first, so that bad input of any kind leaves a FAILED run."""
    with redirect_stdout(sys.stderr), recording(open_store(), kind) as recorder:  # a scorer may print
        recorder.name(None, kind)
        request = configure(listed(overrides), settings, unused)
        label = request.choices["scorer"] if kind == "evaluation" else kind
        recorder.name(request.config.run_name, "simulated-" * request.simulated + label)
        recorder.tags(
            {"casmi.simulated": request.simulated, "casmi.rdkit_pinned": RDKIT_VERSION == PINNED_RDKIT}
        )
        if RDKIT_VERSION != PINNED_RDKIT and kind != "evaluation":  # which has it among its own warnings
            warn(
                f"RDKit is {RDKIT_VERSION}, not {PINNED_RDKIT}: some keys may differ from the competition's."
            )
        yield Job(recorder, request)


def listed(overrides: Sequence[Overrides]) -> list[str]:
    return [text for given in overrides for text in ([given] if isinstance(given, str) else given)]


def finish(
    recorder: Recorder,
    folder: Path,
    values: Mapping[str, Any],
    page: Page,
    tables: Mapping[str, pd.DataFrame],
) -> Result:
    """Log the page, the tables as CSV and all else in ``folder``, and only then mark the run complete."""
    values = {"run_id": recorder.run_id, "url": recorder.url, "simulated": page.simulated, **values}
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    page.save(folder)
    write_json(folder / RESULT, {"values": values, "text": page.brief()})
    recorder.artifacts(folder)
    if page.simulated:
        recorder.tags(
            {"mlflow.note.content": "Simulated data: these numbers say nothing about real spectra."}
        )
    recorder.finish(seal(folder))
    return Result(values, f"{page.brief()}\n\n{links(recorder)}", tables)


def links(recorder: Recorder) -> str:
    lines = [f"Run: {printable(recorder.run.info.run_name)} ({recorder.run_id})"]
    if report := recorder.local_artifact("report.html"):
        lines.append(f"Report: {report.as_uri()}")
    hint = "" if recorder.store.remote else " (start `casmi ui`)"
    return "\n".join([*lines, f"MLflow{hint}: {recorder.url}"])
