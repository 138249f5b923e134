import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem

from casmi_mlflow import metric_key
from casmi_mlflow.chem import key_cache
from casmi_mlflow.chem.adducts import infer_adduct, parse_adduct
from casmi_mlflow.chem.keys import identify, working_mass
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.compute import Compute


def test_every_reference_key_matches(real_data):
    table = pd.read_csv(real_data / "vectors" / "metric_keys.tsv", sep="\t", keep_default_na=False)
    assert len(table) == 200
    assert [metric_key(smiles) or "" for smiles in table.smiles] == table.key.tolist()


@pytest.mark.parametrize("text", ["", "C1CC(", "*CC", None, "C" * 5000, "C" * 501])
def test_what_has_no_key(text):
    assert metric_key(text) is None


def test_salts_are_not_stripped():
    assert metric_key("CCN.Cl") != metric_key("CCN")


def test_the_working_form_hides_how_a_structure_was_written():
    spellings = [
        "C[C@H](N)C(=O)O",
        "CC(N)C(=O)[O-]",
        "CC([NH3+])C([O-])=O",
        "[13CH3]C(N)C(O)=O",
        "[CH3:1]C(N)C(O)=O",
    ]
    mol = Chem.MolFromSmiles(spellings[0])
    spellings += list(Chem.MolToRandomSmilesVect(mol, 10, randomSeed=1))
    assert len({identify(text)[:4] for text in spellings}) == 1
    assert [working_mass(text) for text in spellings] == pytest.approx([89.047678] * len(spellings))


def test_cached_keys_are_not_computed_again(tmp_path, monkeypatch):
    resources = Resources(tmp_path, Compute(workers=1))
    first = key_cache.identify_all(["CCO", "bad("], resources)
    monkeypatch.setattr(key_cache, "identify", None)
    pd.testing.assert_frame_equal(key_cache.identify_all(["bad(", "CCO"], resources), first)
    assert first.problem.tolist() == ["", "bad_smiles"]


def test_keying_resumes_after_an_interruption(tmp_path, monkeypatch):
    smiles, seen = [f"{'C' * a}O{'C' * b}N" for a in range(1, 21) for b in range(1, 16)], []

    def counting(text):
        seen.append(text)
        if len(seen) == 250:
            raise KeyboardInterrupt
        return identify(text)

    monkeypatch.setattr(key_cache, "identify", counting)
    resources = Resources(tmp_path, Compute(workers=1))
    with pytest.raises(KeyboardInterrupt):
        key_cache.identify_all(smiles, resources)
    assert key_cache.identify_all(smiles, resources).key.nunique() == 300
    assert len(seen) == 250 + 100


def test_two_processes_can_share_the_cache(tmp_path):
    script = (
        "import sys, pathlib; from casmi_mlflow.chem.key_cache import *;"
        "smiles = [f\"{'C' * a}O{'C' * b}N\" for a in range(1, 21) for b in range(1, 16)];"
        "print(identify_all(smiles, Resources(pathlib.Path(sys.argv[1]))).key.nunique())"
    )
    both = [
        subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) for _ in range(2)
    ]
    assert [int(process.communicate()[0]) for process in both] == [300, 300]


@pytest.mark.parametrize(
    ("text", "mz"),
    [
        ("[M+H]+", 301.007276), ("M+H", 301.007276), ("[M-H]-", 298.992724), ("[M+HCOO]-", 344.998203),
        ("[2M+Na-2H]-", 620.974668), ("[M+2H]2+", 151.007276), ("[M]+", 299.999451),
        ("[M+H-H2O]+", 282.996712), ("[4M+Ca]2+", 619.980747),
        ("[M+FA]-", 344.998203), ("[M+HNa]2+", 161.998249),
    ],
)  # fmt: skip
def test_adduct_masses_match_the_published_ones(text, mz):
    adduct = parse_adduct(text)
    assert adduct.precursor(300.0) == pytest.approx(mz, abs=2e-5)
    assert np.isclose(adduct.neutral_mass(adduct.precursor(300.0)), 300.0)


def test_an_adduct_is_inferred_only_if_one_fits():
    assert infer_adduct(322.9892, 300.0, None, 20).name == "[M+Na]+"
    assert infer_adduct(300.0, 300.0, None, 20) is None  # [M]+ and [M]- both fit
    assert infer_adduct(310.0, 300.0, True, 20) is None
