"""Each stratum, and on request each scenario, as a competition folder for methods that run elsewhere."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import NonNegativeInt

from casmi_mlflow.chem.descriptors import PRIORS
from casmi_mlflow.data.database import open_database
from casmi_mlflow.data.indexing import numbered_batches
from casmi_mlflow.data.readers.libraries import SCHEMA
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import read_json, remove, replacing, require_format, write_json
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits.catalogue import LIBRARY, Catalogue, PoolSettings
from casmi_mlflow.splits.lists import ListRules, list_rules
from casmi_mlflow.splits.parents import withheld
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.scenarios import Unlisted, known_scenario, scenario_molecules, unlisted_scenario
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


@dataclass(frozen=True)
class _Folder:
    """``training`` marks the library's spectra that it may hold. ``swaps`` is 0 where none are asked."""

    name: str
    molecule_ids: pd.Series
    pool: Pool
    training: np.ndarray
    swaps: int = 0


def write_export(
    split: Split,
    pool: Pool,
    settings: ExportSettings,
    out: Path,
    pool_settings: PoolSettings | None = None,
    resources: Resources | None = None,
) -> None:
    """The last two are needed for the unlisted folder and for lists."""
    resources = resources or Resources(split.library.folder.parents[1])
    manifest = {"format": FORMAT, "split": split.digest, "scope": split.purge_settings.scope}
    _require_room(out, split)
    _refuse_left_over(out, settings)
    folders = [
        _Folder(name, split.of(name).molecule_id, pool, split.reasons[name] == 0, split.swaps)
        for name in split.strata
    ]
    if settings.known:
        folders.append(_known_folder(split, pool))
    write_json(out / MANIFEST, manifest | {"complete": False})
    if settings.unlisted:
        assert pool_settings
        unlisted = unlisted_scenario(split, pool, pool_settings)
        folders.append(_unlisted_folder(split, unlisted))
        truths = split.molecules[split.molecules.molecule_id.isin(unlisted.hidden)]
        catalogue = Catalogue(pool_settings, split.library, resources)
        database = database_without(truths, withheld(truths, catalogue).values(), catalogue)
        _write(pa.Table.from_pandas(database).replace_schema_metadata(), out / UNLISTED / "database.parquet")
    for folder in folders:
        _write_questions(split, folder, out / folder.name, resources)
    for name in split.strata:
        remove(out / name / _LISTS)
        if settings.lists and pool_settings:
            rules = list_rules(split, Catalogue(pool_settings, split.library, resources))
            _write_lists(rules, split.training(name), settings.lists, out / name / _LISTS)
    if not settings.light:
        _write_training(split.library, folders, out)
    write_json(out / MANIFEST, manifest | {"pool": pool.digest, "complete": True})


def _known_folder(split: Split, pool: Pool) -> _Folder:
    known = known_scenario(split)
    if known.molecules.empty:
        raise CasmiError("No held-out molecule has spectra from a second source. Leave export.known off.")
    training = np.zeros(len(split.library.spectra), bool)
    training[known.training] = True
    return _Folder(KNOWN, known.molecules.molecule_id, pool, training)


def _unlisted_folder(split: Split, unlisted: Unlisted) -> _Folder:
    """One folder serves all its molecules, so it lacks all their truths, and is purged for all of them."""
    listed = ~unlisted.pool.structures.key.isin(unlisted.hidden.values()).to_numpy()
    members = {name: rows[listed[rows]] for name, rows in unlisted.pool.members.items()}
    training = np.all([split.reasons[name] == 0 for name in split.protocol.scenario_strata], axis=0)
    return _Folder(
        UNLISTED,
        scenario_molecules(split).molecule_id,
        replace(unlisted.pool, members=members),
        training,
        split.swaps,
    )


def database_without(
    truths: pd.DataFrame, parents: Iterable[pd.DataFrame], catalogue: Catalogue
) -> pd.DataFrame:
    """``smiles`` and ``mass`` of all that the pool's tiers hold, less every spelling of these structures."""
    hidden = pd.concat([truths[["key", "smiles", "mass"]], *filter(len, parents)])
    structures, settings, tables = catalogue.library.structures, catalogue.settings, []
    for tier in settings.all_tiers:
        if tier == LIBRARY:
            tables.append(structures[~structures.key.isin(hidden.key)])
        else:
            database = open_database(settings.file_of(tier), catalogue.resources)
            tables.append(database.table.drop(database.rows_of(hidden).index))
    rows = pd.concat([table[["smiles", "mass"]] for table in tables]).drop_duplicates("smiles")
    return rows.sort_values(["mass", "smiles"], ignore_index=True)


def _write_questions(split: Split, folder: _Folder, path: Path, resources: Resources) -> None:
    ids = folder.molecule_ids
    candidates = _candidates(folder.pool, ids, resources)
    for suffix, swaps in (("", range(1)), ("_swapped", range(1, folder.swaps + 1))):
        if swaps:
            tests = (_test(*split.spectra_of(ids, swap), swap) for swap in swaps)
            _write(pa.concat_tables(tests), path / f"test{suffix}.parquet")
            lists = (
                candidates.assign(molecule_id=candidates.molecule_id + query_id("", swap)) for swap in swaps
            )
            _write(pa.concat_tables(map(_table, lists)), path / f"candidates{suffix}.parquet")
    with replacing(path / "sample_submission.csv") as scratch:
        pd.DataFrame({"molecule_id": ids, "smiles": _PLACEHOLDER}).to_csv(scratch, index=False)
    _write_train_rows(split.library, np.flatnonzero(folder.training), path)


def _write_lists(rules: ListRules, training: np.ndarray, folds: int, path: Path) -> None:
    for kind in (NOVEL, KNOWN):
        for number, fold in enumerate(rules.draw(training, folds, kind, FOLD_SIZE)):
            folder = path / f"{kind}_{number}"
            candidates = _candidates(fold.pool, fold.molecules.index, rules.catalogue.resources)
            candidates["is_truth"] = candidates.key == candidates.molecule_id.map(fold.molecules.key)
            _write(_table(candidates), folder / "candidates.parquet")
            _write(_test(fold.spectra, fold.peaks), folder / "test.parquet")
            _write_train_rows(rules.catalogue.library, fold.training, folder)


def _write_train_rows(library: Library, positions: np.ndarray, path: Path) -> None:
    kept = library.spectra.iloc[positions].sort_values("row")
    keys = library.structures.key.to_numpy()[kept.structure]
    _write(pa.table({"row": kept.row.to_numpy(), "key": keys}), path / "train_rows.parquet")


def _require_room(out: Path, split: Split) -> None:
    """Files of two splits in one folder would be a leak that nothing could see."""
    if (out / MANIFEST).is_file():
        earlier = read_json(out / MANIFEST)
        require_format(earlier["format"], FORMAT, f"The export in {out}")
        if earlier["split"] != split.digest:
            raise CasmiError(f"{out} holds the export of another split. Choose another folder, or delete it.")
    elif out.is_file() or any((out / stratum).exists() for stratum in (*split.strata, KNOWN, UNLISTED)):
        raise CasmiError(f"out={out} would overwrite files that are not an export. Choose another folder.")


def _refuse_left_over(out: Path, settings: ExportSettings) -> None:
    """Its answers would be scored as this export's, and `known` would bring held-out spectra with it."""
    for name, wanted in ((KNOWN, settings.known), (UNLISTED, settings.unlisted)):
        if not wanted and (out / name).is_dir():
            raise CasmiError(
                f"{out / name} is left from an earlier export. Add export.{name}=true, or delete that folder."
            )


def _write(table: pa.Table, path: Path) -> None:
    with replacing(path) as scratch:
        pq.write_table(table, scratch)


def _table(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()


def _test(spectra: pd.DataFrame, peaks: Peaks, swap: int = 0) -> pa.Table:
    ids = spectra.molecule_id.map(lambda name: query_id(name, swap))
    written = spectra.energies_ev.astype(str)
    energies = [[float(value) for value in text.split(",") if value] for text in written]
    columns = {
        "molecule_id": ids.tolist(),
        "spectrum_id": ("s" + ids.str[1:] + "_" + ids.groupby(ids).cumcount().astype(str)).tolist(),
        **peaks.columns(),
        "base_peak_intensity": pa.nulls(len(spectra), pa.float64()),
        "adduct": spectra.adduct.tolist(),
        "ionization_mode": np.where(spectra.polarity > 0, "positive", "negative"),
        "instrument_type": spectra.instrument.tolist(),
        "precursor_mz": spectra.precursor_mz.to_numpy(),
        "collision_energy_orig": written.tolist(),
        "collision_energy_ev": pa.array(energies, pa.list_(pa.float64())),
        "collision_energy_orig_units": np.where(written == "", "unknown", "eV"),
    }
    return pa.table(columns)


def _candidates(pool: Pool, ids: pd.Series, resources: Resources) -> pd.DataFrame:
    members = [pool.members[name] for name in ids]
    rows = np.concatenate(members)
    table = pool.structures.iloc[rows][["smiles", "key", "formula", "mass", *PRIORS]].reset_index(drop=True)
    table.insert(0, "molecule_id", np.repeat(list(ids), list(map(len, members))))
    return table.assign(smiles=pool.official_smiles(rows, resources))


def _write_training(library: Library, folders: list[_Folder], out: Path) -> None:
    """The files' own rows in one pass, with what a text format left empty filled from the index."""
    position = np.full(library.rows, -1)
    position[library.spectra.row] = np.arange(len(library.spectra))
    structure, adduct = library.spectra.structure.to_numpy(), library.spectra.adduct.to_numpy()
    keys, formulas = library.structures.key.to_numpy(), library.structures.formula.to_numpy()
    with ExitStack() as stack:
        writers = {}
        for folder in folders:
            scratch = stack.enter_context(replacing(out / folder.name / "train.parquet"))
            writers[folder.name] = stack.enter_context(
                pq.ParquetWriter(
                    scratch, SCHEMA, use_dictionary=[f.name for f in SCHEMA if pa.types.is_string(f.type)]
                )
            )
        for first, batch in numbered_batches(library.paths, "Writing training sets"):
            rows = position[first : first + len(batch)]
            known = {
                "inchikey14": keys[structure[rows]],
                "molecular_formula": formulas[structure[rows]],
                "adduct": adduct[rows],
            }
            for name, values in known.items():
                filled = pc.coalesce(batch[name], pa.array(values, pa.string()))
                batch = batch.set_column(SCHEMA.get_field_index(name), name, filled)
            for folder in folders:
                if (keep := (rows >= 0) & folder.training[rows]).any():
                    writers[folder.name].write_batch(batch.select(SCHEMA.names).filter(keep))
