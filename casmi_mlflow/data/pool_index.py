"""Sorting a large file of structures by mass, in little memory, so that a kill loses one run at most."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from casmi_mlflow.chem.adducts import formula_mass
from casmi_mlflow.chem.keys import working_mass
from casmi_mlflow.data.readers.structures import pool_chunks
from casmi_mlflow.data.readers.tables import SortedStream
from casmi_mlflow.data.readers.values import is_missing, prior_column, shown, smiles_or_inchi
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.files import remove, replacing, write_json
from casmi_mlflow.runtime.messages import CasmiError, progress, say

STORE, ABOUT = "structures.parquet", "about.json"
#: Rows that are sorted in memory at a time, and rows that are read from the store at a time.
RUN_ROWS, GROUP_ROWS = 1_000_000, 8192
TEXTS = ("smiles", "pathway", "superclass", "name", "id")
#: Da, by which a stated mass may be off.
STATED_WITHIN = 0.001
_CHECKED = 200  # stated masses in each run
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def build_store(path: Path, priors: Sequence[str], folder: Path, compute: Compute) -> None:
    runs, rows = [], 0
    if done := len(list(folder.glob("runs/*[0-9].parquet"))):
        say(f"Resuming after about {done * RUN_ROWS:,} rows that an earlier command sorted")
    with progress(f"Weighing and sorting {path.name}", 0) as advance:
        for number, table in enumerate(_in_runs(pool_chunks(path, priors))):
            runs.append(folder / "runs" / f"{number}.parquet")
            if not runs[-1].exists():
                with replacing(runs[-1]) as scratch:
                    weighed = _weighed(table, priors, path, compute).sort_by("mass")
                    pq.write_table(weighed, scratch, row_group_size=2 * GROUP_ROWS, use_dictionary=False)
            rows += len(table)
            advance(len(table))
    about = _merge(runs, priors, folder / STORE)
    if not about["rows"]:
        raise CasmiError(f"No structure in {path} can be read as SMILES.")
    write_json(folder / ABOUT, about | {"unreadable": rows - about["rows"]})
    remove(folder / "runs")


def _in_runs(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for chunk in chunks:
        held.append(chunk)
        if sum(map(len, held)) >= RUN_ROWS:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)


def _weighed(table: pa.Table, priors: Sequence[str], path: Path, compute: Compute) -> pa.Table:
    """Return the table in the store's columns, less the rows that cannot be weighed."""
    columns = {name: _text(table, name) for name in TEXTS}
    columns["pathway"] = pc.replace_substring(columns["pathway"], "/", "-")
    smiles = columns["smiles"] = _structures(columns["smiles"], table)
    mass = _stated_masses(table)
    mass[_is_not_as_stated(smiles)] = np.nan
    _check_a_sample(smiles, mass, path)
    rest = np.flatnonzero(np.isnan(mass))
    texts = smiles.take(rest).to_pylist()
    mass[rest] = compute.each(working_mass, texts, "Weighing structures", chunk=5000, min_chunks=4)
    values = {name: _numbers(table, name, path) for name in map(prior_column, priors)}
    return pa.table({**columns, "mass": mass, **values}).filter(~np.isnan(mass))


def _text(table: pa.Table, name: str) -> pa.Array:
    if name not in table.column_names:
        return pa.repeat("", len(table))
    return pc.utf8_trim_whitespace(table[name].cast(pa.string()).fill_null("")).combine_chunks()


def _structures(smiles: pa.Array, table: pa.Table) -> pa.Array:
    unusual = pc.or_(pc.equal(smiles, ""), pc.starts_with(smiles, "InChI="))
    pairs = (column.filter(unusual).to_pylist() for column in (smiles, _text(table, "inchi")))
    return pc.replace_with_mask(smiles, unusual, pa.array(map(smiles_or_inchi, *pairs), pa.string()))


def _numbers(table: pa.Table, name: str, path: Path | None = None) -> np.ndarray:
    """NaN where there is none. With a ``path``, other text is an error."""
    texts = _text(table, name)
    is_number = pc.match_substring_regex(texts, _NUMBER)
    others = pc.unique(texts.filter(pc.invert(is_number))).to_pylist() if path else []
    if others := [text for text in others if not is_missing(text)]:
        raise CasmiError(
            f"The pool {path} has {shown(others[0])} in {name}. In a large file, write plain numbers with "
            "decimal points."
        )
    return np.array(pc.if_else(is_number, texts, "nan").cast(pa.float64()))


def _stated_masses(table: pa.Table) -> np.ndarray:
    if "formula" not in table.column_names:
        return _numbers(table, "stated_mass")
    formulas = _text(table, "formula").dictionary_encode()
    return np.array(list(map(formula_mass, formulas.dictionary.to_pylist())))[formulas.indices.to_numpy()]


def _is_not_as_stated(smiles: pa.Array) -> np.ndarray:
    """The working form is unlabelled, and neutral where it can be, so such a row weighs otherwise."""
    has_brackets = np.array(pc.match_substring(smiles, "["))
    texts = smiles.filter(has_brackets)
    is_charged = pc.not_equal(pc.count_substring(texts, "+]"), pc.count_substring(texts, "-]"))
    is_labelled_or_multiply_charged = pc.match_substring_regex(texts, r"\[\d|[+-][+\d-]\]")
    has_brackets[has_brackets] = np.array(pc.or_(is_charged, is_labelled_or_multiply_charged))
    return has_brackets


def _check_a_sample(smiles: pa.Array, mass: np.ndarray, path: Path) -> None:
    stated = np.flatnonzero(~np.isnan(mass))
    sample = stated[:: max(len(stated) // _CHECKED, 1)]
    texts = smiles.take(sample).to_pylist()
    wrong = np.flatnonzero(np.abs(np.array(list(map(working_mass, texts))) - mass[sample]) > STATED_WITHIN)
    if len(wrong) > 0.02 * len(sample):
        text = texts[wrong[0]]
        raise CasmiError(
            f"The formula or mass in {path} does not fit {len(wrong)} of {len(sample)} sampled structures. "
            f"{shown(text)} weighs {working_mass(text):.4f}, not {mass[sample[wrong[0]]]:.4f}. Give "
            "monoisotopic masses, or remove that column to have each structure weighed."
        )


def _merge(runs: list[Path], priors: Sequence[str], store: Path) -> dict[str, Any]:
    """Return what is known of the store without reading it. ``bounds`` has each row group's masses."""
    masses = (pq.read_table(run, columns=["mass"])["mass"].to_numpy() for run in runs)
    sampled = np.sort(np.concatenate([own[::100].copy() for own in masses]))
    limits = [*sampled[RUN_ROWS // 100 :: max(RUN_ROWS // 100, 1)], math.inf]
    bounds: list[list[float]] = []
    rows, classes, lowest = 0, Counter[str](), dict.fromkeys(priors, math.inf)
    with ExitStack() as stack, progress("Merging by mass", len(limits)) as advance:
        files = [stack.enter_context(pq.ParquetFile(run, pre_buffer=False)) for run in runs]
        groups = (map(file.read_row_group, range(file.num_row_groups)) for file in files)
        streams, schema = [SortedStream(own, "mass", "A run") for own in groups], files[0].schema_arrow
        options = {"compression": "zstd", "use_dictionary": False, "write_statistics": ["mass"]}
        writer = stack.enter_context(pq.ParquetWriter(store, schema, **options))
        for limit in limits:
            parts = (part for stream in streams for part in stream.up_to(limit))
            if len(table := pa.concat_tables([schema.empty_table(), *parts]).sort_by("mass")):
                writer.write_table(table, GROUP_ROWS)
                mass = table["mass"].to_numpy()
                written = np.split(mass, range(GROUP_ROWS, len(mass), GROUP_ROWS))
                bounds += [[group[0], group[-1]] for group in written]
                labelled = table.filter(pc.not_equal(table["superclass"], ""))
                names = pc.binary_join_element_wise(labelled["pathway"], labelled["superclass"], "/")
                classes.update(names.to_pylist())
                for name in priors:
                    lowest[name] = np.fmin.reduce(table[prior_column(name)].to_numpy(), initial=lowest[name])
                rows += len(table)
            advance(1)
    lowest = {name: value for name, value in lowest.items() if math.isfinite(value)}
    return {"rows": rows, "bounds": bounds, "classes": classes, "lowest": lowest}
