"""A competition-sized library: real structures and simulated spectra, with the published counts."""

import zipfile
from collections.abc import Collection
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.chem.keys import working_mass
from casmi_mlflow.data.readers.libraries import SCHEMA
from casmi_mlflow.data.simulation import ions
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.runtime.files import replacing
from casmi_mlflow.runtime.messages import progress

DRUG_LIKE, NATURAL = 230_000, 45_000
ROW_GROUP = 121_000
# Spectra, structures, median peaks, the share of structures that are natural products, and the instrument.
LIBRARIES = {
    "enveda-180": (1_153_785, 182_941, 138, 0.0, "timsTOF"),
    "pluskal_ms2": (527_581, 46_821, 21, 0.0, "Orbitrap"),
    "riken": (347_171, 15_892, 9, 0.7, "LC-ESI-QTOF"),
    "gnps": (220_849, 45_750, 46, 0.7, "qTof"),
    "massbank": (101_727, 9_180, 11, 0.7, "LC-ESI-QFT"),
    "mona": (92_416, 11_681, 57, 0.7, "LC-ESI-QTOF"),
    "spectraverse": (50_933, 9_631, 47, 0.7, "orbitrap"),
    "msdial": (40_765, 9_127, 11, 0.7, "N/A"),
    "drug_plus": (2_545, 2_539, 108, 0.0, "Orbitrap"),
    "enveda-np-examples": (1_184, 250, 142, 1.0, "timsTOF"),
    "masaryk": (652, 416, 9, 0.0, "Orbitrap"),
}
_ADDUCTS = {"[M+H]+": 0.79, "[M-H]-": 0.16, "[M+CH2O2-H]-": 0.03, "[M+Na]+": 0.02}
_DIMERS = 0.29
_SPREAD = 1.19  # of the logarithm of the peak count; it gives the real file's 390 million peaks
_CHUNK = 1000  # structures


def drug_like(molsets_wheel: Path) -> pd.Series:
    with zipfile.ZipFile(molsets_wheel) as wheel, wheel.open("moses/dataset/data/train.csv.gz") as file:
        return pd.read_csv(file, compression="gzip").SMILES


def write_workload(folder: Path, molsets_wheel: Path, pool: Path, scale: float) -> None:
    """train.parquet, and pool.csv with the library's natural products."""
    drugs = drug_like(molsets_wheel).sample(DRUG_LIKE, random_state=0)
    natural = pd.read_csv(pool)
    natural = natural[natural.exact_molecular_weight.between(157, 700) & (natural.formal_charge == 0)]
    natural = natural.sample(NATURAL, random_state=0).head(round(NATURAL * scale))
    natural.to_csv(folder / "pool.csv", index=False)
    sources = (natural.canonical_smiles.to_numpy(), drugs.to_numpy()[: round(DRUG_LIKE * scale)])
    taken = [0, 0]
    random = np.random.default_rng(0)
    tasks = []
    for library, (spectra, structures, _, share, _) in LIBRARIES.items():
        smiles: list[str] = []
        # Structures are taken in turn, so that all are used and libraries overlap.
        for side, part in enumerate((share, 1 - share)):
            count = round(structures * scale * part)
            smiles += sources[side].take(np.arange(taken[side], taken[side] + count), mode="wrap").tolist()
            taken[side] += count
        counts = 1 + random.multinomial(
            max(round(spectra * scale) - len(smiles), 0), random.dirichlet(np.ones(len(smiles)))
        )
        tasks += [
            (library, smiles[i : i + _CHUNK], counts[i : i + _CHUNK]) for i in range(0, len(smiles), _CHUNK)
        ]
    with (
        replacing(folder / "train.parquet") as scratch,
        _writer(scratch) as writer,
        progress("Simulating", len(tasks)) as advance,
    ):
        held = SCHEMA.empty_table()
        for table in joblib.Parallel(-1, return_as="generator")(
            joblib.delayed(_spectra)(i, *t) for i, t in enumerate(tasks)
        ):
            held = pa.concat_tables([held, table])
            if len(held) >= ROW_GROUP:
                writer.write_table(held[:ROW_GROUP])
                held = held[ROW_GROUP:]
            advance(1)
        writer.write_table(held)


def write_subset(source: Path, target: Path, smiles: Collection[str]) -> None:
    file = pq.ParquetFile(source)
    wanted = pa.array(list(smiles))
    with replacing(target) as scratch, _writer(scratch) as writer:
        for group in map(file.read_row_group, range(file.num_row_groups)):
            writer.write_table(group.filter(pc.is_in(group["normalized_smiles"], wanted)))


def _writer(path: Path) -> Any:
    return pq.ParquetWriter(
        path, SCHEMA, compression="zstd", use_dictionary=["ingest_lib", "normalized_smiles", "adduct"]
    )


def _spectra(seed: int, library: str, smiles: list[str], counts: np.ndarray) -> pa.Table:
    """Half of a short list is the structure's own fragments; the rest are ions that many structures share."""
    random = np.random.default_rng(seed)
    _, _, median, _, instrument = LIBRARIES[library]
    structure = np.repeat(np.arange(len(smiles)), counts)
    names = random.choice(list(_ADDUCTS), len(structure), p=list(_ADDUCTS.values())).astype(object)
    dimer_share = _DIMERS if library == "enveda-180" else 0.0
    names[random.random(len(names)) < dimer_share] = "[2M+H]+"
    adducts: list[Any] = [parse_adduct(name) for name in names]
    mass = [working_mass(text) for text in smiles]
    precursor = np.array([adduct.precursor(mass[i]) for adduct, i in zip(adducts, structure, strict=True)])
    positive = np.array([adduct.charge > 0 for adduct in adducts])
    sizes = np.clip(random.lognormal(np.log(median), _SPREAD, len(names)).round(), 2, 73_318).astype(int)
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    owner = np.repeat(np.arange(len(sizes)), sizes)
    common = _common_ions()
    mz = common[(random.random(len(owner)) ** 2 * np.searchsorted(common, precursor)[owner]).astype(int)]
    height = random.lognormal(-5.5, 1.5, len(owner))
    for row, start in enumerate(offsets[:-1]):
        fragment_mz, ease = (
            values[: sizes[row] // 2] for values in ions(smiles[structure[row]], bool(positive[row]))
        )
        mz[start : start + len(fragment_mz)] = fragment_mz
        height[start : start + len(fragment_mz)] = np.sqrt(ease)
    mz *= 1 + random.normal(0, 4e-6, len(mz))
    order = np.argsort(owner * 4096.0 + mz)
    peaks = Peaks(mz[order].round(4), (height * random.lognormal(0, 0.7, len(mz)))[order], offsets).below(
        np.full(len(sizes), np.inf)
    )
    columns = {
        "ingest_lib": [library] * len(names),
        "normalized_smiles": np.array(smiles, object)[structure],
        "ionization_mode": np.where(positive, "positive", "negative"),
        "instrument_type": [instrument] * len(names),
        "adduct": names,
        "precursor_mz": (precursor * (1 + random.normal(0, 1.5e-6, len(names)))).round(5),
        **Peaks(peaks.mz, peaks.intensity.round(5).clip(1e-5), offsets).columns(),
        "num_peaks": sizes,
        "collision_energy_ev": [
            [20.0, 40.0, 60.0] if merged else [40.0] for merged in random.random(len(names)) < 0.25
        ],
    }
    return pa.table({field.name: columns.get(field.name, pa.nulls(len(names))) for field in SCHEMA}).cast(
        SCHEMA
    )


@cache
def _common_ions() -> np.ndarray:
    """Even-electron CHNO ions, ascending. Shared masses are what make a search expensive."""
    atoms = product(range(3, 50), range(3, 80), range(4), range(10))
    fits = np.array(
        [
            a
            for a in atoms
            if a[0] / 2 <= a[1] <= 2 * a[0] + 1 and (a[1] + a[2]) % 2 and 2 * (a[2] + a[3]) <= a[0]
        ]
    )
    return np.sort(fits @ [12, 1.007825, 14.003074, 15.994915]) - 0.000549
