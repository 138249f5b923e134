"""Each stratum as a competition folder, for methods that run outside this package."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from casmi_mlflow.chem.descriptors import PRIORS
from casmi_mlflow.data.indexing import numbered_batches
from casmi_mlflow.data.readers.libraries import SCHEMA
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import read_json, replacing, require_format, write_json
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.split import Split, query_id

FORMAT = 1
MANIFEST = "export.json"
_PLACEHOLDER = "CCO"


class ExportSettings(Settings):
    light: bool


def write_export(split: Split, pool: Pool, settings: ExportSettings, out: Path) -> None:
    manifest = {"format": FORMAT, "split": split.digest, "scope": split.info["settings"]["purge"]["scope"]}
    _require_room(out, split)
    write_json(out / MANIFEST, manifest | {"complete": False})
    for stratum in split.strata:
        folder, ids = out / stratum, split.of(stratum).molecule_id
        for suffix, swaps in (("", [0]), ("_swapped", range(1, split.swaps + 1))):
            _write(
                pa.concat_tables(_test(split, stratum, swap) for swap in swaps),
                folder / f"test{suffix}.parquet",
            )
            candidates = pa.concat_tables(_candidates(pool, ids, swap) for swap in swaps)
            _write(candidates, folder / f"candidates{suffix}.parquet")
        with replacing(folder / "sample_submission.csv") as scratch:
            pd.DataFrame({"molecule_id": ids, "smiles": _PLACEHOLDER}).to_csv(scratch, index=False)
        kept = split.library.spectra.iloc[split.training(stratum)].sort_values("row")
        keys = split.library.structures.key.to_numpy()[kept.structure]
        _write(pa.table({"row": kept.row.to_numpy(), "key": keys}), folder / "train_rows.parquet")
    if not settings.light:
        _write_training(split, out)
    write_json(out / MANIFEST, manifest | {"pool": pool.digest, "complete": True})


def _require_room(out: Path, split: Split) -> None:
    """Files of two splits in one folder would be a leak that nothing could see."""
    if (out / MANIFEST).is_file():
        earlier = read_json(out / MANIFEST)
        require_format(earlier["format"], FORMAT, f"The export in {out}")
        if earlier["split"] != split.digest:
            raise CasmiError(f"{out} holds the export of another split. Choose another folder, or delete it.")
    elif out.is_file() or any((out / stratum).exists() for stratum in split.strata):
        raise CasmiError(f"out={out} would overwrite files that are not an export. Choose another folder.")


def _write(table: pa.Table, path: Path) -> None:
    with replacing(path) as scratch:
        pq.write_table(table, scratch)


def _test(split: Split, stratum: str, swap: int) -> pa.Table:
    spectra, peaks = split.query_spectra(stratum, swap)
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


def _candidates(pool: Pool, ids: pd.Series, swap: int) -> pa.Table:
    members = [pool.members[name] for name in ids]
    table = pool.structures.iloc[np.concatenate(members)][["smiles", "key", "formula", "mass", *PRIORS]]
    table.insert(0, "molecule_id", np.repeat([query_id(name, swap) for name in ids], list(map(len, members))))
    return pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()


def _write_training(split: Split, out: Path) -> None:
    """The files' own rows in one pass, with what a text format left empty filled from the index."""
    library = split.library
    position = np.full(library.rows, -1)
    position[library.spectra.row] = np.arange(len(library.spectra))
    structure, adduct = library.spectra.structure.to_numpy(), library.spectra.adduct.to_numpy()
    keys, formulas = library.structures.key.to_numpy(), library.structures.formula.to_numpy()
    with ExitStack() as stack:
        writers = {}
        for stratum in split.strata:
            scratch = stack.enter_context(replacing(out / stratum / "train.parquet"))
            writers[stratum] = stack.enter_context(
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
            for stratum, writer in writers.items():
                if (keep := (rows >= 0) & (split.reasons[stratum][rows] == 0)).any():
                    writer.write_batch(batch.select(SCHEMA.names).filter(keep))
