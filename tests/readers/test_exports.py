"""Feature exports, in-house libraries and other tools' results, as their programs write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from casmi_mlflow import CasmiError, audit, benchmark, metric_key, predict, table
from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.config.composition import configure
from casmi_mlflow.data.queries import read_unknowns
from casmi_mlflow.data.readers.values import parse_energy
from tests.support import mgf, write

LAWSONE, NICOTINE, SUCROSE = (
    "OC1=CC(=O)c2ccccc2C1=O",
    "CN1CCCC1c1cccnc1",
    "OCC1OC(CO)(OC2OC(CO)C(O)C(O)C2O)C(O)C1O",
)
PYRIDOXAL, PEAKS = "Cc1ncc(CO)c(C=O)c1O", [(77.0386, 30), (105.0335, 100)]
USUAL = configure([]).config.predict.adducts


def unknowns(tmp_path, *records):
    (tmp_path / "q.mgf").write_text(mgf((fields, PEAKS) for fields in records), encoding="utf-8")
    return read_unknowns(tmp_path / "q.mgf")


@pytest.fixture
def answer(demo, project):
    """The result of `predict`, and the first guess of each molecule."""
    write("pool.smi", LAWSONE, NICOTINE, SUCROSE, PYRIDOXAL)
    standard = {"NAME": "Pyridoxal HCl", "SMILES": f"Cl.{PYRIDOXAL}", "PEPMASS": 168.0655, "ADDUCT": "[M+H]+"}
    Path("own.mgf").write_text(mgf([(standard, PEAKS)]), encoding="utf-8")

    def run(*records, test="q.mgf", more=()):
        Path("q.mgf").write_text(mgf((fields, PEAKS) for fields in records), encoding="utf-8")
        data = ["data=library", "data.path=own.mgf", "pool.path=pool.smi", f"cache_dir={demo.cache}"]
        result = predict(data, "scorer=library", more, test=test, out="out.csv")
        return result, pd.read_csv("out_scores.csv", dtype={"molecule_id": str}).drop_duplicates(
            "molecule_id"
        )

    return run


def test_charges_isotopes_and_a_bad_scan_get_the_right_mass(answer):
    result, first = answer(
        {"FEATURE_ID": "1", "PEPMASS": 172.0654, "CHARGE": "2+"},
        {"FEATURE_ID": "2", "PEPMASS": 175.039, "CHARGE": "+2"},
        {"NAME": "sugar M+2H]", "PEPMASS": 172.0654},
        {"NAME": "heavy", "PEPMASS": 177.0457, "ADDUCT": "[M+H+2i]+"},
        {"NAME": "drift", "PEPMASS": 175.0434, "ADDUCT": "[M+H]+"},
        {"NAME": "drift", "PEPMASS": 175.039, "ADDUCT": "[M+H]+"},
        {"TITLE": "812", "FEATURE_ID": "FT41", "PEPMASS": 163.123, "ADDUCT": "[M+Foo]+"},
    )
    assert first.formula.fillna("").tolist() == [
        "C12H22O11",
        "",
        "C12H22O11",
        "C10H6O3",
        "C10H6O3",
        "C10H14N2",
    ]
    assert first.adduct.iloc[0] == "[M+2H]2+" and first.feature_id.iloc[-1] == "FT41"
    assert "cannot be read" in result.warnings[0] and "different masses: drift" in result.warnings[1]
    assert parse_adduct("[M+I]-").shift == pytest.approx(126.905, abs=1e-3)


def test_a_standard_that_is_registered_as_a_salt_finds_itself(answer, demo):
    query = {"NAME": "q", "PEPMASS": 168.0655, "ADDUCT": "[M+H]+"}
    assert answer(query)[1].score.iloc[0] == pytest.approx(1)
    assert answer(query, more=["data.salts=as_written"])[1].score.iloc[0] == 0
    assert audit("data=library", "data.path=own.mgf", f"cache_dir={demo.cache}").counts["salts"] == 1
    beside = demo.inputs("data.extra=[own.mgf]").library
    assert beside.names()[metric_key(PYRIDOXAL)] == "Pyridoxal HCl" and len(beside.spectra) > 100


def test_a_folder_with_a_file_for_each_query(answer):
    write(
        "q/a.ms", ">compound a", ">parentmass 175.039", ">ionization [M+H]+", ">ms2", "Num Peaks: 1", "77 1"
    )
    write("q/b.msp", "NAME: Unknown", "PRECURSORMZ: 163.123", "Num Peaks: 1", "IONMODE: Positive", "77 1")
    write(
        "q/c.mgf",
        "BEGIN IONS",
        "NAME=2-hydroxy-1,",
        "4-dione",
        "PEPMASS=175.039",
        "Num Peaks: 1",
        "77 1",
        "END IONS",
    )
    write("q/d.msp", "Name: PC(16:0/", "18:1)", "PrecursorMZ: 163.123", "Num Peaks: 1", "77 1")
    result, first = answer(test="q")
    assert first.molecule_id.tolist() == ["a", "b", "2-hydroxy-1,4-dione", "PC(16:0/18:1)"]
    assert result.records == {"used": 4} and first.formula.notna().all()


def test_polarity_comes_from_the_setting_or_from_a_file_that_agrees(tmp_path):
    plain, positive = {"PEPMASS": 200, "CHARGE": "1+"}, {"PEPMASS": 300, "ADDUCT": "[M+H]+"}
    negative = {"PEPMASS": 300, "CHARGE": "1+", "ION": "[M-H]-"}

    def signs(*records, setting=None):
        read = unknowns(tmp_path, plain, *records).with_polarity(setting)
        return {text[-1] for text in read.adducts_to_try(USUAL)["spectrum_1"]}, "predict.polarity" in str(
            read.notes
        )

    assert [signs(positive), signs(negative)] == [({"+"}, False), ({"-"}, False)]
    assert signs() == signs(positive, negative) == ({"+", "-"}, True)
    assert signs(setting="negative") == ({"-"}, False)
    assert signs({"PEPMASS": 300, "CHARGE": "1-"}) == ({"+"}, False)


def test_what_shares_a_name_or_an_id_is_one_molecule_only_if_it_can_be(tmp_path):
    def ids(*records):
        return unknowns(tmp_path, *records).spectra.molecule_id.tolist()

    one = {"NAME": "x", "PEPMASS": 175.039, "RTINSECONDS": 60}
    assert ids(one, one | {"RTINSECONDS": 62}, one | {"PEPMASS": 197.021}) == ["x"] * 3
    assert ids(one, one | {"RTINSECONDS": 300}, one | {"PEPMASS": 163.123}) == ["x#1", "x#2", "x#3"]
    assert ids(one | {"COMMENT": "|PEAKID=17|"}, one | {"COMMENT": "|PEAKID=18|"}) == ["17", "18"]
    assert len(set(ids({"NAME": "7", "PEPMASS": 200}, {"SCANS": 7, "PEPMASS": 200}))) == 2


@pytest.mark.parametrize("seed", range(25))
def test_every_record_is_used_or_counted(tmp_path, seed):
    random = np.random.default_rng(seed)
    values = {
        "NAME": ["a", "b", "1", "a#1"], "FEATURE_ID": ["1", "2", "-1"], "SCANS": ["1", "2"],
        "IDENTIFIER": ["i"],
        "PEPMASS": [175.039, 175.043, 197.021, 163.123, 50, 0], "ADDUCT": ["[M+H]+", "[M-H]-", "?", "junk"],
        "CHARGE": ["1+", "1-", "2+"], "MSLEVEL": [1, 2, 2], "RTINSECONDS": [1, 3, 100],
    }  # fmt: skip
    records = [
        {
            name: random.choice(own)
            for name, own in values.items()
            if random.random() < (0.9 if name == "PEPMASS" else 0.4)
        }
        for _ in range(random.integers(1, 30))
    ]
    read = unknowns(tmp_path, *records)
    assumed = {name: own[0].adduct for name, own in read.readings(USUAL).items() if own and own[0].adduct}
    counts = read.records_under(assumed)
    assert sum(counts.values()) == len(records) and counts.get("used", 0) == len(
        read.assuming(assumed).spectra
    )
    answerable = {name for name, own in read.readings(USUAL).items() if own}
    assert answerable == set(read.molecules.index[read.molecules.problem == ""])


@pytest.mark.parametrize("text", ["30 eV N2", "30eV (N2)", "30 V, CO2", "30 eV, Ar 1.5 mTorr", "N2 30"])
def test_a_gas_has_no_energy(text):
    assert parse_energy(text, 300)[0] == [30]


#: Each ranks the first truth first, and the second one second.
TOOLS = {
    "MS-FINDER": (
        "File name\tTitle\tStructure rank 1\tTotal score\tSMILES\tStructure rank 2\tTotal score\tSMILES\t",
        "one\ttwo\ttwo\t7\t{0}", "two\tone\tone\t7\tCCO\tx\t6\t{1}\t",
    ),
    "SIRIUS 5": ("CSI:FingerIDScore\tsmiles\tid", "-1\t{0}\t1_one_", "-1\tCCO\t2_two_", "-2\t{1}\t2_two_"),
    "GNPS": ("#Scan#\tScan\tMQScore\tSmiles", "9\t1\t0.9\t{0}", "1\t1\t0.9\tN/A", "1\t1\t0.8\t{1}"),
    "MS2Query": ("query_spectrum_nr,ms2query_model_prediction,smiles", "1,0.9,{0}", "2,0.9,CCO", "2,0.8,{1}"),
}  # fmt: skip


@pytest.fixture
def two(project):
    records = [
        ({"NAME": name, "SMILES": smiles, "SCANS": scan, "PEPMASS": mz, "ADDUCT": "[M+H]+"}, PEAKS)
        for name, smiles, scan, mz in (("one", LAWSONE, 9, 175.039), ("two", NICOTINE, 1, 163.123))
    ]
    Path("two.mgf").write_text(mgf(records), encoding="utf-8")
    return lambda path, *more: benchmark("scorer=table", f"scorer.path={path}", *more, test="two.mgf")


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tools_result_gives_its_mrr(two, tool):
    write("result.txt", *(line.format(LAWSONE, NICOTINE) for line in TOOLS[tool]))
    assert two("result.txt").mrr == 0.75


def test_the_fullest_summary_of_a_folder_is_read_and_top_hits_are_warned_of(two):
    header = "CSI:FingerIDScore\tsmiles\tmappingFeatureId"
    top = [header, f"-1\t{LAWSONE}\tone", "-1\tCCO\ttwo"]
    write("s/formula_identifications.tsv", "molecularFormula\tSiriusScore", "C\t1")
    write("s/denovo_structure_identifications.tsv", header, f"9\t{NICOTINE}\ttwo")
    write("s/structure_identifications.tsv", *top)
    assert (result := two("s")).mrr == 0.5 and "just hit@1" in str(result.warnings)
    write("s/structure_identifications_all.tsv", *top, f"-2\t{NICOTINE}\ttwo")
    assert (result := two("s")).mrr == 0.75 and "just hit@1" not in str(result.warnings)


def test_metfrags_id_is_the_candidates(two):
    write("m/one.csv", "ID,FragmenterScore,SMILES,Score", f"two,1,{LAWSONE},1")
    write("m/two.csv", "ID,FragmenterScore,SMILES,Score", "5,1,CCO,2", f"6,1,{NICOTINE},1")
    assert two("m").mrr == 0.75


def test_de_novo_answers_are_not_held_to_kaggles_rules(project):
    rows = [f"{name}\t77,105\t1,1\t{LAWSONE}\t175.039\t[M+H]+\ttest" for name in "abc"]
    write("gym.tsv", "identifier\tmzs\tintensities\tsmiles\tprecursor_mz\tadduct\tfold", *rows)
    write("answers.csv", "molecule_id,smiles", "a,", f"b,;{LAWSONE}", f"c,{LAWSONE}{';C' * 30}")
    result = benchmark(
        "benchmark=massspecgym", "scorer=submission", "scorer.path=answers.csv", test="gym.tsv"
    )
    assert result.mrr == 0.5 and result["massspecgym"]["top_1_mces_dist"]["value"] == pytest.approx(200 / 3)
    assert table().rows[0]["massspecgym"] == result["massspecgym"] and "99.9% BCa" in str(table())


def test_the_refusal_of_raw_data_says_how_to_get_an_mgf(tmp_path):
    write(tmp_path / "run.mzML", "<xml/>")
    with pytest.raises(CasmiError, match="msconvert"):
        read_unknowns(tmp_path / "run.mzML")
