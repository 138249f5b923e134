import random

import numpy as np
import pytest

from casmi_mlflow import CasmiError, find_analogs
from casmi_mlflow.chem import analogs
from casmi_mlflow.chem.analogs import KEPT, MCES, TANIMOTO, UNDECIDED, AnalogSettings, judge
from casmi_mlflow.runtime.compute import Compute

ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"
SALICYLIC_ACID = "O=C(O)c1ccccc1O"  # aspirin less two single bonds and a double: distance 4
OCTADECANE = "C" * 18
PIECES = ["C", "CC", "C(C)", "C(=O)", "N", "O", "C(O)", "c1ccc(cc1)", "C1CCC(CC1)", "c1cnc(cc1)", "C=C"]


def settings(**changes):
    usual = {"mces": 10, "tanimoto": 0.7, "max_nodes": 100_000, "resolve_undecided": False}
    return AnalogSettings(**usual | changes)


def status(groups, library, checkpoints=None, workers=1, **changes):
    return judge(groups, library, settings(**changes), Compute(workers=workers), checkpoints)


@pytest.fixture(scope="module")
def structures():
    rng = random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(4, 8))) for _ in range(100)]
    return [texts[:4], texts[4:10]], texts


def test_each_group_is_judged_apart_and_tanimoto_comes_first():
    found = status([[ASPIRIN], [OCTADECANE], []], [ASPIRIN, SALICYLIC_ACID, "C" * 19])
    assert found.dtype == np.int8
    assert found.tolist() == [[TANIMOTO, MCES, KEPT], [KEPT, KEPT, TANIMOTO], [KEPT] * 3]


def test_thresholds_and_switches():
    library = [ASPIRIN, SALICYLIC_ACID]
    assert find_analogs([ASPIRIN], library, mces=4, tanimoto=None).tolist() == [True, False]
    assert find_analogs([ASPIRIN], library, mces=4.1, tanimoto=None).tolist() == [True, True]
    assert find_analogs([ASPIRIN], library, mces=None).tolist() == [True, False]
    assert find_analogs([ASPIRIN], library, mces=None, tanimoto=0.3).tolist() == [True, True]
    assert find_analogs([ASPIRIN], library, mces=None, tanimoto=None).tolist() == [False, False]


@pytest.mark.parametrize(("mces", "tanimoto"), [(0.5, None), (None, 1)])
def test_a_salt_is_judged_by_its_largest_fragment(mces, tanimoto):
    salt = f"CCN.{ASPIRIN}"
    assert find_analogs([salt], [ASPIRIN, "CCN"], mces, tanimoto).tolist() == [True, False]
    assert find_analogs([ASPIRIN], [salt], mces, tanimoto).tolist() == [True]


def test_empty_bondless_and_array_inputs():
    assert find_analogs([], [ASPIRIN]).tolist() == [False]
    assert find_analogs([ASPIRIN], []).shape == (0,)
    assert find_analogs(np.array(["O"]), iter(["[Na+]", "CC", ASPIRIN])).tolist() == [True, True, False]


@pytest.mark.parametrize("bad", ["C1CC", "", None, float("nan"), "C" * 501])
def test_an_unreadable_smiles_is_named(bad):
    for held_out, library in (([bad], [ASPIRIN]), ([ASPIRIN], [ASPIRIN, bad])):
        with pytest.raises(CasmiError, match=f"Cannot read {str(bad)!r}"):
            find_analogs(held_out, library)


@pytest.mark.parametrize("bad", [{"mces": 0}, {"mces": float("nan")}, {"tanimoto": 0}, {"tanimoto": 70}])
def test_bad_thresholds_are_refused(bad):
    with pytest.raises(CasmiError, match="must be above 0"):
        find_analogs([ASPIRIN], [ASPIRIN], **bad)


def test_a_bare_string_is_not_read_as_a_list_of_letters():
    with pytest.raises(CasmiError, match="in a list"):
        find_analogs("CCO", [ASPIRIN])


def test_order_chunks_and_workers_do_not_matter(structures, monkeypatch):
    groups, library = structures
    expected = status(groups, library, max_nodes=8)
    assert set(expected.ravel()) == {KEPT, TANIMOTO, MCES, UNDECIDED}
    order = np.random.default_rng(0).permutation(len(library))
    monkeypatch.setattr(analogs, "_CHUNK", 7)
    found = status([group[::-1] for group in groups], [library[i] for i in order], workers=2, max_nodes=8)
    np.testing.assert_array_equal(found, expected[:, order])


def test_a_group_finds_what_its_members_find(structures):
    groups, library = structures
    members = status([[text] for text in groups[1]], library)
    np.testing.assert_array_equal(status(groups, library)[1] != KEPT, (members != KEPT).any(axis=0))


def test_undecided_counts_as_an_analog_until_the_ilp_resolves_it(structures, monkeypatch):
    groups, library = structures[0][:1], structures[1][:40]
    exact, rough = status(groups, library), status(groups, library, max_nodes=1)
    assert set(exact[rough == UNDECIDED]) == {KEPT, MCES}
    np.testing.assert_array_equal(status(groups, library, max_nodes=1, resolve_undecided=True), exact)
    monkeypatch.setattr(analogs, "MAX_NODES", 1)
    assert find_analogs(groups[0], library)[rough[0] == UNDECIDED].all()


def test_an_interrupted_run_resumes(structures, monkeypatch, tmp_path):
    groups, library = structures
    expected = status(groups, library)
    path, judged, judge_chunk = tmp_path / "analogs.sqlite", [], analogs._judge_chunk

    def interrupted_once(job, chunk):
        judged.append(library.index(chunk[0]))
        if len(judged) == 3:
            raise KeyboardInterrupt
        return judge_chunk(job, chunk)

    monkeypatch.setattr(analogs, "_CHUNK", 30)
    monkeypatch.setattr(analogs, "_judge_chunk", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        status(groups, library, path)
    for _ in range(2):
        np.testing.assert_array_equal(status(groups, library, path), expected)
    assert judged == [0, 30, 60, 60, 90]


def test_checkpoints_answer_only_their_own_question(structures, tmp_path):
    groups, library = structures
    path = tmp_path / "analogs.sqlite"
    first = status(groups, library, path)
    assert (status(groups, library, path, mces=3) != first).any()
    np.testing.assert_array_equal(status(groups[::-1], library, path), first[::-1])
    np.testing.assert_array_equal(status(groups, library[::-1], path), first[:, ::-1])
