"""`python -m benchmarks.large_pool`: a generated pool in PubChem's formats, indexed and asked.

Its structures are real molecules: the example's, joined by their first atoms to common substituents.
"""

import gzip
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pa_csv
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

from benchmarks.commands import measured, watched
from benchmarks.folders import built_once
from casmi_mlflow.chem.adducts import formula_mass
from casmi_mlflow.chem.keys import parse
from casmi_mlflow.data import example
from casmi_mlflow.runtime.files import remove

_INDEX = """
from pathlib import Path
from casmi_mlflow.data.database import open_database
from casmi_mlflow.runtime.cache import Resources
print(open_database("CID-SMILES.gz", Resources(Path("cache")), ["count"]).about["rows"])
"""
_PEER = """
import pyarrow.csv as csv
options = csv.ReadOptions(autogenerate_column_names=True), csv.ParseOptions(delimiter="\\t")
files = [csv.open_csv(f"CID-{name}.gz", *options) for name in ("SMILES", "Mass", "count")]
print(sum(len(batch) for file in files for batch in file))
"""
_ELEMENTS = ("C", "H", "Cl", "F", "N", "O", "S")
_STARTS = ("C", "O", "N", "F", "Cl", "CC(C)", "CC(=O)", "NS(=O)(=O)", "c9ccccc9", "C9CC9", "FC(F)(F)", "N#C")
_LINKS = ("C", "CC", "OC", "NC", "C(=O)", "C(C)", "C(O)", "SC", "c9ccc(cc9)", "C9CCN(CC9)", "C(F)", "C(=O)NC")


def write_pool(folder: Path, rows: int) -> None:
    cores = pd.read_parquet(example.KEYS).query("mass < 420").drop_duplicates("key")
    cores = cores[cores.smiles.str.match("C[Cc]") & ~cores.smiles.str.contains(r"[.\[9]")]
    cores = cores[cores.formula.str.fullmatch(rf"(?:(?:{'|'.join(_ELEMENTS)})\d*)+")]
    groups = ["".join(parts) for n in range(4) for parts in product(_STARTS, *[_LINKS] * n)]
    group_atoms = np.array([_atoms(CalcMolFormula(parse(f"{text}C"))) - _atoms("CH4") for text in groups])
    core_atoms = np.array(list(map(_atoms, cores.formula)))
    texts, random = (pa.array(groups), pa.array(cores.smiles)), np.random.default_rng(0)
    options = pa_csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(gzip.open(folder / f"CID-{name}.gz", "wb", 1))
            for name in ("SMILES", "Mass", "count")
        }
        for start in range(0, rows, 500_000):
            cids = np.arange(start, min(start + 500_000, rows)) + 1
            group, core = (random.integers(len(own), size=len(cids)) for own in texts)
            atoms = group_atoms[group] + core_atoms[core]
            _, first, which = np.unique(
                atoms @ 200 ** np.arange(len(_ELEMENTS)), return_index=True, return_inverse=True
            )
            formulas = [
                "".join(f"{e}{n}" for e, n in zip(_ELEMENTS, row, strict=True) if n)
                for row in atoms[first].tolist()
            ]
            masses = pa.array([f"{formula_mass(formula):.6f}" for formula in formulas]).take(which)
            cited = random.random(len(cids)) < 0.1
            columns = {
                "SMILES": [cids, pc.binary_join_element_wise(texts[0].take(group), texts[1].take(core), "")],
                "Mass": [cids, pa.array(formulas).take(which), masses, masses],
                "count": [cids[cited], random.zipf(2, cited.sum())],
            }
            for name, own in columns.items():
                pa_csv.write_csv(pa.table(own, list("abcd")[: len(own)]), files[name], options)


def _atoms(formula: str) -> np.ndarray:
    counts = dict(re.findall(r"([A-Z][a-z]?)(\d*)", formula))
    return np.array([int(counts.get(element, 0) or 1) * (element in counts) for element in _ELEMENTS])


def _killed_after_a_run(folder: Path) -> float:
    """The seconds that it ran."""
    start, process = time.perf_counter(), subprocess.Popen([sys.executable, "-c", _INDEX], cwd=folder)
    while process.poll() is None and not any(folder.glob("cache/databases/*/runs/2.parquet")):
        time.sleep(0.1)
    process.kill()
    return time.perf_counter() - start


@click.command()
@click.option("--rows", default=100_000_000, show_default=True)
@click.option("--unknowns", default=400, show_default=True, help="Molecules to answer from it.")
@click.option("--folder", default="runs/large_pool", show_default=True, type=click.Path(path_type=Path))
def main(rows: int, unknowns: int, folder: Path) -> None:
    """Print the figures of docs/evidence.md. The indexing is killed once, and both parts count."""
    folder = folder / str(rows)
    pool = built_once(folder / "pool", partial(write_pool, rows=rows))
    remove(pool / "cache")
    killed, index, peer = (
        _killed_after_a_run(pool),
        watched(pool, ["-c", _INDEX]),
        watched(pool, ["-c", _PEER]),
    )
    seconds = killed + index["seconds"]
    print(
        f"Indexed {index['result']:,} rows in {seconds:.0f} s and {index['gigabytes']:.1f} GB: "
        f"{seconds / peer['seconds']:.1f} times as long as pyarrow takes to read them.",
        flush=True,
    )
    if unknowns:
        spectra = pd.read_parquet(example.SPECTRA).query("adduct == '[M+H]+' and 250 < precursor_mz < 700")
        spectra = spectra.drop_duplicates("normalized_smiles").sample(unknowns, random_state=0)
        spectra.assign(molecule_id=range(unknowns)).to_parquet(pool / "test.parquet")
        settings = (
            "data=example scorer=analog pool.path=CID-SMILES.gz pool.priors=[count] pool.shortlist.by=count"
        )
        answered = measured(
            pool, ["predict", *settings.split(), "test=test.parquet", "out=out.csv", "cache_dir=cache"]
        )
        print(
            f"Answered {unknowns} unknowns in {answered['seconds']:.0f} s and {answered['gigabytes']:.1f} GB."
        )


if __name__ == "__main__":
    main()
