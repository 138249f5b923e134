"""Pools that stay on disk, priors and shortlists."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem.rdMolDescriptors import CalcExactMolWt, CalcMolFormula

from casmi_mlflow import CasmiError, predict
from casmi_mlflow.chem.graph_hashes import graph_hashes
from casmi_mlflow.chem.keys import parse, skeleton, working_mass
from casmi_mlflow.data import database, pool_index
from casmi_mlflow.data.database import open_database
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.scorers.blind import Blind
from casmi_mlflow.scorers.fusion import Fusion
from casmi_mlflow.tracking.model import Model
from tests.support import DECIDING, model_folder, verdict

ODD = [
    "CC(=O)[O-]",
    "C[N+](C)(C)CCO",
    "[13CH3]CO",
    "CC(=O)[O-].[Na+]",
    "O=[N+]([O-])c1ccccc1",
    "[Ca+2].[Cl-]",
]


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(database, "LARGE", 50)
    monkeypatch.setattr(pool_index, "RUN_ROWS", 200)
    for module in (database, pool_index):
        monkeypatch.setattr(module, "GROUP_ROWS", 16)
    chunks = pool_index.pool_chunks
    monkeypatch.setattr(
        pool_index,
        "pool_chunks",
        lambda *given: (table[i : i + 70] for table in chunks(*given) for i in range(0, len(table), 70)),
    )


@pytest.fixture(scope="module")
def rows(demo):
    smiles = [*demo.database.table.smiles.sample(700, random_state=0), *ODD]
    mols = list(map(parse, smiles))
    counts = np.random.default_rng(0).integers(5, size=len(smiles))
    return pd.DataFrame(
        {
            "smiles": smiles,
            "formula": map(CalcMolFormula, mols),
            "exact_mass": map(CalcExactMolWt, mols),
            "cited": counts,
        }
    )


def write_pubchem(rows, folder):
    rows = rows.assign(cid=rows.index + 1)
    links = rows.loc[rows.index.repeat(rows.cited), ["cid", "cid"]]
    files = {
        "SMILES": rows[["cid", "smiles"]],
        "Mass": rows[["cid", "formula", "exact_mass"]][5:],
        "PMID": links,
    }
    for name, table in files.items():
        table.to_csv(folder / f"CID-{name}.gz", sep="\t", header=False, index=False)
    return folder / "CID-SMILES.gz"


@pytest.mark.parametrize("form", ["formula", "exact_mass", "neither", "parquet", "pubchem"])
def test_a_window_of_the_store_is_that_of_a_plain_scan(rows, tmp_path, large, form):
    path, prior = tmp_path / "pool.csv", "cited"
    rows[["smiles", "cited", *({form} & set(rows))]].to_csv(path, sep=";", index=False)
    if form == "parquet":
        rows.to_parquet(path := tmp_path / "pool.parquet")
    elif form == "pubchem":
        path, prior = write_pubchem(rows, tmp_path), "PMID"
    store, masses = open_database(path, Resources(tmp_path), [prior]), rows.smiles.map(working_mass)
    random = np.random.default_rng(1)
    for count in (1, 2, 5, 30, len(ODD) + 200):
        centres = random.choice(masses, count) if count < 100 else masses[-count:].to_numpy()
        low, high = centres - random.uniform(1e-4, 2, count), centres + random.uniform(1e-4, 2, count)
        found, expected = store.within(low, high), rows[[((low <= m) & (m <= high)).any() for m in masses]]
        assert sorted(zip(found.smiles, found[f"prior.{prior}"].fillna(0), strict=True)) == sorted(
            zip(expected.smiles, expected.cited, strict=True)
        )
    assert store.table.empty


def test_pubchems_files_are_read_when_they_are_small_too(rows, tmp_path):
    table = open_database(write_pubchem(rows, tmp_path), Resources(tmp_path), ["PMID"]).table
    assert table["prior.PMID"].fillna(0).tolist() == rows.cited.tolist() and table.id[0] == "CID:1"


def test_average_masses_are_refused_and_an_interrupted_index_goes_on(rows, tmp_path, large, monkeypatch):
    rows.drop(columns="formula").assign(exact_mass=rows.exact_mass * 1.0006).to_csv(tmp_path / "bad.csv")
    with pytest.raises(CasmiError, match="Give monoisotopic masses"):
        open_database(tmp_path / "bad.csv", Resources(tmp_path))
    rows.to_csv(tmp_path / "pool.csv")
    weighed, calls = pool_index._weighed, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return weighed(*arguments)

    monkeypatch.setattr(pool_index, "_weighed", interrupted)
    with pytest.raises(KeyboardInterrupt):
        open_database(tmp_path / "pool.csv", Resources(tmp_path))
    store = open_database(tmp_path / "pool.csv", Resources(tmp_path))
    assert sorted(pd.concat(store.chunks()).smiles) == sorted(rows.smiles) and len(calls) == 4 + 1


def test_the_graph_hash_agrees_with_rdkits_skeleton(example):
    sample = [*example.database.table.smiles.sample(1500, random_state=0), *ODD]
    mols = list(filter(None, map(parse, sample)))
    texts = [
        Chem.MolToSmiles(form, doRandom=True, kekuleSmiles=kekule)
        for mol in mols
        for form, kekule in ((mol, False), (Chem.AddHs(mol), True))
    ]
    hashes = graph_hashes(texts)
    assert (hashes[::2] == hashes[1::2]).all()
    assert len(set(hashes)) > 0.99 * len(set(map(skeleton, texts[::2])))
    assert len(graph_hashes(["", "[", "C%", "))C1", "[12", "é"])) == 6


@pytest.fixture(scope="module")
def cited(demo, tmp_path_factory):
    """A pool in which every standard is cited more than any other structure."""
    pool, path = demo.database.table[["smiles"]], tmp_path_factory.mktemp("pool") / "cited.csv"
    is_standard = pool.index.isin(demo.database.rows_of(demo.prepared.split.library.structures).index)
    pool.assign(cited=100 * is_standard + pool.smiles.str.len() % 7, other=pool.smiles.str.len() % 5).to_csv(
        path
    )
    return [f"pool.path={path}", f"pool.reference={demo.folder / 'pool.csv'}", "scenarios.known=false"]


@pytest.mark.slow
def test_popularity_is_a_blind_baseline_and_earns_nothing_as_a_score_or_a_shortlist(demo, cited):
    plain, declared = (
        demo.evaluation(*cited, *more, scorer=demo.planted(1)) for more in ([], ["pool.priors=[cited]"])
    )
    assert declared.blind(DECIDING)["cited"].mean() > 2 * declared.blind(DECIDING)["chance"].mean()
    parts = {"base": demo.planted(1), "prior": Blind("cited")}
    scored = demo.evaluation(
        *cited, "pool.priors=[cited]", scorer=Fusion(parts, {"base": 1, "prior": 2}, "zscores")
    )
    short = demo.evaluation(
        *cited,
        "pool.priors=[cited]",
        "pool.shortlist.by=cited",
        "pool.shortlist.size=20",
        scorer=demo.planted(1),
    )
    assert not short.molecules.cut_by_shortlist.any()
    for before, after, rule in product(
        (plain, declared), (scored, short), ("rule=strata", "rule=deployment")
    ):
        found = verdict(before, after, rule)
        assert "pool_fitting" in found.reasons and "only a real test" in " ".join(found.advice)


def test_a_shortlist_keeps_each_windows_best_and_counts_the_truths_that_it_cut(demo, cited):
    whole = [*cited, "pool.priors=[other]", "pool.tiers=[database]"]
    short = [*whole, "pool.shortlist.by=other", "pool.shortlist.size=4"]
    every, kept = (demo.inputs(*settings).prepared().questions(DECIDING) for settings in (whole, short))
    for query in every.queries():
        values = [np.sort(own.candidates_of(query).columns["other"])[::-1] for own in (every, kept)]
        assert len(values[1]) <= 4 and set(values[0][:1]) <= set(values[1]) <= set(values[0][:5])
    before, after = (demo.deciding_only(*settings, scorer="chance").molecules for settings in (whole, short))
    assert after.cut_by_shortlist.equals(before.in_pool & ~after.in_pool) and after.cut_by_shortlist.any()


@pytest.mark.slow
def test_a_store_gives_the_same_pool_answers_and_model_as_a_file_in_memory(demo, cited, project, request):
    settings = [*cited, "pool.priors=[other]", "pool.shortlist.by=other", "pool.shortlist.size=4"]
    test = pd.read_parquet(demo.folder / "test.parquet").head(12)
    test.to_parquet("test.parquet")
    predict(demo.settings, settings, test="test.parquet", out="small.csv")
    request.getfixturevalue("large")
    result = predict(demo.settings, settings, "predict.model=true", test="test.parquet", out="large.csv")
    assert Path("large.csv").read_bytes() == Path("small.csv").read_bytes()
    shutil.copytree(model_folder(result.run_id) / "data" / "fitted", "moved")
    assert list(Path("moved").glob("pool-*.parquet"))
    assert Model(Path("moved")).predict(test).smiles.tolist() == pd.read_csv("small.csv").smiles.tolist()


def test_a_prior_that_no_file_has_is_named(demo):
    with pytest.raises(CasmiError, match="names patents, and no pool file"):
        demo.inputs("pool.priors=[patents]").prepared()
