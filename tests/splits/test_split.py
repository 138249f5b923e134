import numpy as np
import pandas as pd
import pytest
from myopic_mces import MCES
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

from casmi_mlflow import CasmiError
from casmi_mlflow.chem.fingerprints import tanimoto
from casmi_mlflow.chem.keys import largest_fragment
from casmi_mlflow.data.spectral_library import open_library
from casmi_mlflow.evaluation.validation.summary import summarise
from casmi_mlflow.runtime.cache import CONTENTS, Resources, cached_folder
from tests.support import DECIDING, STRATA, Lab


def nearest_survivors(split, stratum):
    """(similarity, held-out SMILES, training SMILES), closest first, by RDKit alone."""
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    kept = split.library.structures.smiles[split.library.spectra.structure[split.training(stratum)].unique()]
    held, trained = (
        [largest_fragment(Chem.MolFromSmiles(text)) for text in side]
        for side in (split.of(stratum).smiles, kept)
    )
    prints, pairs = [generator.GetFingerprint(mol) for mol in trained], []
    for mol in held:
        similarity = DataStructs.BulkTanimotoSimilarity(generator.GetFingerprint(mol), prints)
        pairs.append(
            (max(similarity), Chem.MolToSmiles(mol), Chem.MolToSmiles(trained[np.argmax(similarity)]))
        )
    return sorted(pairs, reverse=True)


@pytest.mark.parametrize("data", ["demo", "example"])
def test_the_nearest_surviving_pairs_are_no_analogs_by_myopic_mces(data, request):
    pairs = nearest_survivors(request.getfixturevalue(data).prepared.split, DECIDING)
    assert 0.4 < pairs[0][0] < 0.7
    for _, held, trained in pairs[:12]:
        distance = MCES(held, trained, threshold=10, solver="PULP_CBC_CMD", solver_options={"msg": False})[1]
        assert distance >= 10, (held, trained)


def test_strata_share_no_key_and_follow_their_selectors(demo):
    split = demo.prepared.split
    assert split.molecules.key.is_unique
    assert split.molecules.stratum.value_counts().to_dict() == {"s_tims": 40, "s_np": 40, DECIDING: 60}
    libraries = {name: set(split.spectra_of(split.of(name).molecule_id)[0].library) for name in STRATA}
    assert libraries == {
        "s_tims": {"enveda-180"},
        "s_np": {"gnps", "mona", "riken", "massbank"},
        DECIDING: {"enveda-np-examples"},
    }


def test_every_row_is_counted_under_one_reason(demo):
    info, rows = (
        demo.prepared.split.info,
        len(pd.read_parquet(demo.folder / "train.parquet", columns=["adduct"])),
    )
    for stratum in STRATA:
        assert sum(step["rows"] for step in info["filters"][stratum]) == rows
        assert sum(step["spectra"] for step in info["purge"][stratum]) == rows
    dropped = demo.prepared.split.library.dropped
    assert dropped == {name: demo.traps[name] for name in ("bad_smiles", "no_peaks")}


def test_queries_are_monomers_with_right_precursors_and_no_high_peaks(demo):
    split = demo.prepared.split
    for stratum in STRATA:
        spectra, peaks = split.spectra_of(split.of(stratum).molecule_id)
        assert (spectra.multimer == 1).all() and (spectra.ppm.abs() <= 20).all()
        assert (peaks.reduce(np.maximum, peaks.mz) <= spectra.precursor_mz + 2).all()


def test_a_deciding_molecule_with_many_merged_energies_is_kept(demo, tmp_path):
    table = pd.read_parquet(demo.folder / "train.parquet")
    table["collision_energy_ev"] = [[20.0, 30.0, 40.0, 50.0]] * len(table)
    table.to_parquet(tmp_path / "train.parquet")
    settings = ["data=casmi", *(text for text in demo.settings if "demo" not in text)]
    settings += demo.files(tmp_path / "train.parquet")
    assert len(Lab(demo.cache, settings).inputs().split.of(DECIDING)) == 60
    with pytest.raises(CasmiError, match="too_many_energies left 0"):
        Lab(demo.cache, settings).inputs("query.max_energies=3").prepared()


def test_a_copy_of_a_query_under_another_label_is_purged(demo, tmp_path):
    table, split = pd.read_parquet(demo.folder / "train.parquet"), demo.prepared.split
    copy = table.iloc[split.spectra_of(split.of(DECIDING).molecule_id)[0].row[:1]].assign(
        normalized_smiles="ClC(Cl)(Cl)Br", ingest_lib="other"
    )
    copy["ms2_normalized_intensities"] = [values * 999 for values in copy.ms2_normalized_intensities]
    pd.concat([table, copy]).to_parquet(tmp_path / "train.parquet")
    changed = demo.inputs(*demo.files(tmp_path / "train.parquet")).split
    trained = {name: set(changed.library.spectra.library[changed.training(name)]) for name in STRATA}
    assert "other" in trained["s_tims"] and "other" not in trained[DECIDING]


def test_shuffling_the_rows_changes_no_digest_or_metric(demo, tmp_path):
    pd.read_parquet(demo.folder / "train.parquet").sample(frac=1, random_state=0).to_parquet(
        tmp_path / "train.parquet"
    )
    pd.read_csv(demo.folder / "pool.csv").sample(frac=1, random_state=0).to_csv(tmp_path / "pool.csv")
    plain = demo.evaluation()
    shuffled = demo.evaluation(*demo.files(tmp_path / "train.parquet", tmp_path / "pool.csv"))
    assert [getattr(shuffled.info, name) for name in ("split", "pool")] == [
        getattr(plain.info, name) for name in ("split", "pool")
    ]
    assert summarise(shuffled).strata == summarise(plain).strata


def test_the_joint_scope_is_clean_for_all_three(demo):
    apart, joint = demo.prepared.split, demo.inputs("purge.scope=joint").split
    common = set.intersection(*(set(apart.training(name)) for name in STRATA))
    assert all(set(joint.training(name)) == common for name in STRATA)


def test_folds_are_balanced_and_hold_no_similar_pair_between_them(demo):
    split = demo.prepared.split
    molecules = split.of(DECIDING)
    a, b = (split.library.fingerprints[molecules.structure[molecules.fold == fold]] for fold in (0, 1))
    assert abs(len(a) - len(b)) <= 1 and tanimoto(a, b).max() < 0.7


def test_swapped_peaks_come_from_another_formula_of_the_same_polarity(demo):
    split = demo.prepared.split
    spectra, formula = split.library.spectra, split.library.structures.formula.to_numpy()
    own = spectra.iloc[split.queries.spectrum]
    for swap in range(1, 6):
        donor = spectra.iloc[split.queries[f"donor_{swap}"]]
        assert (formula[own.structure] != formula[donor.structure]).all()
        assert (own.polarity.to_numpy() == donor.polarity.to_numpy()).all()


def test_an_empty_stratum_says_which_step_emptied_it(demo):
    with pytest.raises(CasmiError, match=r"s_np is empty.*other_instrument left 0.*timsTOF"):
        demo.inputs("strata.s_np.instrument=abacus").prepared()


def test_an_empty_training_set_is_an_error(demo):
    with pytest.raises(CasmiError, match="training set of s_tims is empty"):
        demo.inputs("purge.tanimoto=0.001").prepared()


@pytest.mark.parametrize(("resumes", "kept"), [(False, set()), (True, {"half"})])
def test_an_interrupted_build_is_never_taken_for_complete(tmp_path, resumes, kept):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder(tmp_path / "split", interrupted, resumes)
    assert not (tmp_path / "split").exists()
    folder = cached_folder(tmp_path / "split", lambda new: (new / "whole").touch(), resumes)
    again = cached_folder(folder, lambda _: pytest.fail("a whole entry was built again"), resumes)
    assert {path.name for path in again.iterdir()} == {"whole", CONTENTS, *kept}


def test_records_past_a_limit_are_dropped_and_counted(demo, tmp_path):
    good = pd.read_parquet(demo.folder / "train.parquet").iloc[0].to_dict()
    many = np.linspace(1, 100, 200_001)
    bad = {
        "too_many_peaks": {"ms2_mzs": many, "ms2_normalized_intensities": many},
        "too_many_atoms": {"normalized_smiles": "C" * 501},
        "smiles_too_long": {"normalized_smiles": "[CH2]" * 900},
        "bad_precursor": {"precursor_mz": None},
        "bad_peak_values": {"ms2_mzs": -good["ms2_mzs"]},
    }
    pd.DataFrame([good | change for change in bad.values()]).to_parquet(tmp_path / "bad.parquet")
    pd.DataFrame([good]).to_parquet(tmp_path / "good.parquet")
    library = open_library([tmp_path / "good.parquet", tmp_path / "bad.parquet"], 20, Resources(tmp_path))
    assert (len(library.spectra), library.dropped) == (1, dict.fromkeys(bad, 1))
    with pytest.raises(CasmiError, match="yields no usable spectra"):
        open_library([tmp_path / "bad.parquet"], 20, Resources(tmp_path))
