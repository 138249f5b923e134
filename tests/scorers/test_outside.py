import pandas as pd
import pytest

from casmi_mlflow import CasmiError
from tests.support import DECIDING, mrr, verdict, write_submissions


@pytest.fixture(scope="module")
def in_process(demo):
    return demo.evaluation(scorer=demo.planted(2))


@pytest.mark.slow
def test_a_table_scores_as_the_scorer_that_wrote_it(demo, in_process, tmp_path):
    scores, smiles = (
        in_process.scores,
        dict(zip(demo.candidates.keys, demo.candidates.smiles, strict=True)),
    )
    table = pd.DataFrame(
        {"Molecule": scores.molecule_id, "Candidate": scores.key.map(smiles), "Score": -scores.score}
    )
    table.to_csv(tmp_path / "a.csv", sep=";", decimal=",", encoding="utf-8-sig")
    scores[["molecule_id", "key", "score"]].to_parquet(tmp_path / "b.parquet")
    for settings in (["a.csv", "scorer.lower_is_better=true"], ["b.parquet"]):
        found = demo.evaluation("scorer=table", f"scorer.path={tmp_path / settings[0]}", *settings[1:])
        assert found.molecules.rr.equals(in_process.molecules.rr)
        assert "swapped" not in found.blind(DECIDING)


def test_a_table_declared_a_prior_is_its_own_swapped_baseline(demo, in_process, tmp_path):
    in_process.scores.to_parquet(tmp_path / "t.parquet")
    found = demo.evaluation(
        "scorer=table", f"scorer.path={tmp_path}/t.parquet", "scorer.kind=prior", "pretrained=false"
    )
    assert verdict(demo.evaluation(scorer="chance"), found).reasons == ["pool_fitting"]


def test_a_submission_follows_the_official_rules(demo, tmp_path):
    settings = write_submissions(demo, tmp_path, lambda m: f" C1CC( ;; CCO;OCC ; {m.smiles} ")
    path = tmp_path / DECIDING / "submission.csv"
    table = pd.read_csv(path)
    table.loc[0, "molecule_id"] = "m_unknown"
    table.to_csv(path, index=False)
    assert demo.evaluation(*settings).of(DECIDING).rr.tolist() == [0] + [1 / 4] * 59


def test_a_guess_need_not_be_a_candidate(demo, tmp_path):
    found = demo.evaluation(*write_submissions(demo, tmp_path, lambda m: m.smiles), "pool.tiers=[database]")
    assert mrr(found, "s_tims") == 1 and not found.of("s_tims").in_pool.any()


def test_a_submission_for_another_split_is_noticed(demo, tmp_path):
    with pytest.raises(CasmiError, match="made for another split"):
        demo.evaluation(*write_submissions(demo, tmp_path, lambda m: m.smiles), "purge.scope=joint")


def second(molecule):
    """Good, but not too good to be true."""
    return f"C;{molecule.smiles}"


def test_acceptance_needs_the_swapped_answers_or_the_flag(demo, tmp_path):
    chance = demo.evaluation(scorer="chance")
    unchecked = demo.evaluation(*write_submissions(demo, tmp_path, second))
    assert verdict(chance, unchecked).reasons == ["swapped_not_checked"]
    allowed = verdict(chance, unchecked, allow_unverified=True)
    assert allowed.accepted and "The swapped check was not made" in allowed.notes[0]
    settings = write_submissions(demo, tmp_path, second, swapped=True)
    assert verdict(chance, demo.evaluation(*settings)).accepted
    pd.read_csv(path := tmp_path / "s_np" / "submission_swapped.csv").head(9).to_csv(path, index=False)
    with pytest.raises(CasmiError, match="lacks 191 of the 200 swapped queries"):
        demo.evaluation(*settings)


def test_a_guard_that_both_runs_miss_is_pointed_out(demo, tmp_path):
    """A notebook with its own natural-product database has no truth of s_tims in it."""
    own = demo.evaluation(
        *write_submissions(demo, tmp_path, lambda m: "C" if m.stratum == "s_tims" else m.smiles)
    )
    assert ["other chemistry" in note for note in verdict(own, own).notes if "says little" in note] == [True]
    assert not any("says little" in note for note in verdict(own, demo.evaluation(scorer="chance")).notes)


@pytest.mark.slow
def test_declared_training_structures_mark_the_run(demo, tmp_path):
    split, chance, path = (
        demo.inputs("purge.scope=joint").split,
        demo.evaluation(scorer="chance"),
        tmp_path / "seen.smi",
    )
    kept = split.library.structures.smiles[
        split.library.spectra.structure[split.training(DECIDING)].unique()
    ].tolist()
    analog = demo.prepared.split.of(DECIDING).smiles[0].replace("C", "CC", 1)
    for listed, status, reasons in (
        (kept, "clean", []),
        ([*kept[:9], analog], "contaminated", ["contaminated"]),
        (None, "unverified", ["unverified"]),
    ):
        path.write_text("\n".join(listed or []), encoding="utf-8")
        found = demo.evaluation(
            "pretrained=true", f"trained_on={path if listed else 'null'}", scorer=demo.planted(2.5)
        )
        assert found.info.training_check.status == status
        assert verdict(chance, found).reasons == reasons
        assert verdict(chance, found, allow_unverified=True).accepted == (status != "contaminated")


def test_new_answers_beside_the_old_swapped_ones_are_not_checked(demo, tmp_path):
    before = demo.evaluation(*write_submissions(demo, tmp_path, lambda m: f"C;N;{m.smiles}", swapped=True))
    found = verdict(before, demo.evaluation(*write_submissions(demo, tmp_path, second)))
    assert found.reasons == ["swapped_not_checked"] and "are the old run's" in found.notes[0]


@pytest.mark.slow
def test_a_table_with_swapped_rows_gives_the_swapped_baseline(demo, in_process, tmp_path):
    blind = demo.evaluation(scorer=demo.planted(0)).scores
    in_process.scores.to_parquet(tmp_path / "t.parquet")
    pd.concat(blind.assign(molecule_id=blind.molecule_id + f"_s{i}") for i in range(1, 6)).to_parquet(
        tmp_path / "s.parquet"
    )
    found = demo.evaluation(
        "scorer=table", f"scorer.path={tmp_path}/t.parquet", f"scorer.swapped_path={tmp_path}/s.parquet"
    )
    assert found.molecules.blind_rr_swapped.equals(in_process.molecules.blind_rr_swapped)


def test_a_submissions_whole_list_is_stored(demo, tmp_path):
    stored = demo.deciding_only(*write_submissions(demo, tmp_path, lambda m: f"C1CC(;{m.smiles};{m.smiles}"))
    molecule = stored.molecules.iloc[0]
    guessed = stored.scores.query("molecule_id == @molecule.molecule_id and score > -9").sort_values("score")[
        ::-1
    ]
    assert guessed.smiles.tolist() == ["C1CC(", molecule.smiles, molecule.smiles]
    assert guessed.in_pool.tolist() == [False, True, False] and molecule.rr == 0.5
