"""Given test sets, other tools' results, de novo metrics and tables for a paper."""

import json
import shutil
import subprocess
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

from casmi_mlflow import CasmiError, benchmark, compare, explain, ledger, mces_distance, reproduce, table
from casmi_mlflow.chem.mces.decision import within_by_ilp
from casmi_mlflow.comparison.league import holm
from casmi_mlflow.stats.bootstrap import bca_interval
from tests.support import DECIDING, casmi, mgf, write

ISOMERS = ["CCCCO", "CCC(C)O", "CC(C)CO", "CC(C)(C)O", "CCOCC", "CCCOC"]


@pytest.fixture
def gym(demo, project):
    """MassSpecGym's layout. Each list has its truth first, and written in a style of its own."""
    train = pd.read_parquet(demo.folder / "train.parquet")
    train = train[
        train.ingest_lib.isin(["gnps", "enveda-np-examples"])
        & (train.adduct == "[M+H]+")
        & (train.num_peaks > 0)
    ]
    molecules = demo.prepared.split.of(DECIDING).head(30)
    keys = train.normalized_smiles.map(demo.view().metric_keys(train.normalized_smiles.tolist()))
    train, keys = train[keys != ""], keys[keys != ""]
    styled = {
        row.key: Chem.MolToSmiles(Chem.MolFromSmiles(row.smiles), allHsExplicit=True)
        for row in molecules.itertuples()
    }
    joined = {
        name: train[column].map(lambda values: ",".join(map(str, values)))
        for name, column in (("mzs", "ms2_mzs"), ("intensities", "ms2_normalized_intensities"))
    }
    rows = pd.DataFrame(
        {"identifier": [f"ID{i:05}" for i in range(len(train))], **joined}, train.index
    ).assign(
        smiles=keys.map(styled).fillna(train.normalized_smiles),
        precursor_mz=train.precursor_mz,
        adduct=train.adduct,
        fold=np.where(keys.isin(styled), "test", "train"),
    )
    rows.to_csv("gym.tsv", sep="\t", index=False)
    pool = demo.prepared.pool
    lists = {}
    for row in molecules.itertuples():
        others = pool.structures.iloc[pool.members[row.molecule_id]]
        lists[styled[row.key]] = [styled[row.key], *others.smiles[others.key != row.key]]
    Path("lists.json").write_text(json.dumps(lists), encoding="utf-8")
    settings = [
        "benchmark=massspecgym",
        "test=gym.tsv",
        "benchmark.candidates=lists.json",
        f"cache_dir={demo.cache}",
        "bootstrap.resamples=2000",
    ]
    return settings, rows[rows.fold == "test"], lists


@pytest.mark.slow
def test_neither_the_order_nor_the_style_of_a_list_reaches_a_scorer(gym):
    settings, test, lists = gym
    chance = np.mean([min(5 / len(lists[smiles]), 1) for smiles in test.smiles])
    constant = benchmark(settings, scorer="chance")
    assert (
        constant["massspecgym"]["hit_rate_5"]["value"] == pytest.approx(chance) and not constant["simulated"]
    )
    assert constant["mrr"] == pytest.approx(constant["blind"]["chance"]) and constant["molecules"] == len(
        test
    )
    first = benchmark(settings, scorer=lambda query, candidates: -np.arange(len(candidates)))
    assert abs(first["mrr"] - constant["mrr"]) < 3 * first["se"] and first["times_scored"] == 2
    styled = benchmark(
        settings,
        scorer=lambda query, candidates: ["[CH3]" in text or "[cH]" in text for text in candidates.smiles],
    )
    assert styled["mrr"] == pytest.approx(constant["mrr"])


class Spy:
    def fit(self, training):
        Spy.trained = set(training.structures.key)

    def score(self, query, candidates):
        return candidates.columns["np_likeness"] + candidates.fingerprints[:, 0] % 97 / 1e6


@pytest.mark.slow
def test_hit_rates_and_intervals_agree_with_an_independent_calculation(gym):
    settings, _, _ = gym
    result = benchmark(settings, scorer=Spy)
    molecules, scores = result.tables["molecules"].set_index("molecule_id"), result.tables["scores"]
    assert (
        Spy.trained
        and not Spy.trained & set(molecules.metric_key)
        and result["leakage"]["own_spectra"]["molecules"] == 0
    )
    hits = {}
    for name, own in scores.groupby("molecule_id"):
        ranks = scipy.stats.rankdata(-own.score, "min"), scipy.stats.rankdata(-own.score, "max")
        low, high = (rank[(own.key == molecules.key[name]).to_numpy()][0] for rank in ranks)
        hits[name] = np.mean(np.arange(low, high + 1) <= 5)
    hits, ours = pd.Series(hits), result["massspecgym"]["hit_rate_5"]
    assert ours["value"] == pytest.approx(hits.mean())
    per_structure = hits.groupby(molecules.key).agg(["sum", "size"]).to_numpy().T
    theirs = scipy.stats.bootstrap(
        per_structure,
        lambda sums, sizes, axis: sums.sum(axis) / sizes.sum(axis),
        paired=True,
        method="percentile",
        rng=0,
    )
    assert (ours["low"], ours["high"]) == pytest.approx(theirs.confidence_interval, abs=0.025)
    assert ours["se"] == pytest.approx(theirs.standard_error, rel=0.07)
    assert 0 < result["massspecgym"]["mces_1"]["value"] < 100


def test_the_bca_interval_is_scipys():
    values = np.random.default_rng(0).exponential(size=200).round(1)
    theirs = scipy.stats.bootstrap([values], np.mean, confidence_level=0.99, n_resamples=40_000, rng=0)
    assert bca_interval(values, 0.99, 40_000, 0) == pytest.approx(theirs.confidence_interval, abs=0.006)


@pytest.mark.slow
def test_leakage_is_reported_and_can_be_purged_and_a_benchmark_has_no_title(demo, project):
    task, truths = demo.prepared.questions(DECIDING), demo.prepared.split.of(DECIDING)
    records = [
        (
            {"NAME": f"q{i}", "SMILES": smiles, "PEPMASS": s.precursor_mz, "ADDUCT": s.adduct},
            zip(s.mz, s.intensity, strict=True),
        )
        for i, (query, smiles) in enumerate(zip(task.queries()[:12], truths.smiles, strict=False))
        for s in query.spectra
    ]
    records += [
        ({"NAME": "no peaks", "SMILES": "CCCCCCCCCCCCCCCCCCCCCCBr", "PEPMASS": 47}, []),
        ({"NAME": "no truth", "SMILES": "C1", "PEPMASS": 47}, [(30, 1)]),
    ]
    Path("test.mgf").write_text(mgf(records), encoding="utf-8")
    leaky = benchmark(demo.settings, test="test.mgf", scorer="library")
    assert (
        leaky["molecules"],
        sum(leaky["unusable"].values()),
        leaky["leakage"]["own_spectra"]["molecules"],
    ) == (14, 2, 12)
    assert (
        leaky["leakage"]["own_spectra"]["mrr"] == pytest.approx(leaky["mrr"] * 14 / 12) and leaky["mrr"] > 0.7
    )
    purged = benchmark(demo.settings, "benchmark.purge=true", test="test.mgf", scorer="library")
    assert purged["leakage"]["clean"]["molecules"] == 13 and purged["mrr"] <= purged["blind"]["chance"] + 1e-9
    with pytest.raises(CasmiError, match="is a benchmark"):
        compare(purged, leaky)
    assert reproduce(purged, f"cache_dir={demo.cache}")["reproduced"]
    assert "THE TRUTH" in Path(explain(purged, "q3")["out"]).read_text(encoding="utf-8")


def tools_results():
    """In each, the truth of a is second behind a repeated rival, b's ties for first, and c has no answer."""
    write("truth.csv", "molecule_id,smiles", *(f"{name},{ISOMERS[0]}" for name in "abc"))
    lists = {
        "a": [("CC[C@H](C)O", 9), ("CC[C@@H](C)O", 8), ("OCCCC", 7), (ISOMERS[2], 1)],
        "b": [(ISOMERS[4], 5), ("C(O)CCC", 5)],
        "c": [],
    }
    rows = [(name, *row) for name, own in lists.items() for row in own]
    write(
        "sirius6.tsv",
        "CSI:FingerIDScore\tSiriusScore\tsmiles\tmappingFeatureId",
        *(f"{s - 99}\t1\t{text}\t{name}" for name, text, s in rows),
    )
    write(
        "msfinder.txt",
        "File name\tTitle\tTotal score\tSMILES",
        *(f"{name}.mat\tUnknown\t{s}\t{text}" for name, text, s in rows),
    )
    write(
        "keys.csv",
        "id,InChIKey,score",
        *(f"{name},{Chem.MolToInchiKey(Chem.MolFromSmiles(text))},{s}" for name, text, s in rows),
    )
    for name, own in lists.items():
        inchis = [(Chem.MolToInchi(Chem.MolFromSmiles(text)), s) for text, s in own]
        write(
            f"metfrag/{name}_results.csv",
            "FragmenterScore,InChI,Score",
            *(f'1,"{text}",{s}' for text, s in inchis),
        )
        write(f"cfm/{name}.txt", *(f"{i} {s / 10} id{i} {text}" for i, (text, s) in enumerate(own, 1)))
        write(
            f"sirius4/0_input_{name}/structure_candidates.tsv",
            "CSI:FingerIDScore\tsmiles",
            *(f"{s}\t{text}" for text, s in own),
        )
        write(f"sirius4/0_input_{name}/formula_candidates.tsv", "molecularFormula", "C4H10O")


@pytest.mark.parametrize("path", ["sirius6.tsv", "sirius4", "msfinder.txt", "metfrag", "cfm", "keys.csv"])
def test_a_tools_results_are_scored_as_they_come(project, path):
    tools_results()
    expected = (1 / 2 + 3 / 4 + 0) / 3
    scored = json.loads(casmi("score", "truth.csv", path, "--json", "--per-molecule", "ranks.csv")[0])
    assert (scored["mrr"], scored["missing"]) == (pytest.approx(expected), 1)
    assert pd.read_csv("ranks.csv").rr.tolist() == [0.5, 0.75, 0]
    if path in ("sirius4", "keys.csv"):
        result = benchmark("scorer=table", f"scorer.path={path}", test="truth.csv")
        assert (result["mrr"], result["unanswered"], result["leakage"]) == (pytest.approx(expected), 1, None)
        assert result["blind"] == {"chance": pytest.approx((11 / 18 + 3 / 4) / 3)} and not result["simulated"]


@pytest.mark.slow
def test_de_novo_metrics_follow_massspecgym_and_identity_can_be_the_plain_key(project):
    keto, enol = "CC(=O)CC(C)=O", "CC(O)=CC(C)=O"
    write("truth.csv", "molecule_id,smiles", f"a,{keto}", f"b,{ISOMERS[0]}", f"c,{ISOMERS[0]}")
    write("mine.csv", "molecule_id,smiles", f"a,{enol}", f"b,C1CC(;{ISOMERS[4]};{ISOMERS[1]}")
    settings = ["scorer=submission", "scorer.path=mine.csv", "test=truth.csv"]
    result = benchmark(settings)
    assert result["hit_1"] == pytest.approx(1 / 3)
    assert reproduce(result)["reproduced"]
    plain = benchmark(settings, "benchmark.identity=inchikey14")
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)

    def similarity(*pair):
        return DataStructs.TanimotoSimilarity(
            *(generator.GetFingerprint(Chem.MolFromSmiles(s)) for s in pair)
        )

    best = max(similarity(ISOMERS[0], ISOMERS[i]) for i in (1, 4))
    assert plain["hit_1"] == 0 and plain["de_novo"] == pytest.approx(
        {
            "tanimoto_1": similarity(keto, enol) / 3,
            "tanimoto_10": (similarity(keto, enol) + best) / 3,
            "mces_1": (2 + 100 + 100) / 3,
            "mces_10": (2 + 2 + 100) / 3,
        }
    )


def test_mces_distance_is_myopic_mces(example):
    from myopic_mces import MCES

    smiles = (
        example.prepared.split.library.structures.query("mass < 210").sort_values("mass").smiles.to_numpy()
    )
    first = np.random.default_rng(0).integers(len(smiles) - 3, size=12)
    pairs = [
        *zip(smiles[first], smiles[first + 3], strict=True),
        ("CC(=O)[O-].[Na+]", "CCO"),
        ("CC", "CC"),
        ("C" * 30, "OO"),
    ]
    for threshold in (15, 6):
        theirs = [
            MCES(
                a,
                b,
                threshold=threshold,
                solver="PULP_CBC_CMD",
                solver_options={"msg": 0},
                always_stronger_bound=True,
            )[1]
            for a, b in pairs
        ]
        assert mces_distance(*zip(*pairs, strict=True), threshold=threshold) == pytest.approx(theirs)
    with pytest.raises(CasmiError, match="Cannot read 'C1'"):
        mces_distance(["C1"], ["C"])


def test_mces_distance_equals_every_reference_value(real_data):
    pairs = pd.read_csv(real_data / "vectors" / "mces_pairs.tsv", sep="\t")
    assert np.minimum(mces_distance(pairs.smiles_a, pairs.smiles_b), 15) == pytest.approx(
        np.minimum(pairs.distance, 15)
    )


@pytest.mark.parametrize("nodes", [1, 20])
def test_a_search_that_runs_out_of_budget_ends_at_the_same_distance(example, monkeypatch, nodes):
    structures = example.prepared.split.library.structures.query("mass < 210").sort_values("mass")
    smiles = structures.smiles.to_numpy()
    first = np.random.default_rng(1).integers(len(smiles) - 1, size=12)
    searched = mces_distance(smiles[first], smiles[first + 1])
    solver = Mock(wraps=within_by_ilp)
    monkeypatch.setattr("casmi_mlflow.chem.mces.decision.within_by_ilp", solver)
    monkeypatch.setattr("casmi_mlflow.chem.mces.distance._MAX_NODES", nodes)
    assert mces_distance(smiles[first], smiles[first + 1]).tolist() == searched.tolist()
    assert solver.called


def test_holm_matches_its_definition():
    p = np.random.default_rng(0).random(8) ** 4
    for alpha in (0.01, 0.05, 0.3):
        ordered = np.sort(p)
        passes = np.cumprod(ordered <= alpha / np.arange(8, 0, -1)).sum()
        assert (holm(p) <= alpha).sum() == passes


NAMES = ["50% _of_ <b>&$x^2#", "=cmd|{\\input{x}} é 字", "[plain]"]


@pytest.mark.renders
@pytest.mark.slow
def test_a_table_ranks_tests_and_typesets_its_names_as_text(project):
    truths = [f"{'C' * n}O" for n in range(2, 42)]
    write("truth.csv", "molecule_id,smiles", *(f"m{i},{text}" for i, text in enumerate(truths)))
    for name, right in zip(NAMES, (20, 36, 18), strict=True):
        write(
            "mine.csv",
            "molecule_id,smiles",
            *(f"m{i},{text if i < right else 'N'}" for i, text in enumerate(truths)),
        )
        benchmark("scorer=submission", "scorer.path=mine.csv", test="truth.csv", run_name=name)
    result = table(out="paper")
    best, second, _ = result["rows"]
    assert [row["name"] for row in result["rows"]] == [NAMES[1], NAMES[0], NAMES[2]] and not best["champion"]
    assert (second["delta"], second["wins"], second["losses"]) == (pytest.approx(-0.4), 0, 16)
    assert second["delta_se"] == pytest.approx(np.sqrt(0.4 * 0.6 / 40), rel=0.05)
    assert second["p_holm"] == pytest.approx(2 * second["p"]) and not ledger()["entries"]
    assert pd.read_csv("paper/table.csv").name[0] == f"'{NAMES[1]}"
    markdown = casmi("table", *NAMES, "--format", "markdown")[0]
    assert (
        "<b>" not in markdown
        and len({line.replace("\\|", "").count("|") for line in markdown.splitlines()}) == 1
    )
    assert all(
        "[plain]" in Path(f"paper/{name}.svg").read_text(encoding="utf-8") for name in ("top_k", "forest")
    )
    assert "\\input{x}" not in Path("paper/table.tex").read_text(encoding="utf-8")
    if shutil.which("pdflatex"):
        write("paper/main.tex", r"\documentclass{article}\begin{document}\input{table}\end{document}")
        subprocess.run(
            ["pdflatex", "-halt-on-error", "-no-shell-escape", "main"],
            cwd="paper",
            check=True,
            stdin=subprocess.DEVNULL,
        )
