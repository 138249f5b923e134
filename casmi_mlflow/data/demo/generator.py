"""Writes the demo: train.parquet, pool.csv, test.parquet, and traps.json with what was planted."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field, NonNegativeInt
from rdkit import Chem
from rdkit.Chem.rdMolDescriptors import CalcExactMolWt, CalcMolFormula

from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.data.demo import molecules
from casmi_mlflow.data.demo.fragmentation import simulate
from casmi_mlflow.data.demo.molecules import ENOL, KETO, Design, isomer_families
from casmi_mlflow.data.readers.libraries import SCHEMA
from casmi_mlflow.runtime.cache_entries import cached_folder
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import write_json
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.runtime.settings import Settings

VERSION = 1
TIMS = "timsTOF"
_PUBLIC = {"gnps": "qTof", "mona": "LC-ESI-QTOF", "riken": "LC-ESI-QTOF", "massbank": "LC-ESI-QFT"}
_ADDUCTS = {"[M+H]+": 0.62, "[M-H]-": 0.24, "[M+Na]+": 0.05, "[M+CH2O2-H]-": 0.05, "[M+NH4]+": 0.04}
_ISOMERS = 48
_TEST_COLUMNS = [
    "ms2_mzs", "ms2_normalized_intensities", "base_peak_intensity", "adduct", "ionization_mode",
    "instrument_type", "precursor_mz", "collision_energy_orig", "collision_energy_ev",
    "collision_energy_orig_units",
]  # fmt: skip

Row = dict[str, Any]


class DemoSettings(Settings):
    seed: NonNegativeInt
    scale: float = Field(ge=0.1, le=4)
    instrument_effect: float = Field(ge=0, le=1)


def demo_folder(settings: DemoSettings, cache_dir: Path) -> Path:
    folder = cache_dir / "demo" / digest(VERSION, settings.model_dump())
    return cached_folder(folder, lambda scratch: _Generator(settings).write(scratch))


class _Generator:
    def __init__(self, settings: DemoSettings) -> None:
        self.settings = settings
        self.random = np.random.default_rng(settings.seed)
        self.rows: list[Row] = []

    def write(self, folder: Path) -> None:
        say("Simulating the demo library (once; it is cached)")
        count = round(100 * self.settings.scale)
        cores = list(molecules.NATURAL_CORES)
        natural = isomer_families(cores, molecules.NATURAL_GROUPS, count, _ISOMERS, self.random)
        synthetic = isomer_families(
            list(molecules.SYNTHETIC_CORES), molecules.SYNTHETIC_GROUPS, count // 2, 12, self.random
        )
        traps = self._library(natural, synthetic)
        traps |= self._dirt()
        order = sorted(self.rows, key=lambda row: row["ingest_lib"])
        pq.write_table(pa.Table.from_pylist(order, SCHEMA), folder / "train.parquet", row_group_size=2000)
        traps["test_copies"] = self._test_file(folder / "test.parquet")
        members = [design for family in natural for design in family]
        classes = [molecules.NATURAL_CORES[design.core].split("/") for design in members]
        pool = pd.DataFrame(classes, columns=["np_classifier_pathway", "np_classifier_superclass"])
        pool.insert(0, "canonical_smiles", [design.smiles for design in members])
        pool.to_csv(folder / "pool.csv", index=False)
        write_json(folder / "traps.json", traps)

    def _library(self, natural: list[list[Design]], synthetic: list[list[Design]]) -> dict[str, int]:
        examples = [family[0] for family in natural]
        public = [design for family in natural for design in family[1:10]]
        drugs = [design for family in synthetic for design in family]
        known = {design.smiles for family in natural for design in family}
        homologs = {
            d.with_group("OC", "OCC").smiles for d in examples + public[::9] if "OC" in d.groups
        } - known
        aliases = [design for design in examples + public[::3] if KETO in design.groups]
        for design in examples:
            self._measure(design.smiles, "enveda-np-examples", TIMS, 5)
        for smiles in [design.smiles for design in examples + public] + sorted(homologs):
            library = str(self.random.choice(list(_PUBLIC)))
            self._measure(smiles, library, _PUBLIC[library], 4)
        for design in aliases:
            self._measure(design.with_group(KETO, ENOL).smiles, "msdial", "N/A", 2)
        for design in drugs:
            self._measure(design.smiles, "enveda-180", TIMS, 4)
            self._measure(design.smiles, "enveda-180", TIMS, 1, "[2M+H]+")
        for design in drugs[::6]:
            self._measure(design.smiles, "pluskal_ms2", "Orbitrap", 4)
        return {
            "structures": len(examples) + len(public) + len(homologs) + len(drugs),
            "public_copies": len(examples),
            "both_instruments": len(examples) + len(drugs[::6]),
            "analog_series": len(homologs),
            "tautomer_aliases": len(aliases),
            "dimers": len(drugs),
        }

    def _measure(
        self, smiles: str, library: str, instrument: str, spectra: int, only: str | None = None
    ) -> None:
        mol = Chem.MolFromSmiles(smiles)
        random = self.random
        key = Chem.MolToInchiKey(mol)
        label = {"normalized_smiles": smiles, "inchikey": key, "inchikey14": key[:14]}
        label |= {
            "molecular_formula": CalcMolFormula(mol),
            "ingest_lib": library,
            "instrument_type": instrument,
        }
        shares = list(_ADDUCTS.values())
        adduct_names = [only] * spectra if only else random.choice(list(_ADDUCTS), spectra, p=shares)
        for name in adduct_names:
            adduct = parse_adduct(str(name))
            assert adduct is not None
            error = float(random.normal(0, 1.5))
            precursor = round(adduct.precursor(CalcExactMolWt(mol)) * (1 + error * 1e-6), 5)
            energies = [20.0, 40.0, 60.0] if random.random() < 0.3 else [float(random.choice([20, 40, 60]))]
            energies = [] if library == "msdial" else energies
            distortion = self.settings.instrument_effect if instrument == TIMS else 0.0
            mz, intensity = simulate(smiles, precursor, adduct.charge > 0, energies, distortion, random)
            self.rows.append(
                label
                | {
                    "ionization_mode": "positive" if adduct.charge > 0 else "negative",
                    "adduct": adduct.name,
                    "adduct_orig": adduct.name,
                    "precursor_mz": precursor,
                    "precursor_error_ppm": error,
                    "ms2_mzs": mz.tolist(),
                    "ms2_normalized_intensities": (intensity * (100 if library == "msdial" else 1)).tolist(),
                    "num_peaks": len(mz),
                    "base_peak_intensity": None,
                    "collision_energy_ev": energies,
                    "collision_energy_orig": ",".join(f"{energy:g}" for energy in energies),
                    "collision_energy_orig_units": "eV" if energies else "unknown",
                }
            )

    def _dirt(self) -> dict[str, int]:
        """Spoil copies of some rows, so that every structure keeps its clean spectra."""
        count = max(round(12 * self.settings.scale), 2)
        public = [row for row in self.rows if row["ingest_lib"] in _PUBLIC]
        picked = [public[i] for i in self.random.permutation(len(public))[: 4 * count]]
        for row, other in zip(picked[:count], picked[count : 2 * count], strict=True):
            while other["inchikey14"] == row["inchikey14"]:
                other = public[self.random.integers(len(public))]
            self.rows.append(
                other | {name: row[name] for name in ("ms2_mzs", "ms2_normalized_intensities", "num_peaks")}
            )
        for row in picked[2 * count : 3 * count]:
            shifted = [mz + 0.001 for mz in row["ms2_mzs"]]
            self.rows.append(row | {"precursor_mz": row["precursor_mz"] + 0.3, "ms2_mzs": shifted})
        for row in picked[3 * count :]:
            self.rows.append(row | {"normalized_smiles": "C1CC("})
            self.rows.append(row | {"ms2_mzs": [], "ms2_normalized_intensities": [], "num_peaks": 0})
        merged = sum(len(row["collision_energy_ev"]) > 1 for row in self.rows[: -2 * count])
        planted = dict.fromkeys(["relabelled", "wrong_precursors", "bad_smiles", "no_peaks"], count)
        return planted | {"merged": merged}

    def _test_file(self, path: Path) -> int:
        """Like the competition's visible test, copied verbatim from training."""
        table = pd.DataFrame(
            [r for r in self.rows if r["ingest_lib"] == "enveda-180" and "2M" not in r["adduct"]]
        )
        table = table.head(len(table) // 8)
        test = table[_TEST_COLUMNS].copy()
        test.insert(0, "spectrum_id", [f"s_{i:06x}" for i in range(len(test))])
        test.insert(0, "molecule_id", [f"m_{i:06x}" for i in pd.factorize(table.inchikey14)[0]])
        test.astype({"base_peak_intensity": float}).to_parquet(path)
        return len(test)
