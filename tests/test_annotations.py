"""A prediction's estimate, its evidence, and the files that it must not lose."""

import html
import json
import os
import re
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from casmi_mlflow import explain, metric_key, predict, score
from casmi_mlflow.data.queries import unknowns_from
from casmi_mlflow.evaluation.given import by_evidence
from casmi_mlflow.evaluation.validation.summary import novel_molecules
from tests.support import DECIDING, artifacts, casmi, mgf, model_folder, write, write_scorer


@pytest.fixture
def standards(demo):
    """Twenty molecules with their truths, as an MGF in the working folder."""

    def write_them(path="test.mgf", ids=None, count=20, adducts=True):
        questions = demo.prepared.questions(DECIDING)
        truths, records = questions.answer_key.smiles[:count], []
        for i, (query, smiles) in enumerate(zip(questions.queries(), truths, strict=False)):
            s = query.spectra[0]
            fields = {
                "NAME": ids[i] if ids else f"q{i}",
                "SMILES": smiles,
                "PEPMASS": s.precursor_mz,
                "RTINSECONDS": 60 + i,
            }
            fields |= {"ADDUCT": s.adduct} if adducts else {"IONMODE": "+" if s.positive else "-"}
            records.append((fields, zip(s.mz, s.intensity, strict=True)))
        Path(path).write_text(mgf(records), encoding="utf-8")
        return truths.tolist()

    return write_them


def test_an_evaluation_fits_on_known_novel_and_emptied_lists(demo):
    run = demo.evaluation()
    guesses, molecules = run.first_guesses, novel_molecules(run).set_index("molecule_id")
    novel = guesses[guesses.scenario == "novel"].set_index("molecule_id")
    assert novel.right.to_dict() == pytest.approx(molecules.hit_1[molecules.candidates > 0].to_dict())
    assert np.exp(novel.log_candidates).round().equals(molecules.candidates[novel.index].astype(float))
    assert not guesses.right[guesses.scenario == "unlisted"].any()
    known = guesses[guesses.scenario == "known"]
    assert set(known.molecule_id) == set(run.known_scores.molecule_id)
    assert known.library_similarity.mean() > 0.3 > novel.library_similarity.mean()


@pytest.mark.slow
def test_tied_guesses_share_their_ranks_and_the_list_says_what_the_first_one_is(demo, project, standards):
    standards(count=1)
    result = predict(demo.settings, scorer="chance", test="test.mgf", out="out.csv")
    (row,) = result.tables["annotations"].itertuples()
    assert str(explain(result, "q0")).count(f"1 to {row.tied + 1} (tied)") == 3
    page = html.unescape((artifacts(result.run_id) / "report.html").read_text(encoding="utf-8"))
    assert re.search(
        rf"<td>q0<td>[^<]*{re.escape(f'{row.smiles}<td>{row.precursor_mz:.4f} {row.adduct}')}", page
    )


@pytest.mark.slow
def test_with_two_adducts_the_list_and_the_drawing_show_one_ion_and_name_it(demo, project):
    mass = demo.prepared.questions(DECIDING).answer_key.mass.iloc[0]
    ions = {"[M+H]+": (mass + 1.00728, 2), "[M+Na]+": (mass + 22.98922, 5)}
    records = [
        ({"NAME": "q", "ADDUCT": adduct, "PEPMASS": mz}, [(60 + 10 * i, 1) for i in range(peaks)])
        for adduct, (mz, peaks) in ions.items()
    ]
    Path("test.mgf").write_text(mgf(records), encoding="utf-8")
    result = predict(demo.settings, scorer="chance", test="test.mgf", out="out.csv")
    page = html.unescape((artifacts(result.run_id) / "report.html").read_text(encoding="utf-8"))
    mz = f"{ions['[M+H]+'][0]:.4f}"
    assert re.findall(r"Query: (\S+) at m/z ([\d.]+)", page) == [("[M+H]+", mz)]
    assert f"<td>{mz} [M+H]+" in page


def test_a_prediction_has_its_estimate_and_evidence_and_can_be_explained(demo, project, standards):
    pool = pd.read_csv(demo.folder / "pool.csv")
    pool.assign(name="=name " + pool.index.astype(str), identifier=[f"DB{i}" for i in pool.index]).to_csv(
        "named.csv"
    )
    run = demo.run("pool.path=named.csv", f"pool.reference={demo.folder / 'pool.csv'}")
    assert set(run.confidence["reliability"]) == {"s_np", DECIDING}
    standards()
    with open("test.mgf", "a", encoding="utf-8") as file:
        file.write(mgf([({"NAME": "none", "PEPMASS": 3000}, [(50, 1)])]))
    result = predict("predict.model=true", from_run=run, test="test.mgf", out="out.csv")
    table = pd.read_csv(result.annotations)
    found, lost = table[:20], table.iloc[20]
    assert lost.problem == "no_candidate" and lost[["smiles", "name", "chance_right"]].isna().all()
    assert found.chance_right.between(0, 1).all() and found.chance_right.nunique() > 5
    assert found.chance_right_if_mostly_unlisted.mean() < found.chance_right.mean()
    assert found.retention_time.tolist() == list(range(60, 80)) and found.mass_error_ppm.abs().max() <= 10
    for row in found.dropna(subset="database_id").itertuples():
        number = int(row.database_id[2:])
        assert row.name == f"'=name {number}" and metric_key(row.smiles) == metric_key(
            pool.canonical_smiles[number]
        )
    assert found.database_id.notna().sum() > 10 and found.library_source.notna().equals(
        found.library_similarity.notna()
    )
    assert {"annotations.csv", "scores.csv", "submission.csv"} <= set(os.listdir(artifacts(result.run_id)))
    page = Path(explain(result, found.molecule_id[found.library_similarity.idxmax()]).out).read_text(
        encoding="utf-8"
    )
    assert "above the nearest training spectrum" in page and "with a chance of" in page

    s = demo.prepared.questions(DECIDING).queries()[0].spectra[0]
    spectrum = {
        "molecule_id": "q0",
        "precursor_mz": s.precursor_mz,
        "adduct": s.adduct,
        "ms2_mzs": s.mz,
        "ms2_normalized_intensities": s.intensity,
    }
    model = mlflow.pyfunc.load_model(str(model_folder(result.run_id)))
    assert model.predict(pd.DataFrame([spectrum])).chance_right[0] == pytest.approx(
        found.chance_right[0], abs=1e-4
    )
    assert model.unwrap_python_model().scorer.power == 3

    other = predict("scorer.power=1", from_run=run, test="test.mgf", out="out.csv")
    assert pd.read_csv(other.annotations).chance_right.isna().all() and "Evaluate this scorer" in str(other)

    standards("own.mgf", count=40)
    out, err = casmi(
        "predict",
        f"from_run={run.run_id}",
        "test=test.mgf",
        "out=out.csv",
        "predict.standards=own.mgf",
        "--json",
    )
    tried = json.loads(out)["standards"]
    assert "without the standards'" in err and tried["molecules"] == 40 and 0 < tried["observed"] < 0.6
    assert not pd.read_csv(result.annotations).chance_right.equals(table.chance_right)


@pytest.mark.slow
def test_the_estimate_counts_a_standard_once_and_does_not_outlive_an_edit(demo, project, standards):
    scorer = write_scorer("def score(query, candidates):\n    return candidates.columns['np_likeness']\n")
    run = demo.run(scorer, "scenarios.known=false")
    standards("once.mgf", count=10)
    standards("again.mgf", ids=[f"again{i}" for i in range(10)], count=10)
    write("twice.mgf", *(Path(name).read_text(encoding="utf-8") for name in ("once.mgf", "again.mgf")))
    command = ["predict", f"from_run={run.run_id}", "--trust", "test=once.mgf", "out=out.csv", "--json"]
    out, err = casmi(*command, "predict.standards=twice.mgf")
    assert json.loads(out)["standards"]["molecules"] == 10 and "has no known molecules" in err
    write(next(project.glob("mine_*.py")), "def score(query, candidates):", "    return candidates.masses")
    assert "another source of mine_" in json.loads(casmi(*command)[0])["no_estimate"]


@pytest.mark.slow
def test_every_output_scores_alike_and_only_the_annotations_are_for_spreadsheets(demo, project, standards):
    ids = ["-1", "=1+1", "NA", "001", "a,b", *map(str, range(7, 22))]
    pd.DataFrame({"molecule_id": ids, "smiles": standards(ids=ids, adducts=False)}).to_csv("truth.csv")
    Path("test.mgf").write_text(
        Path("test.mgf").read_text(encoding="utf-8").replace("NAME=NA", "NAME=x"), encoding="utf-8"
    )
    result = predict(demo.settings, scorer="chiral_count", test="test.mgf", out="out.csv")
    paths = (result.out, result.scores, result.annotations)
    assert (
        len({score("truth.csv", path).mrr for path in paths}) == 1 and score("truth.csv", result.out).mrr > 0
    )
    written = [pd.read_csv(path, dtype=str).molecule_id.unique()[:2].tolist() for path in paths]
    assert written == [["-1", "=1+1"], ["-1", "=1+1"], ["-1", "'=1+1"]]
    assert "give that run as from_run" in str(result)


def test_a_carriage_return_in_an_id_breaks_no_file(demo, project):
    test = pd.read_parquet(demo.folder / "test.parquet").drop_duplicates("molecule_id")[:2]
    test.assign(molecule_id=["a\rb", "c"]).to_parquet("test.parquet")
    result = predict(demo.settings, scorer="chance", test="test.parquet", out="out.csv")
    for path in (result.out, result.scores, result.annotations):
        assert pd.read_csv(path).molecule_id.unique().tolist() == ["a\rb", "c"]


def test_no_command_writes_over_what_it_reads_and_a_bad_out_is_refused_before_the_fit(
    demo, project, standards
):
    standards()
    shutil.copyfile(demo.folder / "pool.csv", "pool.csv")
    write("model_scores.csv", "molecule_id,smiles,score", "q0,C,1")
    write("truth.csv", "molecule_id,smiles", "q0,C")
    before = {path: path.read_bytes() for path in Path().glob("*.csv")}
    refused = {
        ("scorer=table", "scorer.path=model_scores.csv", "out=model.csv"): "would overwrite",
        ("pool.extra=[pool.csv]", "out=./pool.csv"): "would overwrite",
        ("out=x.xlsx",): "Name a CSV file",
        ("out=pool.csv/x.csv",): "cannot be written",
    }
    for settings, message in refused.items():
        _, err = casmi("predict", *demo.settings, "test=test.mgf", *settings, code=2)
        assert message in err and "Fitting" not in err
    assert (
        "would overwrite"
        in casmi("score", "truth.csv", "model_scores.csv", "--per-molecule", "truth.csv", code=2)[1]
    )
    assert "would overwrite" in casmi("ledger", "--html", "mlflow.db", code=2)[1]
    write("e/s_np/sample_submission.csv", "smiles", "C")
    assert (
        "which this command reads"
        in casmi("export", *demo.settings, "pool.extra=[e/s_np/sample_submission.csv]", "out=e", code=2)[1]
    )
    assert before == {path: path.read_bytes() for path in Path().glob("*.csv")}


@pytest.mark.slow
def test_an_interrupted_prediction_goes_on_from_its_last_chunk(demo, project, standards):
    scorer = write_scorer(
        "import os\n"
        "def score(query, candidates):\n"
        "    if query.molecule_id[:-13] == 'q12' and os.path.exists('stop'): raise KeyboardInterrupt\n"
        "    print('asked', query.molecule_id[:-13])\n"
        "    return candidates.columns['np_likeness']\n"
    )
    os.utime(next(project.glob("mine_*.py")), (1, 1))
    standards()
    command = ["predict", *demo.settings, scorer, "test=test.mgf", "out=out.csv", "predict.chunk=5"]
    Path("stop").touch()
    casmi(*command, code=130)
    Path("stop").unlink()
    assert re.findall(r"asked q(\d+)", casmi(*command)[1]) == list(map(str, range(10, 20)))
    resumed = Path("out_annotations.csv").read_bytes()
    assert casmi(*command)[1].count("asked") == 20 and Path("out_annotations.csv").read_bytes() == resumed


def test_the_evidence_finds_adducts_that_the_lists_order_misses(example):
    inputs, spectra = example.inputs(), example.prepared.split.library.spectra
    asked = spectra[spectra.index.isin(example.prepared.split.queries.spectrum)].drop_duplicates("structure")
    asked = asked[asked.adduct.isin(["[M+H]+", "[M+Na]+"])].groupby("adduct", observed=True).head(12)
    peaks = {
        name: column.to_pylist()
        for name, column in inputs.library.peaks(asked.index.to_numpy()).columns().items()
    }
    unknowns = unknowns_from(
        asked[["precursor_mz"]].assign(molecule_id=asked.index, ionization_mode="+", **peaks)
    )
    options = unknowns.readings(inputs.config.predict.adducts)
    chosen = by_evidence(options, unknowns, example.prepared.list_rules.catalogue, None)
    is_right = asked.adduct.astype(str) == [own[0].adduct for own in chosen.values()]
    assert is_right.groupby(asked.adduct, observed=True).sum().min() >= 4 and is_right.sum() > 12
