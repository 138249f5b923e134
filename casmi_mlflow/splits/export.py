"""Each stratum, and on request each scenario, as a competition folder for methods that run elsewhere."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeInt

from casmi_mlflow.data.indexing import numbered_batches
from casmi_mlflow.data.readers.libraries import SCHEMA
from casmi_mlflow.data.spectra import Peaks, energy_values
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.data.writing import (
    Format,
    query_table,
    spectra_path,
    table_path,
    table_writer,
    write_tables,
)
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.files import read_json, remove, require_format, write_json
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits import scenarios
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.lists import ListRules, list_rules
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.split import Split, query_id
from casmi_mlflow.stats.protocol import FOLD_SIZE, KNOWN, NOVEL, UNLISTED

FORMAT = 1
MANIFEST = "export.json"
_LISTS = "lists"
_PLACEHOLDER = "CCO"


class ExportSettings(Settings):
    light: bool
    known: bool = False
    unlisted: bool = False
    lists: NonNegativeInt = 0
    format: Format = "parquet"


@dataclass(frozen=True)
class _Folder:
    """``training`` marks the library's spectra that it may hold. ``swaps`` is 0 where none are asked."""

    name: str
    molecule_ids: pd.Series
    pool: Pool
    training: np.ndarray
    swaps: int = 0


def write_export(split: Split, pool: Pool, settings: ExportSettings, out: Path, catalogue: Catalogue) -> None:
    manifest = {"format": FORMAT, "split": split.digest, "scope": split.purge_settings.scope}
    kind = settings.format
    _require_room(out, split, settings)
    folders = [
        _Folder(name, split.of(name).molecule_id, pool, split.reasons[name] == 0, split.swaps)
        for name in split.strata
    ]
    if settings.known:
        folders.append(_known_folder(split, pool))
    write_json(out / MANIFEST, manifest | {"complete": False})
    if settings.unlisted:
        unlisted = scenarios.unlisted_scenario(split, pool, catalogue.settings)
        folders.append(_unlisted_folder(split, unlisted))
        truths = split.molecules[split.molecules.molecule_id.isin(unlisted.hidden)]
        parents = filter(len, scenarios.withheld(truths, catalogue).values())
        hidden = pd.concat([truths[["key", "smiles", "mass"]], *parents])
        write_tables(table_path(out / UNLISTED, "database", kind), catalogue.without(hidden))
    for folder in folders:
        _write_questions(split, folder, out / folder.name, catalogue.resources, kind)
    for name in split.strata:
        remove(out / name / _LISTS)
        if settings.lists:
            rules = list_rules(split, catalogue)
            _write_lists(rules, split.training(name), settings.lists, out / name / _LISTS, kind)
    if not settings.light:
        _write_training(split.library, folders, out, kind)
    write_json(out / MANIFEST, manifest | {"pool": pool.digest, "complete": True})


def _known_folder(split: Split, pool: Pool) -> _Folder:
    known = scenarios.known_scenario(split)
    if known.molecules.empty:
        raise CasmiError("No held-out molecule has spectra from a second source. Leave export.known off.")
    training = np.zeros(len(split.library.spectra), bool)
    training[known.training] = True
    return _Folder(KNOWN, known.molecules.molecule_id, pool, training)


def _unlisted_folder(split: Split, unlisted: scenarios.Unlisted) -> _Folder:
    """One folder serves all its molecules, so it lacks all their truths, and is purged for all of them."""
    listed = ~unlisted.pool.structures.key.isin(unlisted.hidden.values()).to_numpy()
    members = {name: rows[listed[rows]] for name, rows in unlisted.pool.members.items()}
    training = np.all([split.reasons[name] == 0 for name in split.protocol.scenario_strata], axis=0)
    ids, pool = scenarios.scenario_molecules(split).molecule_id, replace(unlisted.pool, members=members)
    return _Folder(UNLISTED, ids, pool, training, split.swaps)


def _write_questions(split: Split, folder: _Folder, path: Path, resources: Resources, kind: Format) -> None:
    ids = folder.molecule_ids
    candidates = _candidates(folder.pool, ids, resources)
    for suffix, swaps in (("", range(1)), ("_swapped", range(1, folder.swaps + 1))):
        if swaps:
            tests = (_test(*split.spectra_of(ids, swap), swap) for swap in swaps)
            write_tables(spectra_path(path, f"test{suffix}", kind), tests)
            ids_by_swap = (candidates.molecule_id + query_id("", swap) for swap in swaps)
            lists = (candidates.assign(molecule_id=swapped_ids) for swapped_ids in ids_by_swap)
            write_tables(table_path(path, f"candidates{suffix}", kind), lists)
    write_tables(path / "sample_submission.csv", [pd.DataFrame({"molecule_id": ids, "smiles": _PLACEHOLDER})])
    _write_train_rows(split.library, np.flatnonzero(folder.training), path, kind)


def _write_lists(rules: ListRules, training: np.ndarray, folds: int, path: Path, kind: Format) -> None:
    for scenario in (NOVEL, KNOWN):
        for number, fold in enumerate(rules.draw(training, folds, scenario, FOLD_SIZE)):
            folder = path / f"{scenario}_{number}"
            candidates = _candidates(fold.pool, fold.molecules.index, rules.catalogue.resources)
            candidates["is_truth"] = candidates.key == candidates.molecule_id.map(fold.molecules.key)
            write_tables(table_path(folder, "candidates", kind), [candidates])
            write_tables(spectra_path(folder, "test", kind), [_test(fold.spectra, fold.peaks)])
            _write_train_rows(rules.catalogue.library, fold.training, folder, kind)


def _write_train_rows(library: Library, positions: np.ndarray, path: Path, kind: Format) -> None:
    kept = library.spectra.iloc[positions].sort_values("row")
    keys = library.structures.key.to_numpy()[kept.structure]
    write_tables(table_path(path, "train_rows", kind), [pa.table({"row": kept.row.to_numpy(), "key": keys})])


def _require_room(out: Path, split: Split, settings: ExportSettings) -> None:
    """Files of two splits in one folder would be a leak that nothing could see."""
    if (out / MANIFEST).is_file():
        earlier = read_json(out / MANIFEST)
        require_format(earlier["format"], FORMAT, f"The export in {out}")
        if earlier["split"] != split.digest:
            raise CasmiError(f"{out} holds the export of another split. Choose another folder, or delete it.")
    elif out.is_file() or any((out / stratum).exists() for stratum in (*split.strata, KNOWN, UNLISTED)):
        raise CasmiError(f"out={out} would overwrite files that are not an export. Choose another folder.")
    # An old folder's answers would be scored as this export's, and `known` would bring held-out spectra.
    for name, wanted in ((KNOWN, settings.known), (UNLISTED, settings.unlisted)):
        if not wanted and (out / name).is_dir():
            raise CasmiError(
                f"{out / name} is left from an earlier export. Add export.{name}=true, or delete that folder."
            )


def _test(spectra: pd.DataFrame, peaks: Peaks, swap: int = 0) -> pa.Table:
    ids = spectra.molecule_id.map(lambda name: query_id(name, swap))
    energies = pd.Series(map(energy_values, spectra.energies_ev.astype(str)), spectra.index, object)
    return query_table(ids, spectra.assign(positive=spectra.polarity > 0, energies_ev=energies), peaks)


def _candidates(pool: Pool, ids: pd.Series, resources: Resources) -> pd.DataFrame:
    members = [pool.members[name] for name in ids]
    rows = np.concatenate(members)
    shown = pool.structures[["smiles", "key", "formula", "mass"]].assign(**pool.priors)
    table = shown.iloc[rows].reset_index(drop=True)
    table.insert(0, "molecule_id", np.repeat(list(ids), list(map(len, members))))
    return table.assign(smiles=pool.official_smiles(rows, resources))


def _write_training(library: Library, folders: list[_Folder], out: Path, kind: Format) -> None:
    """Write the files' own rows in one pass, with what a text format left empty filled from the index."""
    position = np.full(library.rows, -1)
    position[library.spectra.row] = np.arange(len(library.spectra))
    structure, adduct = library.spectra.structure.to_numpy(), library.spectra.adduct.to_numpy()
    structures = library.readable_structures
    keys, formulas, smiles = (structures[name].to_numpy() for name in ("key", "formula", "smiles"))
    with ExitStack() as stack:
        writers = {
            folder.name: stack.enter_context(table_writer(spectra_path(out / folder.name, "train", kind)))
            for folder in folders
        }
        for write in writers.values():  # the purge may leave a folder nothing
            write(SCHEMA.empty_table())
        for first, batch in numbered_batches(library.paths, "Writing training sets"):
            rows = position[first : first + len(batch)]
            known = {"inchikey14": keys[structure[rows]], "molecular_formula": formulas[structure[rows]]}
            for name, values in (known | {"adduct": adduct[rows]}).items():
                filled = pc.coalesce(batch[name], pa.array(values, pa.string()))
                batch = batch.set_column(SCHEMA.get_field_index(name), name, filled)
            if (desalted := library.spectra.desalted.to_numpy()[rows]).any():
                for name, values in (known | {"normalized_smiles": smiles[structure[rows]]}).items():
                    parts = pc.if_else(desalted, pa.array(values, pa.string()), batch[name])
                    batch = batch.set_column(SCHEMA.get_field_index(name), name, parts)
            for folder in folders:
                if (keep := (rows >= 0) & folder.training[rows]).any():
                    writers[folder.name](pa.table(batch.select(SCHEMA.names).filter(keep)))
