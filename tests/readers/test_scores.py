import pandas as pd
import pytest

from casmi_mlflow.data.readers.scores import read_formulas, read_scores
from casmi_mlflow.runtime.messages import CasmiError


def scores(tmp_path, *values):
    path = tmp_path / "scores.tsv"
    rows = "".join(f"m{i}\tCCO\t{value}\n" for i, value in enumerate(values))
    path.write_text("molecule\tsmiles\tscore\n" + rows, encoding="utf-8")
    return read_scores(path)["score"].tolist()


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234,5", "2"], [1234.5, 2]),
        (["1,5E-3", "\N{MINUS SIGN}2"], [0.0015, -2]),
        (["1.234", "0.1234567890123456789"], [1.234, 0.1234567890123456789]),
    ],
)
def test_the_column_decides_the_decimal_mark(tmp_path, written, expected):
    assert scores(tmp_path, *written) == expected


@pytest.mark.parametrize("written", [["1,234", "2"], ["0,5", "0.5"]])
def test_an_ambiguous_comma_is_refused(tmp_path, written):
    with pytest.raises(CasmiError, match=f"line 2: the comma in score '{written[0]}'"):
        scores(tmp_path, *written)


@pytest.mark.parametrize("value", ["", "NaN", "n/a", "inf", "-Infinity"])
def test_a_score_that_is_not_finite_names_the_molecule(tmp_path, value):
    with pytest.raises(CasmiError, match="line 3: molecule m1"):
        scores(tmp_path, "1", value)


def test_text_in_place_of_a_score(tmp_path):
    with pytest.raises(CasmiError, match="line 2: score 'high' is not a number"):
        scores(tmp_path, "high")


def test_typed_parquet_with_whole_inchikeys(tmp_path):
    table = pd.DataFrame({"molecule": [7], "InChIKey": ["LFQSCWFLJHTTHZ-UHFFFAOYSA-N"], "score": [1 / 3]})
    table.to_parquet(tmp_path / "a.parquet")
    assert read_scores(tmp_path / "a.parquet").to_numpy().tolist() == [["7", "LFQSCWFLJHTTHZ", 1 / 3]]


@pytest.mark.parametrize("text", ["id,formula\nm,CH4O\nm,CH5N\n", "id,formula,rank\nm,CH5N,10\nm,CH4O,2\n"])
def test_formulas_without_scores_come_in_rank_order(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    table = read_formulas(tmp_path / "a.csv")
    assert list(table) == ["molecule_id", "formula", "score"]
    assert table["formula"].tolist() == ["CH4O", "CH5N"]
    assert table["score"].isna().all()
