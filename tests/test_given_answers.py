"""Files of answers and candidates must reach the right molecule, and never give the truth away."""

import json

import numpy as np
import pytest

from casmi_mlflow import CasmiError, benchmark
from casmi_mlflow.data.readers.massspecgym import read_candidate_lists
from casmi_mlflow.data.readers.scores import read_scores
from casmi_mlflow.data.submissions import score_in_detail
from tests.support import casmi, mgf, write

ISOMERS = ["CCCCO", "CCC(C)O", "CC(C)CO", "CCOCC"]
KETO, ENOL = "CC(=O)CC(C)=O", "CC(O)=CC(C)=O"


def test_the_order_of_a_tables_tied_rows_earns_nothing(project):
    names = [f"q{number}" for number in range(40)]
    write("truth.csv", "molecule_id,smiles", *(f"{name},{ISOMERS[0]}" for name in names))
    results = []
    for order in (ISOMERS, ISOMERS[::-1]):
        write(
            "tied.csv", "molecule_id,smiles,score", *(f"{name},{text},0" for name in names for text in order)
        )
        results.append(benchmark("scorer=table", "scorer.path=tied.csv", test="truth.csv")["de_novo"])
    assert results[0] == results[1] and 0.2 < results[0]["tanimoto_1"] < 0.7


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["12_input_7", "7_input_12", "1_input_99"], ["7", "12", "1_input_99"]),
        (["7_12_results", "12_results", "7_results"], ["7_12", "12", "7"]),
    ],
)
def test_a_tools_counter_is_not_taken_for_a_numeric_id(tmp_path, files, expected):
    for score, name in enumerate(files):
        write(tmp_path / f"{name}.csv", "smiles,score", f"CCO,{score}")
    assert read_scores(tmp_path, {"1", "7", "12"}).sort_values("score").molecule_id.tolist() == expected


def test_two_results_that_fit_one_id_are_refused(tmp_path):
    for name in ("0_first_7", "1_second_7"):
        write(tmp_path / f"{name}.csv", "smiles,score", "CCO,1")
    with pytest.raises(CasmiError, match="both fit the id '7'"):
        read_scores(tmp_path, {"7"})


@pytest.mark.parametrize("header", ["smiles,predicted_smiles", "true_smiles,smiles", "smiles,guesses"])
def test_a_column_of_truths_beside_the_guesses_is_not_scored(tmp_path, header):
    write(path := tmp_path / "both.csv", f"molecule_id,{header}", "a,CCO,COC;CCO")
    assert score_in_detail(path, path)["mrr"] == 0.5


def test_a_score_table_whose_smiles_is_the_querys_is_refused(tmp_path):
    rows = ["a,CCO,LCGLNKUTAGEVQW,2", "a,CCO,LFQSCWFLJHTTHZ,1"]
    write(path := tmp_path / "scores.csv", "molecule_id,smiles,candidate_key,score", *rows)
    with pytest.raises(CasmiError, match="several keys but one SMILES"):
        read_scores(path)


def test_score_resamples_structures_and_not_their_spectra(tmp_path):
    rows = [(f"s{i}", "C" * (1 + i % 10) + "O") for i in range(200)]
    write(truth := tmp_path / "truth.csv", "molecule_id,smiles", *map(",".join, rows))
    write(half := tmp_path / "half.csv", "molecule_id,smiles", *map(",".join, rows[::2]))
    scored = json.loads(casmi("score", truth, half, "--json")[0])
    assert scored["se"] == pytest.approx(0.5 / np.sqrt(10), rel=0.05)
    assert (scored["mrr_low"], scored["mrr_high"]) == pytest.approx((0.2, 0.8))


@pytest.mark.parametrize(("truths_score", "expected"), [(3, 1), (0, 1 / 3)])
def test_under_the_plain_key_a_table_tells_tautomers_apart(project, truths_score, expected):
    write("truth.csv", "molecule_id,smiles", f"a,{KETO}")
    write("lists.json", json.dumps({"a": [KETO, ENOL, "CCCC(=O)C=O"]}))
    write("mine.csv", "id,smiles,score", f"a,{KETO},{truths_score}", f"a,{ENOL},2", "a,CCCC(=O)C=O,1")
    settings = ["benchmark.identity=inchikey14", "benchmark.candidates=lists.json", "scorer.path=mine.csv"]
    assert benchmark("scorer=table", settings, test="truth.csv")["mrr"] == pytest.approx(expected)


def test_the_plain_key_keeps_a_pools_tiers_and_the_order_of_a_test_file_changes_nothing(demo, project):
    truths, queries = demo.prepared.split.of("s_tims").head(6), demo.prepared.questions("s_tims").queries()
    records = [
        (
            {"NAME": query.molecule_id, "SMILES": smiles, "PEPMASS": s.precursor_mz, "ADDUCT": s.adduct},
            list(zip(s.mz, s.intensity, strict=True)),
        )
        for query, smiles in zip(queries, truths.smiles, strict=False)
        for s in query.spectra[:1]
    ]
    for order in (records, records[::-1]):
        write("test.mgf", mgf(order))
        result = benchmark(demo.settings, "benchmark.identity=inchikey14", scorer="chance", test="test.mgf")
        assert result["library_only"] == 1
    assert "same candidates" not in casmi("table")[1]


def test_each_molecule_gets_its_own_candidates_first(tmp_path):
    flat, left, right = "CC(N)C(=O)O", "C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"
    write(path := tmp_path / "lists.json", json.dumps({flat: ["C"], left: ["CC"], "named": ["CCC"]}))
    found = read_candidate_lists(path, {"a": flat, "b": left, "c": right, "named#2": "CCO"})
    assert found == {"a": ["C"], "b": ["CC"], "c": ["CC"], "named#2": ["CCC"]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,CCCCO,1", "answers no query.*'b'.*'a'.* is Query"),
        ("a,CCN,1", "matches no candidate.*'CCN' in the column SMILES, where '[A-Z]{14}'"),
    ],
)
def test_a_table_that_matches_nothing_is_refused(project, row, message):
    write("truth.csv", "molecule_id,smiles", f"a,{ISOMERS[0]}")
    write("lists.json", json.dumps({"a": ISOMERS}))
    write("mine.csv", "Query,SMILES,score", row)
    with pytest.raises(CasmiError, match=message):
        benchmark("scorer=table", "benchmark.candidates=lists.json", "scorer.path=mine.csv", test="truth.csv")
