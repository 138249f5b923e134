from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

from casmi_mlflow import audit
from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.data.example import SPECTRA
from tests.support import artifacts


@pytest.mark.renders
def test_each_planted_trap_is_found_with_its_count(demo, project):
    result, traps = audit(demo.settings), demo.traps
    counts, libraries = result["counts"], result.tables["libraries"].set_index("library")
    assert result["structures"] == traps["structures"]
    assert libraries.shared["enveda-np-examples"] == traps["public_copies"]
    assert counts["dropped"] == {name: traps[name] for name in ("bad_smiles", "no_peaks")}
    same = {name: name for name in ("dimers", "merged", "both_instruments", "test_copies")}
    renamed = {
        "aliased_structures": "tautomer_aliases",
        "precursor_errors": "wrong_precursors",
        "relabelled_peak_lists": "relabelled",
    }
    for found, planted in (same | renamed).items():
        assert counts[found] == traps[planted] > 0, found
    assert libraries.intensities[["msdial", "gnps"]].tolist() == ["base peak 100", "base peak 1"]

    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    prints = [
        generator.GetFingerprint(Chem.MolFromSmiles(s)) for s in demo.prepared.split.library.structures.smiles
    ]
    in_series = sum(sorted(DataStructs.BulkTanimotoSimilarity(one, prints))[-2] >= 0.7 for one in prints)
    assert counts["with_analog"] == in_series >= traps["analog_series"] > 0
    assert f"{traps['test_copies']} of {traps['test_copies']} test spectra" in result["findings"][0]


def test_the_test_files_case_mix_is_a_config_ready_to_use(demo, project):
    written = artifacts(audit(demo.settings).run_id) / "casemix.yaml"
    test = pd.read_parquet(demo.folder / "test.parquet")
    target = demo.inputs(f"casemix={written}").prepared().target
    assert target.adducts["[M+H]+"] == pytest.approx(
        100 * (test.adduct == "[M+H]+").groupby(test.molecule_id).mean().mean(), abs=1e-3
    )
    assert (
        demo.inputs("casemix=test_file", f"casemix.path={demo.folder}/test.parquet").prepared().target
        == target
    )


def test_massbank_counts_agree_with_pandas(example, project):
    Path("pool.csv").write_text("smiles\nCCO\n", encoding="utf-8")  # matching the real one takes minutes
    result = audit(example.settings, "pool.path=pool.csv")
    table = pd.read_parquet(SPECTRA)
    table["key"] = table.normalized_smiles.map(
        identify_all(table.normalized_smiles, example.inputs().resources).key
    )
    counts, libraries = result["counts"], result.tables["libraries"].set_index("library")
    assert (result["spectra"], result["structures"], counts["shipped_keys"]) == (
        len(table),
        table.key.nunique(),
        table.inchikey14.nunique(),
    )
    assert libraries.spectra.to_dict() == table.ingest_lib.value_counts().to_dict()
    assert libraries.structures.to_dict() == table.groupby("ingest_lib").key.nunique().to_dict()
    alone = table[table.groupby("key").ingest_lib.transform("nunique") == 1]
    assert (
        libraries.exclusive[libraries.exclusive > 0].to_dict()
        == alone.groupby("ingest_lib").key.nunique().to_dict()
    )
    assert (
        counts["merged"]
        == (table.collision_energy_ev.map(lambda values: 0 if values is None else len(values)) > 1).sum()
    )
    assert counts["dimers"] == table.adduct.str.match(r"\[[2-9]M").sum()
    assert counts["other_shipped_key"] == table.key[table.key != table.inchikey14.fillna(table.key)].nunique()
    bruker = table.instrument_type.str.contains("ESI-QTOF") & table.instrument_type.str.contains("Bruker")
    assert counts["both_instruments"] == len(set(table.key[bruker]) & set(table.key[~bruker]))
    held = np.random.default_rng(0).random(len(table)) < 0.1
    assert counts["random_split_leak"] == pytest.approx(
        table.key[held].isin(table.key[~held]).mean(), abs=0.005
    )
