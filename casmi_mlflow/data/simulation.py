"""The simulated demo: invented structures, their spectra, and the traps that are planted among them."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field, NonNegativeInt
from rdkit import Chem
from rdkit.Chem.rdMolDescriptors import CalcExactMolWt, CalcMolFormula

from casmi_mlflow.chem.adducts import ELECTRON, parse_adduct
from casmi_mlflow.chem.cleavage import HYDROGEN, fragments, heavy_atoms
from casmi_mlflow.chem.keys import working_mass
from casmi_mlflow.data.readers.libraries import SCHEMA
from casmi_mlflow.data.spectra import PeakList
from casmi_mlflow.runtime.cache import cached_folder
from casmi_mlflow.runtime.digests import digest, lottery
from casmi_mlflow.runtime.files import write_json
from casmi_mlflow.runtime.messages import say
from casmi_mlflow.runtime.settings import Settings

KETO, ENOL = "CC(C)=O", "C=C(C)O"  # tautomers that a plain InChIKey tells apart
NATURAL_CORES = {
    "O=c1c({0})c(-c2ccc({1})cc2)oc2cc({2})ccc12": "Shikimates and Phenylpropanoids/Flavonoids",
    "O=c1cc({0})c2cc({1})c({2})cc2o1": "Shikimates and Phenylpropanoids/Coumarins",
    "C1({0})OC(c2ccc({1})cc2)C2COC({2})C12": "Shikimates and Phenylpropanoids/Lignans",
    "CC12CCC({0})CC1CCC1C2C({1})CC2(C)C({2})CCC12": "Terpenoids/Steroids",
    "CC1(C)C({0})CCC2(C)C1CC({1})C(=C)C2CC({2})": "Terpenoids/Diterpenoids",
    "CC1CC({0})C2C(C)CC({1})C2C2OC(=O)C({2})C12": "Terpenoids/Sesquiterpenoids",
    "CC1(C)C2C({0})C({1})C1(C)C({2})C2": "Terpenoids/Monoterpenoids",
    "CN1CCc2c(n(C)c3ccc({0})c({1})c23)C1({2})": "Alkaloids/Tryptophan alkaloids",
    "CN1CCc2cc({0})c({1})cc2C1C({2})": "Alkaloids/Tyrosine alkaloids",
    "C1({0})CC2C({1})CC(C1({2}))N2C": "Alkaloids/Ornithine alkaloids",
    "C1({0})CCN2CC3CC(CN4CC({1})CCC34)C2C1({2})": "Alkaloids/Lysine alkaloids",
    "CC1CC({0})CCC=CC({1})CC({2})CC(=O)O1": "Polyketides/Macrolides",
    "O=c1c2cc({0})ccc2oc2cc({1})cc({2})c12": "Polyketides/Xanthones",
    "CCCC({0})C=CCC({1})CCCC({2})CC(=O)OC": "Fatty acids/Fatty esters",
    "C1({0})OC(C({1}))C(O)C({2})C1O": "Carbohydrates/Saccharides",
}
NATURAL_GROUPS = (
    "O", "OC", "C", "OC(C)=O", "CO", "CC=C(C)C", "OCC=C(C)C", "C(C)(C)O", "C(=O)OC", KETO, "OC(=O)C(C)=CC",
    "OC(=O)c7ccccc7", "OC(=O)C=Cc7ccccc7", "OC7OC(CO)C(O)C(O)C7O", "OC7OC(C)C(O)C(O)C7O", "OC7OCC(O)C(O)C7O",
    "CC=C(C)CCC=C(C)C", "c7ccoc7", "c7ccc8OCOc8c7", "Cc7ccc(OC)c(OC)c7", "N(C)C", "OC(=O)c7cccnc7",
    "OC(=O)CCCCCCC", "C7CCCN7C", "OC(=O)c7cc(OC)c(OC)c(OC)c7", "OC(=O)CC(C)(O)CC(=O)O",
)  # fmt: skip
SYNTHETIC_CORES = (
    "c1c({0})cc({1})cc1({2})", "n1c({0})cc({1})nc1({2})", "Cn1nc({0})c({1})c1({2})", "s1c({0})nc({1})c1({2})",
    "c1c({0})c({1})c2nc({2})sc2c1", "c1cc({0})c2nc({1})cc({2})c2c1", "O=C(c1ccc({0})cc1)N1CC({1})C({2})C1",
    "O=S(=O)(c1cc({0})cc({1})c1)N1CCC({2})CC1", "o1c({0})nnc1-c1cc({1})cc({2})c1",
    "c1c({0})n2cc({1})ccc2nc1=C({2})",
)  # fmt: skip
SYNTHETIC_GROUPS = (
    "F", "Cl", "C(F)(F)F", "C#N", "OC", "C7CC7", "N7CCOCC7", "N7CCN(C)CC7", "S(C)(=O)=O", "C(=O)N(C)C",
    "C(=O)N7CCCC7", "c7ccc(F)cc7", "c7ccccc7Cl", "c7cccs7", "c7ccncc7", "Oc7ccccc7", "S(=O)(=O)N7CCCCC7",
    "Cn7ccnc7", "C(C)(C)C", "OCC(F)(F)F", "N(C)Cc7ccccc7", "CN7CCCCC7", "c7nc(C)no7", "SCc7ccco7",
)  # fmt: skip
_MAX_PIECES = 30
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


@dataclass(frozen=True)
class Design:
    core: str
    groups: tuple[str, ...]

    @property
    def smiles(self) -> str:
        return Chem.CanonSmiles(self.core.format(*self.groups))

    def with_group(self, old: str, new: str) -> "Design":
        place = self.groups.index(old)
        return Design(self.core, (*self.groups[:place], new, *self.groups[place + 1 :]))


class _Generator:
    def __init__(self, settings: DemoSettings) -> None:
        self.settings = settings
        self.random = np.random.default_rng(settings.seed)
        self.rows: list[Row] = []

    def write(self, folder: Path) -> None:
        say("Simulating the demo library (once; it is cached)")
        count = round(100 * self.settings.scale)
        cores = list(NATURAL_CORES)
        natural = _isomer_families(cores, NATURAL_GROUPS, count, _ISOMERS, self.random)
        synthetic = _isomer_families(list(SYNTHETIC_CORES), SYNTHETIC_GROUPS, count // 2, 12, self.random)
        traps = self._library(natural, synthetic)
        traps |= self._dirt()
        order = sorted(self.rows, key=lambda row: row["ingest_lib"])
        pq.write_table(pa.Table.from_pylist(order, SCHEMA), folder / "train.parquet", row_group_size=2000)
        traps["test_copies"] = self._test_file(folder / "test.parquet")
        members = [design for family in natural for design in family]
        classes = [NATURAL_CORES[design.core].split("/") for design in members]
        pool = pd.DataFrame(classes, columns=["np_classifier_pathway", "np_classifier_superclass"])
        pool.insert(0, "canonical_smiles", [design.smiles for design in members])
        pool.to_csv(folder / "pool.csv", index=False)
        write_json(folder / "traps.json", traps)

    def _library(self, natural: list[list[Design]], synthetic: list[list[Design]]) -> dict[str, int]:
        examples = [family[0] for family in natural]
        public = [design for family in natural for design in family[1:10]]
        drugs = [design for family in synthetic for design in family]
        known = {design.smiles for family in natural for design in family}
        methoxy = [design for design in examples + public[::9] if "OC" in design.groups]
        homologs = {design.with_group("OC", "OCC").smiles for design in methoxy} - known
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
        label |= {"molecular_formula": CalcMolFormula(mol), "ingest_lib": library}
        label["instrument_type"] = instrument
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
            mz, intensity = _simulate(smiles, precursor, adduct.charge > 0, energies, distortion, random)
            measured = {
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
            self.rows.append(label | measured)

    def _dirt(self) -> dict[str, int]:
        """Spoil copies of some rows, so that every structure keeps its clean spectra."""
        count = max(round(12 * self.settings.scale), 2)
        public = [row for row in self.rows if row["ingest_lib"] in _PUBLIC]
        picked = [public[i] for i in self.random.permutation(len(public))[: 4 * count]]
        for row, other in zip(picked[:count], picked[count : 2 * count], strict=True):
            while other["inchikey14"] == row["inchikey14"]:
                other = public[self.random.integers(len(public))]
            peaks = {name: row[name] for name in ("ms2_mzs", "ms2_normalized_intensities", "num_peaks")}
            self.rows.append(other | peaks)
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
        """Write a test file that, like the competition's visible one, is copied verbatim from training."""
        rows = [row for row in self.rows if row["ingest_lib"] == "enveda-180" and "2M" not in row["adduct"]]
        table = pd.DataFrame(rows).head(len(rows) // 8)
        test = table[_TEST_COLUMNS].copy()
        test.insert(0, "spectrum_id", [f"s_{i:06x}" for i in range(len(test))])
        test.insert(0, "molecule_id", [f"m_{i:06x}" for i in pd.factorize(table.inchikey14)[0]])
        test.astype({"base_peak_intensity": float}).to_parquet(path)
        return len(test)


def _isomer_families(
    cores: list[str], groups: tuple[str, ...], count: int, size: int, random: np.random.Generator
) -> list[list[Design]]:
    """Draw ``count`` formulas between 250 and 600 Da, each with ``size`` different structures."""
    methyl = working_mass("CC") / 2
    core_mass = np.array([working_mass(core.format("C", "C", "C")) - 3 * methyl for core in cores])
    group_mass = np.array([working_mass("C" + group) - methyl for group in groups])
    combos = np.indices((len(cores), *[len(groups)] * 3)).reshape(4, -1).T
    mass = pd.Series(core_mass[combos[:, 0]] + group_mass[combos[:, 1:]].sum(axis=1)).round(4)
    by_mass = mass.groupby(mass).indices
    buckets = [rows for weight, rows in by_mass.items() if 250 < weight < 600 and len(rows) >= 2 * size]
    families = []
    for bucket in random.permutation(len(buckets))[:count]:
        isomers: dict[str, Design] = {}
        for core, *picked in combos[random.permutation(buckets[bucket])]:
            design = Design(cores[core], tuple(groups[i] for i in picked))
            isomers.setdefault(design.smiles, design)
            if len(isomers) == size:
                break
        families.append(list(isomers.values()))
    return families


@lru_cache(maxsize=64)
def ions(smiles: str, positive: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the m/z of a structure's likeliest fragment ions, and how readily each forms."""
    mass, breaks, carbon_bonds = fragments(smiles)
    identity = (mass * 1e3).round().astype(np.uint64)
    ease = lottery(identity, positive) ** 3 * 0.25 ** (breaks - 1) * 0.3**carbon_bonds
    # An even-electron ion: each break gains or loses a hydrogen.
    moved = np.where(lottery(identity, "hydrogen") < 0.5, breaks, breaks - 2)
    mz = mass + moved * HYDROGEN + (HYDROGEN - ELECTRON) * (1 if positive else -1)
    order = np.argsort(-ease, kind="stable")
    order = order[mz[order] > 40]
    best = order[np.sort(np.unique(mz[order].round(3), return_index=True)[1])[:_MAX_PIECES]]
    return mz[best], ease[best]


@lru_cache(maxsize=64)
def _deep_ions(smiles: str, positive: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return pieces cut out by many breaks: an atom with all within three bonds of it. They mark a class."""
    mol = Chem.MolFromSmiles(smiles)
    mass = np.unique(((Chem.GetDistanceMatrix(mol) <= 3) @ heavy_atoms(mol)[1]).round(4))
    ease = lottery((mass * 1e3).round().astype(np.uint64), "deep", positive)
    return mass + (HYDROGEN - ELECTRON) * (1 if positive else -1), 0.2 + 0.8 * ease


def _simulate(
    smiles: str, precursor: float, positive: bool, energies: list[float], distortion: float, random: Any
) -> PeakList:
    """``distortion`` is the instrument effect: the share of real peaks that noise replaces."""
    mz, ease = ions(smiles, positive)
    ease = ease / ease.max() if len(ease) else ease
    height = sum(ease * np.exp(-(((mz / precursor - 1 + e / 70) / 0.45) ** 2)) for e in energies or [30.0])
    height = height * random.lognormal(0, 0.7, len(mz))
    deep, strength = _deep_ions(smiles, positive)
    mz, height = np.append(mz, deep), np.append(height, strength * random.lognormal(-1, 0.5, len(deep)))
    seen = (mz < precursor - 2) & (random.random(len(mz)) < 0.6 * (1 - distortion))
    noise = random.uniform(50, precursor, 6 + round(20 * distortion))
    mz = np.concatenate([mz[seen], noise, [precursor]])
    height = np.concatenate([height[seen], random.exponential(0.04, len(noise)), [random.uniform(0.01, 0.2)]])
    mz = (mz * (1 + random.normal(0, 4e-6, len(mz)))).round(4)
    order = np.argsort(mz)
    return mz[order], (height[order] / height.max()).round(5).clip(1e-5)
