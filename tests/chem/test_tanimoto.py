import numpy as np
import pytest
from rdkit import DataStructs

from casmi_mlflow.chem.analogs import find_analogs
from casmi_mlflow.chem.fingerprints import BITS, WORDS, fingerprints, highest_tanimoto, tanimoto
from casmi_mlflow.runtime.messages import CasmiError


def within(library, held_out, threshold):
    return highest_tanimoto(library, held_out) >= threshold


def pack(bits):
    return np.packbits(bits, axis=-1, bitorder="little").view(np.uint64)


def by_rdkit(a, b):
    a, b = ([DataStructs.CreateFromBinaryText(row.tobytes()) for row in rows] for rows in (a, b))
    return np.array([DataStructs.BulkTanimotoSimilarity(vector, b) for vector in a])


@pytest.fixture(scope="module")
def rows():
    """Sparse and dense rows, and noisy copies of them that cover the whole range of similarity."""
    rng = np.random.default_rng(0)
    held_out = rng.random((40, BITS)) < rng.choice([0.005, 0.02, 0.05, 0.4], (40, 1))
    library = held_out[rng.integers(40, size=600)]
    added = rng.random(library.shape) < library.mean(axis=1, keepdims=True) * rng.random((600, 1)) ** 3
    removed = rng.random(library.shape) < rng.random((600, 1)) ** 3
    return pack(library & ~removed | added), pack(held_out)


def test_matrix_and_highest_agree_with_rdkit(rows):
    expected = by_rdkit(*rows)
    np.testing.assert_array_equal(tanimoto(*rows), expected)
    np.testing.assert_array_equal(highest_tanimoto(*rows), expected.max(axis=1))


@pytest.mark.parametrize("threshold", [0.05, 0.3, 0.5, 0.7, 0.9, 1])
def test_within_agrees_with_rdkit(rows, threshold):
    expected = by_rdkit(*rows).max(axis=1) >= threshold
    assert 0 < expected.sum() < len(expected)
    np.testing.assert_array_equal(within(*rows, threshold), expected)


@pytest.mark.parametrize("union", range(10, 260, 10))
def test_the_threshold_itself_counts(union):
    large, at, under = (
        pack(np.arange(BITS)[None] < n) for n in (union, union * 7 // 10, union * 7 // 10 - 1)
    )
    assert within(at, large, 0.7)[0] and within(large, at, 0.7)[0]
    assert not within(under, large, 0.7)[0] and not within(large, under, 0.7)[0]


def test_read_only_and_strided_rows():
    rows = fingerprints(["CCO", "c1ccccc1O", "CCCO", "c1ccccc1N"])
    frozen = np.frombuffer(rows.tobytes(), np.uint64).reshape(rows.shape)
    np.testing.assert_array_equal(tanimoto(frozen, rows[::2]), by_rdkit(rows, rows[::2]))
    np.testing.assert_array_equal(tanimoto(rows, frozen), by_rdkit(rows, rows))
    assert rows.flags.writeable


def test_no_rows_and_no_bits():
    none, blank = np.zeros((0, WORDS), np.uint64), np.zeros((1, WORDS), np.uint64)
    assert tanimoto(none, blank).shape == (0, 1)
    assert tanimoto(blank, blank).tolist() == [[0]]
    assert highest_tanimoto(blank, none).tolist() == [0]
    assert not within(blank, none, 0.7)[0] and not within(blank, blank, 0.7)[0]


def test_bad_arguments_are_refused():
    rows = fingerprints(["CCO"])
    with pytest.raises(ValueError, match="one length"):
        tanimoto(rows, rows[:, :4])
    with pytest.raises(CasmiError, match="tanimoto above 0"):
        find_analogs(["CCO"], ["CCO"], tanimoto=0)
