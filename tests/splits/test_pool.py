import numpy as np
import pandas as pd
import pytest

from casmi_mlflow.chem.key_cache import identify_all
from tests.support import DECIDING, mrr


def test_candidates_are_all_that_lies_in_the_window(demo):
    prepared = demo.prepared
    written = pd.read_csv(demo.folder / "pool.csv").canonical_smiles
    known = pd.concat([identify_all(written, prepared.resources), prepared.split.library.structures])
    for molecule in prepared.split.molecules.itertuples():
        expected = set(known.key[(known.mass / molecule.query_mass - 1).abs() <= 10e-6])
        assert sorted(demo.candidates.keys[prepared.pool.members[molecule.molecule_id]]) == sorted(expected)


def test_pool_settings_leave_the_split_as_it_is(demo, tmp_path):
    for overrides in (["pool.ppm=1"], ["pool.tiers=[database]"], demo.thinned_pool(tmp_path)):
        prepared = demo.inputs(*overrides).prepared()
        assert prepared.split.digest == demo.prepared.split.digest
        assert prepared.pool.digest != demo.prepared.pool.digest


def test_the_truth_is_never_inserted(demo):
    found = demo.evaluation("pool.tiers=[database]", scorer=demo.planted(100))
    assert not found.of("s_tims").in_pool.any()
    assert (len(found.of("s_tims")), mrr(found, "s_tims"), mrr(found)) == (40, 0, 1)


def test_a_fill_only_tier_takes_only_leftover_slots(demo, tmp_path):
    thin = demo.thinned_pool(tmp_path)
    alone = demo.deciding_only(*thin, scorer="fragments").of(DECIDING)
    whole = demo.folder / "pool.csv"
    filled = demo.deciding_only(
        *thin, f"pool.extra=[{whole}]", f"pool.fill_only=[{whole}]", scorer="fragments"
    ).of(DECIDING)
    assert (filled.candidates > alone.candidates).all()
    assert filled.rr.to_numpy() == pytest.approx(alone.rr.to_numpy())


def test_the_truths_position_is_uniform(demo):
    prepared = demo.prepared
    lists = {name: demo.candidates.keys[members].tolist() for name, members in prepared.pool.members.items()}
    relative = [(keys.index(demo.truths[name]) + 0.5) / len(keys) for name, keys in lists.items()]
    assert abs(np.mean(relative) - 0.5) < 3 * np.sqrt(1 / 12 / len(relative))
