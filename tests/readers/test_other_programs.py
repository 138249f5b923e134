"""Files with the habits of other programs are read rightly, and a misread is refused with its cause."""

from pathlib import Path

import pytest

from casmi_mlflow import CasmiError
from casmi_mlflow.data.queries import read_unknowns
from casmi_mlflow.data.readers.scores import read_results, read_scores
from casmi_mlflow.data.readers.structures import read_pool
from casmi_mlflow.data.submissions import score_in_detail
from tests.readers.test_libraries import rows_of
from tests.support import mgf, write

PEAKS = [(29.04, 30), (31.02, 100)]
SIRIUS = "CSI:FingerIDScore,name,smiles,links,mappingFeatureId"
MS_FINDER = "Rank\tTitle\tScore\tResources\tInChIKey\tSMILES"
#: By name, a result's files. Each puts the truth of 7 first and that of 12 second.
RESULTS = {
    "magma": {
        "7.csv": ["name,smiles,refscore,score", "a,COC,9,2.5", "b,CCO,1,0.5"],
        "12.csv": ["origin,smiles,reactionsequence,score", "a,CNC,,1", "b,CCN,,2", "c,CN,,3"],
    },
    "ms_finder_file_for_each": {
        "Structure result-a-2065.txt": ["File name: a", "Title: 7", MS_FINDER, "1\t12\t5\t\t\tCCO"],
        "Structure result-b-2065.txt": [
            "File name: b\t\t", "Title: 12\t\t", MS_FINDER, "1\t7\t5\t\t\tCNC", "2\t7\t4\t\t\tCCN",
        ],
    },
    "ms_finder_wide": {
        "r.txt": [
            "SMILES\tTotal score\tStructure rank 1\tSMILES.1\tTotal score.1\tStructure rank 2\tFile name",
            "CCO\t6\ta\tCOC\t5\tb\t7", "CNC\t6\ta\tCCN\t5\tb\t12",
        ],
    },
    "galaxy_metfrag": {
        "r.tsv": [
            "name\tsample_name\tFragmenterScore\tName\tSMILES\tScore", "7\t12_metfrag_result\t1\ta\tCCO\t1",
            "12\t7_metfrag_result\t1\tb\tCNC\t2", "12\t7_metfrag_result\t1\tc\tCCN\t1",
        ],
    },
    "galaxy_without_sample_name": {
        "r.csv": ["name,Score,Name,smiles", "7,2,a,CCO", "7,1,b,COC", "12,2,c,CNC", "12,1,d,CCN"]
    },
    "decimal_ids_in_scores": {"r.csv": ["id,smiles,score", "7.0,CCO,1", "12.0,CNC,2", "12.0,CCN,1"]},
    "decimal_ids_in_a_submission": {"r.csv": ["molecule_id,smiles", "7.0,CCO", "12.0,CNC;CCN"]},
    "sirius_prefix": {
        "r.csv": ["SIRIUS_" + SIRIUS.replace(",", ",SIRIUS_"), "-1,a,CCO,,7", "-1,b,CNC,,12", "-2,c,CCN,,12"]
    },
    "sirius_inner_quotes": {
        "r.csv": [
            SIRIUS, '-1,"3,5",6"-triol",CCO,"A:(1,2)",7', '-1,"a,2"",CNC,,12', '-2,"b 4",5"","CCN","","12"',
            '-3,"X" factor,CN,,12',
        ],
    },
    "cfm_id_banner": {
        "r.txt": [
            "Positive ESI", "Using Dice score function", "TARGET ID: 7", "1 0.5 a CCO",
            "Using Dice score function", "TARGET ID: 12", "1 0.5 b CNC", "2 0.25 c CCN",
        ],
    },
}  # fmt: skip


@pytest.fixture(autouse=True)
def in_a_folder_with_truths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("truth.csv", "molecule_id,smiles", "7,CCO", "12,CCN")


def mrr_of(files):
    for name, lines in files.items():
        write(path := Path("results", name), *lines)
    return score_in_detail(Path("truth.csv"), path if len(files) == 1 else path.parent)["mrr"]


def unknowns(*records, **options):
    write("q.mgf", mgf((fields, PEAKS) for fields in records))
    return read_unknowns(Path("q.mgf"), **options)


@pytest.mark.parametrize("kind", RESULTS)
def test_a_result_gives_its_mrr(kind):
    assert mrr_of(RESULTS[kind]) == 0.75


def test_a_penalty_is_turned_round_once():
    write("7.csv", *RESULTS["magma"]["7.csv"])
    assert read_results(Path("7.csv"), lower_is_better=True).score.tolist() == [-2.5, -0.5]


def test_a_candidates_name_is_not_taken_for_the_query():
    write("ethanol.csv", "FragmenterScore,Name,SMILES,Score", "1,ether,COC,2", "1,ethanol,CCO,1")
    assert set(read_scores(Path("ethanol.csv"), {"ethanol", "ether"}).molecule_id) == {"ethanol"}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Query,smiles", "a,CCO", "b,CCN"], "no query.*'a', 'b'.*'7', '12'.* is Query"),
        (["ID,smiles,score", "a,CCO,1"], "no query.*'a'.*'7', '12'.* is ID"),
        (["ID,FragmenterScore,SMILES,Score", "7,1,CCO,1"], "no query.*'r'.*the name of the file"),
        (["id,Candidate,score", "7,ethanol,1"], "no candidate.*'ethanol' in the column Candidate"),
        (["Title,SMILES,Structure rank 1,Total score,SMILES", "7,CCO,a,1,COC"], "order of its columns"),
    ],
)
def test_a_misread_result_is_refused(lines, message):
    with pytest.raises(CasmiError, match=message):
        mrr_of({"r.csv": lines})


@pytest.mark.parametrize(
    ("usual", "unknown"),
    [("PEPMASS", "SELECTED_ION"), ("SMILES", "DRAWING"), ("ADDUCT", "SPECIES")],
)
def test_a_needed_field_under_an_unknown_name_is_named(usual, unknown):
    fields = {"PEPMASS": 47.0491, "SMILES": "CCO", "ADDUCT": "[M+H]+", "ISOTOPE": "M+0"}
    renamed = {unknown if name == usual else name: value for name, value in fields.items()}
    with pytest.raises(CasmiError, match=f"unknown field {unknown} looks"):
        unknowns(renamed, labelled=True)
    with pytest.raises(CasmiError, match=f"unknown field {unknown} looks"):
        rows_of(Path("q.mgf"))
    assert len(unknowns(*[renamed] * 25, fields, labelled=True).molecules) == 26


def test_unknowns_need_no_structure():
    assert len(unknowns({"PEPMASS": 47.0491, "BEST_HIT": "CCO"}).spectra) == 1


def test_ms_dials_default_adduct_gives_only_the_polarity():
    read = unknowns(
        {"TITLE": "Unknown|ID=1", "PEPMASS": 91.004, "ION": "[M-H]-"},
        {"COMMENT": "|PEAKID=2|", "PEPMASS": 69.031, "ADDUCT": "[M+H]+"},
        {"COMMENT": "|PEAKID=3|", "PEPMASS": 69.031, "ADDUCT": "[M+Na]+"},
        {"COMMENT": "|PEAKID=4|", "PEPMASS": 47.049, "ADDUCT": "[M+H]+", "SMILES": "CCO"},
        {"NAME": "of another program", "PEPMASS": 47.049, "ADDUCT": "[M+H]+"},
    )
    to_try = read.adducts_to_try(["[M+H]+", "[M+K]+", "[M+Cl]-"])
    assert to_try == {"Unknown|ID=1": ["[M+Cl]-"], "2": ["[M+H]+", "[M+K]+"]} and not read.notes


def test_ms_dial_4_states_its_adduct():
    write("q.msp", "NAME: a", "PRECURSORMZ: 45.034", "ADDUCTIONNAME: [M-H]-", "Num Peaks: 1", "29.04\t5")
    assert read_unknowns(Path("q.msp")).spectra.adduct.tolist() == ["[M-H]-"]


@pytest.mark.parametrize("charge", ["-0", "0-", "-1-"])
def test_a_minus_in_the_charge_is_negative_mode(charge):
    spectra = unknowns({"PEPMASS": 45.034, "CHARGE": charge}).spectra
    assert (spectra.polarity[0], spectra.charge[0]) == (-1, 1)


def test_gnps_gives_the_instrument_in_two_fields():
    unknowns({"PEPMASS": 47.049, "MS_MANUFACTURER": "Thermo", "MS_MASS_ANALYZER": "ftms"})
    assert rows_of(Path("q.mgf"))[0]["instrument_type"] == "ftms; Thermo"


def test_brukers_library():
    head = ["Name: ethanol", "Smiles: CCO", "InstType: ESI-TOF", "InstName: timsTOF", "IonPolarity: neg"]
    peaks = ["Num Peaks: 3", "15.02 10 29.04 500 ", "31.02 1000 ", ""]
    second = ["MSMS: 2", "PreIon: 45.034", "ColEnergy: 15", "ColEnergy2: 40"]
    write("own.library", *head, "MSMS: 1", *peaks, *head, *second, *peaks)
    survey, row = rows_of(Path("own.library"))
    expected = {
        "precursor_mz": 45.034,
        "ionization_mode": "negative",
        "instrument_type": "ESI-TOF; timsTOF",
        "collision_energy_ev": [15, 40],
        "ms2_mzs": [15.02, 29.04, 31.02],
    }
    assert survey["unusable"] == "not_ms2" and {name: row[name] for name in expected} == expected


@pytest.mark.parametrize("name", ["q.txt", "q.msp"])
def test_massbanks_fields_without_an_accession(name):
    record = "RECORD_TITLE: {}\nMS$FOCUSED_ION: PRECURSOR_M/Z {}\nPK$NUM_PEAK: 1\nPK$PEAK: m/z int.\n29.04 5"
    write(name, record.format("MZ:47 | RT:3", 47.049), record.format("b", 46.065))
    assert read_unknowns(Path(name)).molecules.precursor_mz.to_dict() == {"MZ:47 | RT:3": 47.049, "b": 46.065}


@pytest.mark.parametrize(
    ("name", "line"),
    [("a.smi", "{} {}"), ("a.smi", "{}\t{}\t46"), ("a.txt", "{}\t{}"), ("a.csv", "{},{}")],
)
def test_a_list_with_the_id_first(name, line):
    write(name, line.format("17", "CCO"), line.format("a_2", "InChI=1S/CH5N/c1-2/h2H2,1H3"))
    assert read_pool(Path(name))[["name", "smiles"]].to_numpy().tolist() == [["17", "CCO"], ["a_2", "CN"]]


def test_pubchems_links_are_counted_in_any_order_and_other_disorder_is_refused():
    write("CID-SMILES", "2\tCCO", "3\tCCN", "5\tCO", "99\tCN")
    more_than_one_block = [f"8\t{'1' * 1000}"] * 9000
    write("CID-Patent", "5\ta", "2\tb", *more_than_one_block, "2\tc")
    assert read_pool(Path("CID-SMILES"), ["Patent"])["prior.Patent"].fillna(0).tolist() == [2, 0, 1, 0]
    write("CID-SMILES", "2\tCCO")
    Path("CID-Patent").rename("CID-Title")
    with pytest.raises(CasmiError, match="CID-Title is not in order"):
        read_pool(Path("CID-SMILES"))
