"""Opening what is asked outside the strata: a benchmark's test set, and the sealed set of `confirm`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from casmi_mlflow.comparison.verdict import FILE
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.data.queries import Unknowns, query_path, read_unknowns, records_of
from casmi_mlflow.data.readers import MOLECULE_ID
from casmi_mlflow.data.readers.massspecgym import read_candidate_lists
from casmi_mlflow.data.readers.records import Record
from casmi_mlflow.data.readers.tables import read_table
from casmi_mlflow.data.repeats import peak_hashes
from casmi_mlflow.data.spectral_library import Library, open_library
from casmi_mlflow.evaluation.given import TEST, questions_about, truth_table
from casmi_mlflow.evaluation.validation.benchmark import PLAIN, GivenTest, cell_shares, leaks, purged_of
from casmi_mlflow.evaluation.validation.prepared import QuestionSets
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.framework.answering import Answerer
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.pool import Pool, gather, given_pool
from casmi_mlflow.splits.sealed import draw_sealed, families, sealed_split
from casmi_mlflow.stats.protocol import Protocol, Stratum
from casmi_mlflow.stats.ranks import SLOTS

_TRAIN = "train"
_FEWEST_FAMILIES = 10
_PROTOCOL = Protocol(deciding=TEST, strata=(Stratum(name=TEST, holds="the given test set"),))


def is_self_contained(inputs: Inputs) -> bool:
    """Say whether the benchmark leaves out the default data, as it has its own candidates or answers."""
    config, request = inputs.config, inputs.request
    chose_data = any(key.partition(".")[0] == "data" for key in request.typed_keys) or config.from_run
    brings_its_own = config.benchmark.candidates or config.benchmark.fold or config.pool.path
    return not chose_data and bool(brings_its_own or not inputs.method().make().needs_pool)


def open_test(inputs: Inputs) -> GivenTest:
    config, resources, settings = inputs.config, inputs.resources, inputs.config.benchmark
    if not config.test:
        raise CasmiError("Name the test set: casmi benchmark test=FILE.")
    unknowns, library = _questions_and_library(inputs, query_path(config.test))
    unknowns = unknowns.with_polarity(config.predict.polarity)
    options = unknowns.adducts_to_try(config.predict.adducts)
    assumed = {name: adducts[0] for name, adducts in options.items() if adducts}
    first_reading = unknowns.assuming(assumed)
    catalogue = Catalogue(inputs.pool_settings, library, resources)
    database = catalogue.reference if inputs.pool_settings.path else None
    truths = truth_table(first_reading, settings.identity == PLAIN, database, resources)
    # Without spectra there is no mass to look a pool up by, but the truth's.
    by_mass = database is not None and len(first_reading.spectra) > 0 and not settings.candidates
    _require_enough(inputs.method().make(), truths, by_mass or bool(settings.candidates))
    permitted = np.arange(len(library.spectra))
    if settings.purge:
        permitted = purged_of(library, truths, first_reading.peaks, config.purge, resources)
    if len(permitted):
        trained = library.structures.iloc[library.spectra.structure.iloc[permitted].unique()]
        truths["leak"] = leaks(truths, trained, config.purge, resources)
    questions = questions_about(
        TEST,
        unknowns,
        inputs.training_set(catalogue, permitted, database.class_shares() if database else {}),
        catalogue,
        config.predict.adducts,
        partial(_drawn_pool, inputs, catalogue) if by_mass else lambda _: _listed_pool(inputs, unknowns),
        truths,
        config.split,
        slots=SLOTS if by_mass else 0,
    )
    facts = {
        # Of the ids and their truths alone, so that a truth table and its spectra are the same test set.
        "split": digest(sorted(zip(truths.molecule_id, truths.key, strict=True))),
        "shortfalls": config.purge.shortfalls() if len(permitted) else [],
        "purge": {},
        "filters": {},
        "protocol": _PROTOCOL,
        "given_test": True,
    }
    distances = [1] if settings.name == "massspecgym" else []
    sets = QuestionSets([questions], cell_shares(first_reading), config.purge, facts, distances=distances)
    return GivenTest(sets, len(options), unknowns.records_under(assumed), unknowns.notes)


def _require_enough(method: Answerer, truths: pd.DataFrame, has_candidates: bool) -> None:
    if method.needs_pool and not method.proposes and not has_candidates:
        raise CasmiError("This scorer ranks candidates. Add pool.path=FILE or benchmark.candidates=FILE.")
    if method.computes and not truths.spectra.any():
        raise CasmiError(
            "The test file has no usable spectra, so it serves only scorer=table and scorer=submission."
        )


def _questions_and_library(inputs: Inputs, path: Path) -> tuple[Unknowns, Library]:
    config, settings = inputs.config, inputs.config.benchmark
    each_spectrum = settings.unit == "spectrum"
    if not settings.fold:
        unknowns = read_unknowns(path, each_spectrum, labelled=True)
        return unknowns, inputs.library if inputs.has_data else Library.empty()
    if inputs.has_data and list(inputs.library_files) != [path]:
        raise CasmiError(
            f"With benchmark.fold, training is the {_TRAIN} fold of the test file alone. Leave data out."
        )
    folds: list[str] = []
    unknowns = read_unknowns(path, each_spectrum, _records_in_part(path, inputs, folds), labelled=True)
    training = np.flatnonzero(np.array(folds) == _TRAIN)
    if not len(training):
        return unknowns, Library.empty()
    return unknowns, open_library([path], config.data.infer_adduct_ppm, inputs.resources).only(training)


def _records_in_part(path: Path, inputs: Inputs, folds: list[str]) -> Iterator[Record]:
    """Yield the records of the tested fold, and fill ``folds`` with every record's fold."""
    settings, given = inputs.config.benchmark, {}
    if settings.folds:
        columns = {"identifier": ("identifier", *MOLECULE_ID), "fold": ("fold", "split")}
        what = "table of folds"
        table = read_table(existing_file(settings.folds, what), what, columns, list(columns))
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


def _listed_pool(inputs: Inputs, unknowns: Unknowns) -> Pool:
    """Pool the given candidates by sorted id, so that the digest does not depend on the test file's order."""
    settings, molecules = inputs.config.benchmark, unknowns.molecules.sort_index()
    lists: dict[str, list[str]] = {name: [] for name in molecules.index}
    if settings.candidates:
        usable = molecules.written[molecules.problem == ""].to_dict()
        lists |= read_candidate_lists(existing_file(settings.candidates, "file of candidates"), usable)
    pool = given_pool(lists, settings.identity == PLAIN, inputs.config.pool.seed, inputs.resources)
    return pool if settings.candidates else replace(pool, digest="")


def _drawn_pool(inputs: Inputs, catalogue: Catalogue, masses: pd.Series) -> Pool:
    pool = gather(masses.sort_index(), catalogue)
    if inputs.config.benchmark.identity != PLAIN:
        return pool
    # Each spelling with an InChIKey of its own is a candidate.
    spellings = pool.spellings.groupby("key").written.agg(list).to_dict()
    keys = pool.structures.key.to_numpy()
    lists = {name: [one for key in keys[own] for one in spellings[key]] for name, own in pool.members.items()}
    return given_pool(lists, True, inputs.config.pool.seed, inputs.resources, drawn_from=pool)


def sealed_questions(inputs: Inputs) -> QuestionSets:
    """`casmi confirm` asks about the user's test file if there is one, or else the split's sealed set."""
    config = inputs.config
    if config.test:
        return open_test(inputs).sets
    sealed = sealed_split(inputs.split, inputs.reference_database(), config.split_settings)
    sets = inputs.prepared(sealed).question_sets()
    return sets if config.rule.rule.by_mixture else replace(sets, known=None, unlisted={})


@dataclass(frozen=True)
class SealedSet:
    """``truths`` has a short digest of each structure, and ``file`` the name of the user's file, if any."""

    drawn_like: str
    truths: list[str]
    file: str | None

    @classmethod
    def of(cls, inputs: Inputs) -> "SealedSet":
        """Find the set without fitting anything, and refuse one that could not confirm."""
        if file := inputs.config.test:
            drawn_like, molecules = FILE, _molecules_of_file(inputs, file)
        else:
            database, settings = inputs.reference_database(), inputs.config.split_settings
            drawn_like, funnel = draw_sealed(inputs.split, database, settings)
            molecules = inputs.library.structures.iloc[funnel.spectra.structure.unique()]
        if (count := len(set(families(molecules)))) < _FEWEST_FAMILIES:
            raise CasmiError(
                f"{file or 'The sealed set'} has {count} families of similar structures, and a standard "
                f"error needs at least {_FEWEST_FAMILIES}. Nothing was used up. Give spectra of more varied "
                "molecules, each with its SMILES, as test=FILE."
            )
        truths = sorted({digest(key)[:10] for key in molecules.get("metric_key", molecules.key)})
        return cls(drawn_like, truths, Path(file).name if file else None)


def _molecules_of_file(inputs: Inputs, file: str) -> pd.DataFrame:
    asked = inputs.library.spectra.cut_hash.to_numpy()[inputs.split.queries.spectrum]
    if count := np.isin(peak_hashes(read_unknowns(query_path(file)).peaks), asked).sum():
        raise CasmiError(
            f"{file} holds {count:,} of the spectra that the methods were selected on, so it cannot confirm "
            "them. Take those out."
        )
    return sealed_questions(inputs).strata[0].answer_key
