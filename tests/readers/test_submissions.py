import subprocess
import sys

import pytest

from casmi_mlflow.chem.keys import has_key
from casmi_mlflow.data import submissions
from casmi_mlflow.runtime.messages import CasmiError

ETHANOL_KEY = "LFQSCWFLJHTTHZ"


@pytest.fixture
def score(tmp_path):
    def run(truth, submission, header="molecule_id,smiles"):
        (tmp_path / "truth.csv").write_text(f"molecule_id,smiles\n{truth}\n", encoding="utf-8")
        (tmp_path / "submission.csv").write_text(f"{header}\n{submission}\n", encoding="utf-8")
        return submissions.score_in_detail(tmp_path / "truth.csv", tmp_path / "submission.csv")

    return run


@pytest.mark.parametrize(
    ("guesses", "rank"),
    [
        ("OCC", 1),
        (" CCN ;  OCC ", 2),
        (";;CCN; ;OCC;", 2),
        ("C1CC;OCC", 2),
        ("CCN;CCN;OCC", 3),
        ("Oc1ccccn1;O=c1cccc[nH]1;OCC", 3),
        ("COC;OCC;CCO", 2),
        (f"{ETHANOL_KEY};OCC", 2),
        ("C;" * 24 + "OCC;;", 25),
    ],
)
def test_ranks(score, guesses, rank):
    assert score("a,CCO", f"a,{guesses}")["mrr"] == 1 / rank


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,CCO\nb, ; ;", "line 3: molecule b has no guesses"),
        ("a,CCO\nb,", "line 3: molecule b has no guesses"),
        ("a,CCO\nb,NaN", "line 3: molecule b has no guesses"),
        ("a,CCO\n,CCN", "line 3: molecule_id is empty"),
        ("a,CCO\na,CCN", "line 3: molecule a is repeated"),
        ("", "no rows"),
    ],
)
def test_rejected_files(score, rows, message):
    with pytest.raises(CasmiError, match=message):
        score("a,CCO", rows)


def test_a_missing_column_is_rejected(score):
    with pytest.raises(CasmiError, match="no smiles column"):
        score("a,CCO", "a", header="molecule_id")


def test_missing_molecules_score_zero_and_unknown_ids_are_reported(score):
    result = score("a,CCO\nb,CCN\nc,CO\nd,CN", "a,CCO\nz,CCN\nc,CC")
    assert [result[name] for name in ("mrr", "molecules", "missing", "unknown_ids")] == [0.25, 4, 2, ["z"]]


def test_any_of_several_truths_matches(score):
    assert score('a,"CCO, CCCN"', "a,C;NCCC;CCO")["mrr"] == 0.5


@pytest.mark.parametrize("truth", ["C1CC", '"CCO,C1CC"', "", "*CC"])
def test_unreadable_truth_is_an_error(score, truth):
    with pytest.raises(CasmiError, match=r"truth\.csv.*molecule a"):
        score(f"a,{truth}", "a,CCO")


def test_a_submission_with_no_readable_guess_is_refused(score):
    with pytest.raises(CasmiError, match=r"No guess in the column smiles .*'CCO,CCN'"):
        score("a,CCO", 'a,"CCO,CCN"')


@pytest.mark.parametrize(
    ("truth", "guess"),
    [
        ("C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"),
        ("C/C=C/C(=O)O", "CC=CC(=O)O"),
        ("Oc1ccccn1", "O=c1cccc[nH]1"),
        ("CC(=O)O", "CC(=O)[O-]"),
        ("CCO", "[2H]OC([H])([H])C"),
    ],
)
def test_case_04_stereo_tautomers_and_hydrogens_do_not_matter(score, truth, guess):
    assert score(f"a,{truth}", f"a,CCN;{guess}")["mrr"] == 0.5


def test_case_04_a_26th_guess_rejects_the_file_and_is_not_cut_off(score):
    with pytest.raises(CasmiError, match="molecule a has 26 guesses"):
        score("a,CCO", "a,CCO" + ";C" * 25)


@pytest.mark.parametrize("key", [ETHANOL_KEY, f"{ETHANOL_KEY}-UHFFFAOYSA-N"])
def test_case_05_inchikeys_in_place_of_smiles(score, key):
    with pytest.raises(CasmiError, match=r"truth\.csv, line 3.*InChIKey"):
        score(f"a,CCO\nb,{key}", "a,CCO")
    with pytest.raises(CasmiError, match=r"submission\.csv holds InChIKeys"):
        score("a,CCO", f"a,{key};{key}")


def test_case_05_fourteen_atoms_are_not_a_key(score):
    assert score("a,CCCCCCCCCCCCCO", "a,OCCCCCCCCCCCCC")["mrr"] == 1


def test_only_possible_matches_are_keyed(monkeypatch):
    keyed = []
    monkeypatch.setattr("casmi_mlflow.chem.keys._key", keyed.append)
    assert not any(has_key(one, ETHANOL_KEY, "CCO") for one in ["CCN", "COC", "CCCO", "C1", "CC=O"])
    assert keyed == ["CC=O"]


def test_scoring_imports_nothing_slow():
    code = "import sys, casmi_mlflow.data.submissions; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split()
    assert not {b"mlflow", b"numba", b"matchms", b"scipy"} & set(loaded)
