"""The data that comes with the package."""

import pandas as pd
import pytest

from casmi_mlflow.chem import key_cache
from casmi_mlflow.chem.keys import Identity, identify
from casmi_mlflow.data import example as shipped
from casmi_mlflow.diagnostics.assessment import assess
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.splits.sealed import sealed_split
from scripts.build_example import KEYED_MASS, OPEN_LICENCES, open_spectra, sample_spectra
from tests.readers.test_massbank import RECORD


def test_it_is_small_and_every_spectrum_is_credited_under_an_open_licence():
    assert sum(path.stat().st_size for path in shipped.FOLDER.iterdir() if path.is_file()) <= 10_000_000
    spectra, credits = pd.read_parquet(shipped.SPECTRA), pd.read_csv(shipped.FOLDER / "credits.csv")
    groups = ["ingest_lib", "licence"]
    assert spectra.groupby(groups).size().to_dict() == credits.groupby(groups).spectra.sum().to_dict()
    assert set(spectra.licence) == set(OPEN_LICENCES) and credits.authors.notna().all()
    assert spectra.accession.is_unique and spectra.ms2_mzs.map(len).max() == 64


def test_a_sample_of_the_shipped_keys_is_what_rdkit_gives():
    for row in pd.read_parquet(shipped.KEYS).sample(100, random_state=0).to_dict("records"):
        assert identify(row.pop("written")) == Identity(**row)


def test_the_default_split_its_sealed_set_and_light_unknowns_need_no_other_key(example):
    split, database, inputs = example.prepared.split, example.database, example.inputs()
    sealed = sealed_split(split, database, inputs.config.split_settings)
    masses = pd.concat([split.molecules, sealed.molecules]).query_mass.to_numpy()
    in_windows = database.within(masses * (1 - 1e-5), masses * (1 + 1e-5)).smiles
    light = database.table.smiles[database.table.mass <= KEYED_MASS]
    assert {*in_windows, *light, *split.library.written().written} <= set(
        pd.read_parquet(shipped.KEYS).written
    )


@pytest.mark.parametrize(("tag", "used"), [(key_cache.TAG, True), ("v1-rdkit-2099.01.1", False)])
def test_shipped_keys_count_only_under_the_rdkit_that_made_them(tmp_path, monkeypatch, tag, used):
    monkeypatch.setattr(key_cache, "TAG", tag)
    resources = Resources(tmp_path)
    shipped.cache_shipped_keys(resources)
    assert bool(resources.store(key_cache.KEYS).get([pd.read_parquet(shipped.KEYS).written[0]])) == used


def test_the_script_keeps_four_open_spectra_of_a_structure_contributor_and_polarity(tmp_path):
    kinds = [
        RECORD,
        RECORD.replace("CH$SMILES: CCO", "CH$SMILES: OCC"),
        RECORD.replace("Some_Lab", "Other"),
        RECORD.replace("Some_Lab", "Closed").replace("CC0", "CC BY-NC"),
    ]
    records = [kind.replace("XX000001", f"XX{i}{j}") for i, kind in enumerate(kinds) for j in range(3)]
    (tmp_path / "all.txt").write_text("".join(records), encoding="utf-8")
    kept = sample_spectra(open_spectra(tmp_path / "all.txt"), Resources(tmp_path))
    assert kept.ingest_lib.value_counts().to_dict() == {"some_lab": 4, "other": 3}


@pytest.mark.parametrize("scorer", ["analog", "library"])
def test_a_first_run_has_at_most_one_warning_and_keeps_the_standing_facts(example, scorer):
    config = example.inputs().config
    found = assess(example.evaluation(scorer=scorer), [], config.diagnostics)
    assert len(found.warnings) <= 1 and any("pool is thin" in fact for fact in found.facts)


def test_its_class_names_hold_no_letters_but_latin_and_greek():
    names = pd.read_csv(shipped.POOL, usecols=["pathway", "superclass"]).stack().unique()
    assert {letter for name in names for letter in name if not letter.isascii()} == {"\u03b2", "\u03b3"}
