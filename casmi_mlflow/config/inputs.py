"""What a config names, opened on first use: the library, split, pool and method. It logs nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.config.composition import CONF, Request, configure
from casmi_mlflow.config.schema import EFFECTS, Config
from casmi_mlflow.data import example
from casmi_mlflow.data.database import Database, open_database
from casmi_mlflow.data.queries import case_mix, open_test_file
from casmi_mlflow.data.simulation import demo_folder
from casmi_mlflow.data.spectra import energy_kind
from casmi_mlflow.data.spectral_library import Library, open_library
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.evaluation.validation.run import RunSettings, evaluate
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import flatten, validation_message
from casmi_mlflow.scorers.framework.building import build
from casmi_mlflow.scorers.framework.identity import named_paths
from casmi_mlflow.scorers.framework.questions import TrainingSet
from casmi_mlflow.splits.catalogue import DATABASE, LIBRARY, Catalogue, PoolSettings
from casmi_mlflow.splits.lists import ListRules
from casmi_mlflow.splits.pool import open_pool
from casmi_mlflow.splits.split import Split, open_split
from casmi_mlflow.stats.casemix import OTHER, Target

_NAMING_FILES = (
    "data.path", "data.extra", "pool.path", "pool.reference", "pool.tiers", "pool.extra", "strata.avoid",
    "casemix.path", "trained_on", "structures_seen", "test", "predict.standards", "benchmark.candidates",
    "benchmark.folds", "data.target",
)  # fmt: skip


@dataclass
class Inputs:
    request: Request

    @property
    def config(self) -> Config:
        return self.request.config

    @cached_property
    def resources(self) -> Resources:
        return Resources(Path(self.config.cache_dir).expanduser().resolve(), self.config.compute)

    @cached_property
    def demo(self) -> Path | None:
        settings = self.config.data.demo
        return demo_folder(settings, self.resources.cache_dir) if settings else None

    @cached_property
    def _built_in_files(self) -> tuple[Path, Path] | None:
        """Return the library and the pool of the demo or the example."""
        if self.demo:
            return self.demo / "train.parquet", self.demo / "pool.csv"
        if self.config.data.example:
            example.cache_shipped_keys(self.resources)
            return example.SPECTRA, example.POOL
        return None

    @cached_property
    def pool_settings(self) -> PoolSettings:
        pool = self.config.pool
        if self._built_in_files and not pool.path:
            return pool.model_copy(update={"path": str(self._built_in_files[1])})
        return pool

    @property
    def simulated(self) -> bool:
        return self.config.data.demo is not None

    @property
    def has_data(self) -> bool:
        """This is false for a benchmark that brings all that it needs."""
        data = self.config.data
        return bool(data.path or data.demo or data.example)

    @property
    def library_files(self) -> list[Path]:
        given = str(self._built_in_files[0]) if self._built_in_files else self.config.data.path
        others, targets = [*_paths(given), *_paths(self.config.data.extra)], _paths(self.config.data.target)
        return [path for path in others if path.resolve() not in map(Path.resolve, targets)] + targets

    @cached_property
    def library(self) -> Library:
        data, files = self.config.data, self.library_files
        targets = _paths(data.target)
        desalted = {"largest_fragment": files, "as_written": [], None: _paths(data.extra) + targets}
        return open_library(files, data.infer_adduct_ppm, self.resources, desalted[data.salts], len(targets))

    @property
    def data_name(self) -> str:
        names = [path.name for path in self.library.paths]
        if self._built_in_files:
            names[0] = "simulated demo" if self.demo else "the MassBank example"
        return ", ".join(names)[:200]

    def reference_database(self) -> Database:
        return open_database(self.pool_settings.reference_path, self.resources, self.pool_settings.priors)

    @cached_property
    def split(self) -> Split:
        reference = existing_file(self.pool_settings.reference_path, "pool file")  # before the slow part
        settings, priors = self.config.split_settings, self.pool_settings.priors
        return open_split(self.library, reference, settings, self.resources, priors)

    def prepared(self, split: Split | None = None) -> PreparedSplit:
        """Return the configured split, or another of the same library, with its pool."""
        margins = self._margins()  # before the slow part
        split = split or self.split
        target = self._target(margins, split.info["class_shares"])
        pool = open_pool(split, self.pool_settings, self.resources)
        return PreparedSplit(split, pool, target, self.config.training, self.resources, self.pool_settings)

    def training_set(
        self, catalogue: Catalogue, permitted: np.ndarray, class_shares: dict[str, float]
    ) -> TrainingSet:
        """Make a training set of the catalogue's library, outside any split."""
        config = self.config
        rules = ListRules(config.query, config.purge, catalogue, config.split.seed)
        target = self._target(self._margins(), class_shares)
        return TrainingSet(catalogue.library, permitted, target, config.training, rules)

    def whole_library(self) -> TrainingSet:
        catalogue = Catalogue(self.pool_settings, self.library, self.resources)
        existing_file(self.pool_settings.database_path, "pool file")
        return self.training_set(catalogue, np.arange(len(self.library.spectra)), {})

    def named_files(self) -> Iterator[tuple[str, str]]:
        """Yield each of the user's files that can shape a result, with the setting that names it."""
        for key in _NAMING_FILES:
            value = attrgetter(key)(self.config) or []
            for path in [value] if isinstance(value, str) else value:
                if key != "pool.tiers" or path not in (DATABASE, LIBRARY):
                    yield key, path
        yield from ((key, str(path)) for key, path in named_paths(flatten({"scorer": self.config.scorer})))

    def files_read(self) -> list[str]:
        """List the named files, and the configs among the overrides."""
        values = (text.partition("=")[2] for text in self.request.overrides)
        configs = [text for text in values if text.endswith((".yaml", ".yml"))]
        return [path for _, path in self.named_files()] + configs

    def method(self) -> Method:
        """Make the method and take its identity before any fit, so that a faulty scorer stops the run."""
        config = self.config
        method = Method(
            scorer=config.scorer,
            given=self.request.scorer,
            seeds=config.seeds,
            trained_on=config.trained_on,
            pretrained=config.pretrained,
            structures_seen=config.structures_seen,
            content_digest=self.resources.content_digest,
        )
        _ = method.identity
        return method

    def evaluate(
        self, method: Method, prepared: PreparedSplit, strata: Sequence[str] | None = None
    ) -> Evaluation:
        return evaluate(prepared.question_sets(strata), method, self.run_settings)

    @property
    def run_settings(self) -> RunSettings:
        return RunSettings(
            bootstrap=self.config.bootstrap,
            checks=self.config.checks,
            scenarios=self.config.scenarios,
            simulated=self.simulated,
            config=self.request.logged_tree(),
            effects=EFFECTS,
        )

    def _target(self, margins: dict[str, dict[str, float]], class_shares: dict[str, float]) -> Target:
        mix = self.config.casemix
        classes = class_shares if mix.classes is None else mix.classes
        try:
            return Target(**margins, classes=classes, rare=mix.rare)
        except ValidationError as error:
            raise CasmiError(validation_message(error, "casemix")) from error

    def _margins(self) -> dict[str, dict[str, float]]:
        mix = self.config.casemix
        if mix.path:
            return case_mix(open_test_file(mix.path))
        if self.config.data.target and not (mix.adducts or mix.energies):
            own = self.library.target_spectra
            own = own[own.adduct.isin(self.config.query.adducts)].astype({"adduct": str})
            energies = energy_kind(own.energies.to_numpy())
            return case_mix(own.assign(molecule_id=own.structure, energies=energies))
        adducts = {}
        for name, share in mix.adducts.items():
            adduct = parse_adduct(name)
            if adduct is None and name != OTHER:
                raise CasmiError(
                    f"casemix.adducts names {name!r}, which is not an adduct. Write it like [M+H]+."
                )
            adducts[adduct.name if adduct else name] = share
        return {"adducts": adducts, "energies": mix.energies}


def _paths(given: str | list[str] | None) -> list[Path]:
    return [Path(file).expanduser() for file in ([given] if isinstance(given, str) else given or [])]


def make_scorer(name: str, **parameters: Any) -> Any:
    """Return the scorer that ``scorer=NAME`` gives, not yet fitted. A section of parameters is a dict.

    >>> make_scorer("analog", power=4, search={"tolerance": 0.02}).power
    4.0
    """
    names = sorted(path.stem for path in (CONF / "scorer").glob("*.yaml"))
    if name not in names:
        raise CasmiError(f"There is no built-in scorer {name!r}. They are: {', '.join(names)}.")
    if not parameters:
        return build(_defaults(name))
    return build(configure([f"scorer={name}"], {"scorer": parameters}).config.scorer)


@cache
def _defaults(name: str) -> dict[str, Any]:
    """Composing takes half a second, and a second stage asks once for each fold."""
    return configure([f"scorer={name}"]).config.scorer
