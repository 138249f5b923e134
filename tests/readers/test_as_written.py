"""Files as their makers write them: each kind of misreading, and a round trip through every format."""

import json
import random
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from rdkit import Chem

from casmi_mlflow import CasmiError
from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.data.readers.libraries import library_batches
from casmi_mlflow.data.readers.scores import read_scores
from casmi_mlflow.data.readers.structures import read_structures
from casmi_mlflow.data.readers.values import parse_energy
from casmi_mlflow.data.spectral_library import open_library
from casmi_mlflow.evaluation.validation.summary import summarise
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.splits.strata import matches
from tests.support import DECIDING, casmi, mgf

HEAD = "Name: x\nSMILES: CCO\nPrecursorMZ: 47.05\nPrecursor_type: [M+H]+\n"


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return pa.Table.from_batches(library_batches(tmp_path / name)).to_pylist()


def pairs(record, between=" ", end="\n"):
    return "".join(f"{mz}{between}{height}{end}" for mz, height in record["peaks"])


def as_mona(r):
    named = {
        "precursor m/z": r["mz"],
        "precursor type": r["adduct"],
        "ms level": "MS2",
        "collision energy": f"{r['energy']} eV",
    }
    return {
        "compound": [{"metaData": [{"name": "SMILES", "value": r["smiles"]}]}],
        "metaData": [{"name": name, "value": value} for name, value in named.items()],
        "spectrum": pairs(r, ":", " "),
    }


def msp(records, peak_text):
    return "".join(
        f"NAME: x\nPRECURSORMZ: {r['mz']}\n"
        f"Precursor_type: {r['adduct']}\nCE: {r['energy']}\n"
        f'Comments: "computed SMILES={r["smiles"]}" "rating=4"\n'
        f"Num Peaks: {len(r['peaks'])}\n{peak_text(r)}\n\n"
        for r in records
    )


WRITERS = {
    "a.mgf": lambda rs: mgf(
        (
            {
                "SMILES": r["smiles"],
                "PEPMASS": f"{r['mz']} 5.5",
                "ION": r["adduct"],
                "COLLISION_ENERGY": r["energy"],
            },
            r["peaks"],
        )
        for r in rs
    ),
    "plain.msp": lambda rs: msp(rs, pairs),
    "commas.msp": lambda rs: msp(rs, lambda r: pairs(r, ", ")),
    "tight.msp": lambda rs: msp(rs, lambda r: pairs(r, ",")),
    "brackets.msp": lambda rs: msp(rs, lambda r: "".join(f"[{a}, {b}] " for a, b in r["peaks"])),
    "one_line.msp": lambda rs: msp(rs, lambda r: pairs(r, " ", " ")),
    "columns.msp": lambda rs: msp(rs, lambda r: pairs(r, "\t", "\t1.5\t2\n")),
    "two_blocks.mat": lambda rs: msp(rs, pairs).replace(
        "Num Peaks", "MSTYPE: MS1\nNum Peaks: 1\n99 1\nMSTYPE: MS2\nNum Peaks"
    ),
    "a.ms": lambda rs: "".join(
        f">compound x\n>parentmass {r['mz']}\n>ionization {r['adduct']}\n>smiles "
        f"{r['smiles']}\n\n>ms1peaks\n9 1\n\n>collision {r['energy']}\n{pairs(r)}\n"
        for r in rs
    ),
    "mona.json": lambda rs: json.dumps(list(map(as_mona, rs))),
    "mzmine.json": lambda rs: "\n".join(
        json.dumps(
            {
                "smiles": r["smiles"],
                "precursor_mz": r["mz"],
                "adduct": r["adduct"],
                "collision_energy": [r["energy"]],
                "signals": r["peaks"],
            }
        )
        for r in rs
    ),
    "gnps.json": lambda rs: json.dumps(
        [
            {
                "Smiles": r["smiles"],
                "Precursor_MZ": str(r["mz"]),
                "Adduct": r["adduct"],
                "collision_energy": r["energy"],
                "peaks_json": json.dumps(r["peaks"]),
            }
            for r in rs
        ]
    ),
    "a.tsv": lambda rs: (
        "smiles\tprecursor_mz\tadduct\tcollision_energy\tmzs\tintensities\n"
        + "".join(
            "\t".join(
                map(
                    str,
                    [
                        r["smiles"],
                        r["mz"],
                        r["adduct"],
                        r["energy"],
                        *(",".join(map(str, c)) for c in zip(*r["peaks"], strict=True)),
                    ],
                )
            )
            + "\n"
            for r in rs
        )
    ),
    "a.txt": lambda rs: "".join(
        f"ACCESSION: MSBNK-a-1\nCH$SMILES: {r['smiles']}\nAC$MASS_SPECTROMETRY: COLLISION_ENERGY "
        f"{r['energy']} eV\n"
        f"MS$FOCUSED_ION: PRECURSOR_M/Z {r['mz']}\nMS$FOCUSED_ION: PRECURSOR_TYPE {r['adduct']}\n"
        f"PK$NUM_PEAK: {len(r['peaks'])}\nPK$PEAK: m/z int. rel.int.\n" + pairs(r, " ", " 1\n") + "//\n"
        for r in rs
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_random_records_come_back_the_same_from_every_format(tmp_path, name):
    draw = random.Random(name)
    records = [
        {
            "smiles": draw.choice(["CC=O", "OC(=O)c1ccccc1", "C[N+](C)(C)CC#N", "C/C=C\\C"]),
            "mz": round(draw.uniform(100, 1500), 4),
            "adduct": draw.choice(["[M+H]+", "[M-H]-", "[2M+Na]+"]),
            "energy": round(draw.uniform(1, 90), draw.randrange(3)),
            "peaks": sorted(
                (round(draw.uniform(30, 99), 4), draw.randrange(1, 10**6))
                for _ in range(draw.randrange(1, 9))
            ),
        }
        for _ in range(25)
    ]
    rows = [row for row in read(tmp_path, name, WRITERS[name](records)) if not row["unusable"]]
    for record, row in zip(records, rows, strict=True):
        assert (row["normalized_smiles"], row["precursor_mz"], row["adduct"]) == (
            record["smiles"],
            record["mz"],
            record["adduct"],
        )
        assert row["collision_energy_ev"] == [record["energy"]] and row["ms2_mzs"] == [
            mz for mz, _ in record["peaks"]
        ]
        heights = [height * row["base_peak_intensity"] for height in row["ms2_normalized_intensities"]]
        assert heights == pytest.approx([height for _, height in record["peaks"]])


@pytest.mark.parametrize(
    ("field", "dropped"),
    [
        *((text, True) for text in ("MSLEVEL: 1", "Spectrum_type: MS3", "MSTYPE: MS1", "Spectrum_type: MS")),
        *(
            (text, False)
            for text in (
                "MSLEVEL: 2",
                "Spectrum_type: ms2",
                "Spectrum_type: MS/MS",
                "Spectrum_type: Centroid",
            )
        ),
    ],
)
def test_other_ms_levels_are_counted_under_their_own_reason(tmp_path, field, dropped):
    (row,) = read(tmp_path, "a.msp", f"{HEAD}{field}\nNum Peaks: 1\n30 1\n")
    assert row["unusable"] == ("not_ms2" if dropped else None)


def test_further_columns_are_not_peaks_and_a_decimal_comma_is_no_separator(tmp_path):
    assert read(tmp_path, "a.msp", HEAD + "30.1 5 30.2 0.8\n")[0]["ms2_mzs"] == [30.1]
    with pytest.raises(CasmiError, match="is not a peak"):
        read(tmp_path, "a.msp", HEAD + "30,1 5\n")


def test_selectors_see_an_instruments_type_and_its_model(tmp_path):
    fields = {"SMILES": "CCO", "PEPMASS": 47, "INSTRUMENT_TYPE": "ToF", "SOURCE_INSTRUMENT": "impact HD"}
    column = pd.Series(
        [read(tmp_path, "a.mgf", mgf([(fields, [(30, 1)])]))[0]["instrument_type"]], dtype="category"
    )
    assert [matches(column, pattern)[0] for pattern in ("impact", "^tof$", "orbitrap")] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "charge", "shift"),
    [
        ("M+3H", 3, 3.0218),
        ("M+2Na", 2, 45.9784),
        ("M+H+Na", 2, 23.9965),
        ("M-3H", -3, -3.0218),
        ("M+2Na-H", 1, 44.9712),
        ("M+FA", -1, 44.9982),
        ("M-H20+H", 1, -17.0033),
        ("[M-2H20+H]+", 1, -35.0139),
        ("M+Ca", 2, 39.9615),
    ],
)
def test_a_bare_adduct_has_the_charge_of_its_ions(text, charge, shift):
    for mode in (None, charge > 0):
        assert (parse_adduct(text, mode).charge, parse_adduct(text, mode).shift) == (
            charge,
            pytest.approx(shift, abs=1e-4),
        )


@pytest.mark.parametrize(
    ("fields", "mode"),
    [
        ({"PEPMASS": "47 80 1-"}, "negative"),
        ({"PEPMASS": "47 80 2+"}, "positive"),
        ({"PEPMASS": 47, "ION": "[M+?]-"}, "negative"),
    ],
)
def test_a_sign_in_pepmass_or_ion_gives_the_mode(tmp_path, fields, mode):
    assert (
        read(tmp_path, "a.mgf", mgf([({"SMILES": "CCO", **fields}, [(30, 1)])]))[0]["ionization_mode"] == mode
    )


@pytest.mark.parametrize(
    ("text", "options", "energies"),
    [
        ("22,75", {}, [22.75]),
        ("20,40", {}, [20, 40]),
        ("20,50", {"decimal_comma": True}, [20.5]),
        ("[22,75]", {}, [22, 75]),
        ("3.5e+01", {}, [35]),
        ("35eV", {}, [35]),
        ("14 eV (NCE 35)", {}, [14]),
        ("NCE=35% 21eV", {}, [21]),
        ("[20.0, 60.0]", {"is_hcd": True}, [10, 30]),
        ("20 eV", {"is_hcd": True}, [20]),
    ],
)
def test_stray_numbers_are_no_energies(text, options, energies):
    assert parse_energy(text, 250, **options)[0] == energies


def test_one_latin_1_byte_stops_nothing(tmp_path):
    assert read(tmp_path, "a.msp", HEAD.encode() + b"Comment: 5 \xb5M\n30 1\n")[0]["ms2_mzs"] == [30]


@pytest.mark.parametrize(
    ("name", "text"), [("a.mzML", "<xml/>"), ("a.txt", "notes"), ("a.json", '[{"a": 1}]')]
)
def test_a_format_that_is_not_read_is_called_that(tmp_path, name, text):
    with pytest.raises(CasmiError, match=r"format that is not read.*(\.mgf|MoNA)"):
        read(tmp_path, name, text)


@pytest.mark.parametrize(
    ("name", "text", "superclass"),
    [
        ("a.txt", "CCO\n\nCCO ethanol\n", ""),
        ("a.csv", "CCO,first\nCCO,second\n", ""),
        ("a.tsv", "structure_smiles\tstructure_tax_npc_02sup\nCCO\tAlcohols\nCCO\tAlcohols\n", "Alcohols"),
        (
            "a.sdf",
            (Chem.MolToMolBlock(Chem.MolFromSmiles("CCO")).replace("M  END\n", "") + "> <NAME>\nx\n\n$$$$\n")
            * 2,
            "",
        ),
    ],
)
def test_pools_as_they_come(tmp_path, name, text, superclass):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert (
        read_structures(tmp_path / name)[["smiles", "superclass"]].to_numpy().tolist()
        == [["CCO", superclass]] * 2
    )


def test_a_table_of_ordinary_inchikeys_is_matched_and_an_unanswered_molecule_scores_0(demo, tmp_path):
    molecules, spellings = demo.prepared.split.of(DECIDING), demo.prepared.pool.spellings
    plain = spellings[spellings.key.isin(molecules.key)].assign(
        plain=lambda rows: [Chem.MolToInchiKey(Chem.MolFromSmiles(text)) for text in rows.written]
    )
    plain = (
        plain.assign(differs=plain.plain.str[:14] != plain.key).sort_values("differs").groupby("key").last()
    )
    rows = pd.DataFrame(
        {"molecule_id": molecules.molecule_id, "inchikey": molecules.key.map(plain.plain), "score": 1}
    )
    answered = molecules.key.map(plain.differs) | (molecules.index >= 10)
    assert plain.differs.any()
    pd.concat([rows[answered], rows[-1:].assign(inchikey="A" * 14)]).to_csv(tmp_path / "keys.csv")
    found = demo.deciding_only("scorer=table", f"scorer.path={tmp_path / 'keys.csv'}")
    assert found.molecules.rr.tolist() == answered.astype(float).tolist()
    assert summarise(found).strata[DECIDING]["unanswered"] == (~answered).sum() > 0
    assert any("1 of the" in warning and "AAAA" in warning for warning in found.info.scorer_warnings)


#: For each case, what its result holds.
CASES = {
    "plain_keys_a.csv": {"mrr": 1},
    "tool_columns_a.tsv": {"mrr": 1},
    "class_columns_a.csv": {"classes": {"Naphthalenes": 6, "unclassified": 2}},
    "ms_level_a.mgf": {"spectra": 4, "usable_spectra": 2, "dropped": {"not_ms2": 2}},
    "instrument_a.msp": {"both_instruments": 2},
    "comments_a.msp": {"usable_spectra": 3, "structures": 3, "dropped": {}},
    "split_record_a.msp": {"usable_spectra": 2, "median_peaks": 3, "dropped": {"not_ms2": 2}},
    "adduct_a.mgf": {"usable_spectra": 3, "precursor_errors": 0},
    "energy_a.mgf": {"usable_spectra": 2, "merged": 0, "unknown_energy": 0},
    "peak_columns_a.msp": {"median_peaks": 3},
    "ion_field_a.mgf": {"usable_spectra": 2},
    "sdf_no_end_a.sdf": {"in_database": 2},
    "headerless_pool_a.txt": {"in_database": 2},
    "encoding_a.msp": {"usable_spectra": 2},
    "peak_marks_a.msp": {"usable_spectra": 1, "median_peaks": 3},
    "json_format_a.json": {"usable_spectra": 2, "structures": 2},
    "text_format_a.txt": {"usable_spectra": 1},
}


@pytest.mark.parametrize("name", CASES)
def test_each_reported_case_gives_its_right_result(real_data, project, name):
    shutil.copytree(real_data / "cases", project, dirs_exist_ok=True, copy_function=shutil.copyfile)
    project.chmod(0o755)
    commands = pd.read_csv("expected.tsv", sep="\t", index_col="file").command
    assert set(commands.index) == set(CASES)
    result = json.loads(casmi(*shlex.split(commands[name])[1:])[0])
    if "counts" in result:
        found = result["counts"] | result["libraries"][0] | {"spectra": result["spectra"]}
    else:
        molecules = pd.read_csv(next(Path("runs").rglob("molecules.csv")))
        found = {
            "mrr": result["strata"][DECIDING]["mrr"],
            "classes": molecules.superclass.value_counts().to_dict(),
        }
        assert any("has no classes" in fact for fact in result["facts"]) == ("classes" not in CASES[name])
    assert {key: found[key] for key in CASES[name]} == CASES[name]


@pytest.mark.parametrize(
    ("name", "records", "usable"),
    [
        ("mona.json", 2, 2),
        ("mzmine_tims.json", 61, 61),
        ("minimona.msp", 30, 7),
        ("cbio_standards.msp", 1815, 708),
    ],
)
def test_real_exports_give_their_counts(real_data, shared, name, records, usable):
    library = open_library([real_data / "formats" / name], 20, Resources(shared / "cache"))
    assert (library.rows, len(library.spectra)) == (records, usable)


def test_real_results_and_pools_are_read(real_data):
    folder = real_data / "formats"
    for name in (
        "metfrag.tsv",
        "sirius4_structure_candidates.tsv",
        "sirius6_structure_identifications_all.tsv",
    ):
        scores = read_scores(folder / name)
        assert (
            len(scores) == len(pd.read_csv(folder / name, sep="\t"))
            and scores.candidate.map(Chem.MolFromSmiles).all()
        )
    assert (read_structures(folder / "lotus.tsv").superclass != "").mean() > 0.5
    assert (read_structures(folder / "mona.sdf").smiles != "").tolist() == [True]
    assert pa.Table.from_batches(library_batches(folder / "kaempferol.ms"))["unusable"].null_count == 3
