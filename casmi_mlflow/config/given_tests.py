"""Opening the test set, the candidates and the training fold that a benchmark's config names."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.data.queries import Unknowns, read_unknowns, records_of
from casmi_mlflow.data.readers.candidate_lists import read_candidate_lists
from casmi_mlflow.data.readers.records import Record
from casmi_mlflow.data.readers.tables import MOLECULE_ID, read_table
from casmi_mlflow.data.spectral_library import Library, open_library
from casmi_mlflow.evaluation.given import (
    PLAIN,
    TEST,
    GivenTest,
    cell_shares,
    purged_of,
    truth_table,
    with_swaps,
)
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.scorers.framework.proposals import Proposals
from casmi_mlflow.scorers.framework.task import Task
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.pool import Pool, gather, given_pool

_TRAIN = "train"


def is_self_contained(inputs: Inputs) -> bool:
    """Whether the benchmark leaves the demo out. Nobody wants it beside their own candidates or answers."""
    config, request = inputs.config, inputs.request
    chose_data = any(key.partition(".")[0] == "data" for key in request.typed_keys) or config.from_run
    brings_its_own = config.benchmark.candidates or config.benchmark.fold or config.pool.path
    return (
        request.simulated and not chose_data and bool(brings_its_own or not inputs.method().make().needs_pool)
    )


def open_test(inputs: Inputs) -> GivenTest:
    config, resources, settings = inputs.config, inputs.resources, inputs.config.benchmark
    if not config.test:
        raise CasmiError("Name the test set: casmi benchmark test=FILE.")
    unknowns, library = _questions_and_library(inputs, existing_file(config.test, "test file"))
    options = unknowns.adducts_to_try(config.predict.adducts)
    unknowns = unknowns.assuming({name: adducts[0] for name, adducts in options.items() if adducts})
    catalogue = Catalogue(inputs.pool_settings, library, resources)
    has_database = bool(inputs.pool_settings.path)
    by_plain_key = settings.identity == PLAIN
    database = catalogue.reference if has_database else None
    truths = truth_table(unknowns, by_plain_key, database, resources)
    permitted = np.arange(len(library.spectra))
    if settings.purge:
        permitted = purged_of(library, truths, unknowns.peaks, config.purge, resources)
    # Without spectra there is no mass to look a pool up by, but the truth's.
    from_database = has_database and len(unknowns.spectra) > 0
    if (
        not (settings.candidates or from_database)
        and inputs.method().make().needs_pool
        and not inputs.method().make().proposes
    ):
        raise CasmiError("This scorer ranks candidates. Add pool.path=FILE or benchmark.candidates=FILE.")
    task = Task(
        name=TEST,
        asked=with_swaps(unknowns, truths, config.split.swaps, config.split.seed),
        pool=_pool(inputs, unknowns, catalogue if from_database else None),
        training=inputs.training_set(catalogue, permitted, database.class_shares() if database else {}),
        proposals=Proposals(catalogue),
        resources=resources,
        by_plain_key=by_plain_key,
        has_pool=bool(settings.candidates or from_database),
    )
    return GivenTest(task, truths, cell_shares(unknowns), config.purge, len(options))


def _questions_and_library(inputs: Inputs, path: Path) -> tuple[Unknowns, Library]:
    config, settings = inputs.config, inputs.config.benchmark
    each_spectrum = settings.unit == "spectrum"
    if not settings.fold:
        return read_unknowns(path, each_spectrum), inputs.library if inputs.has_data else Library.empty()
    if inputs.has_data and list(inputs.library_files) != [path]:
        raise CasmiError(
            f"With benchmark.fold, training is the {_TRAIN} fold of the test file alone. Leave data out."
        )
    folds: list[str] = []
    unknowns = read_unknowns(path, each_spectrum, _records_in_fold(path, inputs, folds))
    training = np.flatnonzero(np.array(folds) == _TRAIN)
    if not len(training):
        return unknowns, Library.empty()
    return unknowns, open_library([path], config.data.infer_adduct_ppm, inputs.resources).only(training)


def _records_in_fold(path: Path, inputs: Inputs, folds: list[str]) -> Iterator[Record]:
    """Those of the tested fold. ``folds`` is filled with that of every record."""
    settings, given = inputs.config.benchmark, {}
    if settings.folds:
        columns = {"identifier": ("identifier", *MOLECULE_ID), "fold": ("fold", "split")}
        table = read_table(
            existing_file(settings.folds, "table of folds"), "table of folds", columns, list(columns)
        )
        given = dict(zip(table.identifier, table.fold, strict=True))
    wanted = str(settings.fold).lower()
    for record in records_of(path):
        fold = given.get(record.value("identifier"), "") if settings.folds else record.value("fold")
        folds.append(fold.lower())
        if folds[-1] == wanted:
            yield record
    if wanted not in folds or wanted == _TRAIN:
        held = ", ".join(sorted(set(folds) - {"", _TRAIN})) or "none"
        raise CasmiError(
            f"The fold {settings.fold} of {path} cannot be tested. Those that can: {held}. Set "
            "benchmark.fold, or give a table of identifier and fold as benchmark.folds."
        )


def _pool(inputs: Inputs, unknowns: Unknowns, catalogue: Catalogue | None) -> Pool:
    """By sorted id, so that its digest does not depend on the order of the test file."""
    settings, resources, seed = inputs.config.benchmark, inputs.resources, inputs.config.pool.seed
    by_plain_key, molecules = settings.identity == PLAIN, unknowns.molecules.sort_index()
    if settings.candidates or not catalogue:
        lists: dict[str, list[str]] = {name: [] for name in molecules.index}
        if settings.candidates:
            usable = molecules.written[molecules.problem == ""].to_dict()
            lists |= read_candidate_lists(existing_file(settings.candidates, "file of candidates"), usable)
        return given_pool(lists, by_plain_key, seed, resources)
    pool = gather(unknowns.masses.sort_index(), catalogue)
    if not by_plain_key:
        return pool
    # Each spelling with an InChIKey of its own is a candidate.
    spellings = pool.spellings.groupby("key").written.agg(list).to_dict()
    keys = pool.structures.key.to_numpy()
    lists = {
        name: [text for key in keys[rows] for text in spellings[key]] for name, rows in pool.members.items()
    }
    return given_pool(lists, by_plain_key, seed, resources, drawn_from=pool)
