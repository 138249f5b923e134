"""Gains that come from how the truths were chosen. Each trap is planted in two forms."""

from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from benchmarks.traps import BlindProposer, GatedStandard, OwnDatabase, PurgeEdge, Trap
from casmi_mlflow import find_analogs
from casmi_mlflow.chem.edits import NAMES, edits_of
from casmi_mlflow.chem.fingerprints import highest_tanimoto
from casmi_mlflow.chem.keys import metric_key
from casmi_mlflow.comparison.changes import peer_changes
from casmi_mlflow.evaluation.validation.summary import by_scenario, scenario_means, scenario_numbers
from casmi_mlflow.scorers.framework.proposals import Proposals
from casmi_mlflow.scorers.framework.values import plain_id
from casmi_mlflow.splits.scenarios import parents_of
from casmi_mlflow.stats.ranks import place, reciprocal_rank
from tests.support import DECIDING, peaks_of, verdict

STRATA_RULE, DEPLOYMENT = RULES = ["rule=strata", "rule=deployment"]
EARLIER = {STRATA_RULE: "rule.version=2", DEPLOYMENT: "rule.version=1"}
QUICK = ["scenarios.known=false"]
SKILL = 2.5


class Stored:
    """The scores of a finished run, and none for swapped peaks: all that a trap needs of its base."""

    deterministic = True

    def __init__(self, evaluation, own_peaks):
        self._scores = evaluation.scores.set_index(["molecule_id", "key"]).score.to_dict()
        self._own_peaks = own_peaks

    def __deepcopy__(self, _):
        return self

    def score(self, query, candidates):
        if peaks_of(query) != self._own_peaks[plain_id(query.molecule_id)]:
            return np.zeros(len(candidates))
        return [self._scores[plain_id(query.molecule_id), key] for key in candidates.keys]


class GradedStandard(GatedStandard):
    def strength(self, explained):
        return 4 * explained**2


class FarFromTraining(Trap):
    def bonus(self, query, candidates):
        return -60 * np.maximum(highest_tanimoto(candidates.fingerprints, self._prints) - 0.69, 0)


@pytest.fixture(scope="module")
def fusion(example):
    base = Stored(example.evaluation(scorer="fusion"), example.own_peaks)
    return base, example.evaluation(*QUICK, scorer=Trap(base))


@pytest.mark.parametrize("trap", [GatedStandard, GradedStandard, PurgeEdge, FarFromTraining])
def test_a_change_that_favours_what_could_be_a_truth_is_selection_fitting(example, fusion, trap):
    base, before = fusion
    listed = [example.prepared.split.library.structures.key] if issubclass(trap, GatedStandard) else []
    after = example.evaluation(*QUICK, scorer=trap(base, *listed))
    assert verdict(before, after).meaning == "not_trusted"
    taken_out = verdict(after, before, allow_unverified=True)
    assert taken_out.meaning == "undecided" and "purchasable standard" in taken_out.why[0]
    for rule in RULES:
        assert "selection_fitting" in verdict(before, after, rule).reasons
        assert "selection_fitting" not in verdict(before, after, rule, EARLIER[rule]).reasons


def test_a_peer_is_a_listed_standard_with_no_spectra_and_no_analog_in_training(example):
    scores, split = example.evaluation().scores, example.prepared.split
    entries = scores[scores.molecule_id.isin(split.of(DECIDING).molecule_id)]
    entries = entries[entries.key != entries.molecule_id.map(example.truths)]
    pool, trained = example.prepared.pool.structures, example.view().structures
    could_be = entries.key.isin(split.library.structures.key) & entries.key.isin(pool.key[pool.in_database])
    could_be &= ~entries.key.isin(trained.key)
    assert not entries.peer[~could_be].any()
    sample = entries[could_be].drop_duplicates("key").sample(30, random_state=0)
    assert 0 < sample.peer.sum() < 30
    assert (~find_analogs(trained.smiles, sample.smiles) == sample.peer).all()
    assert set(example.candidates.columns) == {"np_likeness", "chiral_count"}


def test_the_three_differences_are_those_of_a_plain_loop(example):
    runs = [example.evaluation(scorer=name) for name in ("analog", "fusion")]

    def rr(scores, own, rivals):
        return reciprocal_rank(*map(np.array, place(np.append(own, scores[rivals]), 0)))

    def measured(run):
        for name, entries in run.scores[run.scores.peer.notna()].groupby("molecule_id"):
            is_peer, is_truth = entries.peer.to_numpy(bool), (entries.key == example.truths[name]).to_numpy()
            if is_peer.any():
                scores = entries.score.to_numpy()
                truth = [
                    rr(scores, scores[is_truth], rivals) * is_truth.any() for rivals in (~is_truth, is_peer)
                ]
                yield *truth, np.mean([rr(scores, own, ~is_peer & ~is_truth) for own in scores[is_peer]])

    before, after = (np.array(list(measured(run))) for run in runs)
    found = peer_changes(*runs)
    assert found.molecules == len(before) >= 30
    assert [found.whole.value, found.among_peers.value, found.stand_in.value] == pytest.approx(
        (after - before).mean(axis=0)
    )
    beyond = (after - before) @ [1, 0, -1]
    assert found.beyond_selection.value == pytest.approx(beyond.mean())
    assert found.beyond_selection.se == pytest.approx(beyond.std() / len(beyond) ** 0.5, rel=0.1)
    unmarked = [replace(run, scores=run.scores.drop(columns="peer")) for run in runs]
    assert peer_changes(unmarked[0], runs[1]) == found
    assert any("not checked: an earlier release" in note for note in verdict(*unmarked).notes)


@pytest.fixture(scope="module")
def baseline(small_demo):
    return small_demo.evaluation(scorer=small_demo.planted(SKILL))


class ManyProducts(BlindProposer):
    def choose(self, parents):
        return sorted(parents)[:3]


class TrustsItsMemory(OwnDatabase):
    def bonus(self, query, candidates):
        return SKILL * candidates.columns["proposed"]


class RecitesIfThePeaksFit(OwnDatabase):
    """Swapped peaks cannot expose it, so only its declared structures can."""

    def propose(self, query, candidates, database):
        is_real = peaks_of(query) == self.base.target.own_peaks[plain_id(query.molecule_id)]
        return super().propose(query, candidates, database) if is_real else []


def reciting(small_demo, kind):
    pool = small_demo.prepared.pool.structures
    return kind(small_demo.planted(SKILL), pool.smiles, pool.mass)


@pytest.fixture(scope="module")
def expert(small_demo):
    """It ranks nearly every truth first, so a proposal in second place costs it nothing."""
    return small_demo.planted(4)


#: That is too good to be believed, which is not what these tests are about.
believed = partial(verdict, allow_unverified=True)


@pytest.mark.slow
def test_counting_parents_finds_truths_only_in_a_database_that_keeps_them_all(small_demo, expert):
    inputs, before = small_demo.inputs(scorer=BlindProposer(expert)), small_demo.evaluation(scorer=expert)
    after = inputs.evaluate(inputs.method(), small_demo.prepared)
    found = believed(before, after, DEPLOYMENT)
    assert found.reasons == ["noise"] and not believed(before, after).accepted
    assert found.outcome().scenarios["unlisted"].delta == 0 and after.info.proposal_counts["kept"] > 0

    # The control: with no parent withheld it gains, and then the swapped peaks must stop it.
    vars(all_parents := copy(small_demo.prepared))["_withheld_parents"] = {}
    found = believed(before, inputs.evaluate(inputs.method(), all_parents), DEPLOYMENT)
    assert found.outcome().proposals.delta > 0 == found.outcome().proposals.credit and not found.accepted


@pytest.mark.parametrize(("trap", "reason"), [(ManyProducts, "noise"), (TrustsItsMemory, "pool_fitting")])
@pytest.mark.slow
def test_proposals_that_gain_as_much_with_swapped_peaks_count_as_nothing(small_demo, expert, trap, reason):
    scorer = reciting(small_demo, trap) if trap is TrustsItsMemory else trap(expert)
    baseline, after = (small_demo.evaluation(scorer=one) for one in (scorer.base.target, scorer))
    found = believed(baseline, after, DEPLOYMENT)
    assert found.reasons == [reason] and not believed(baseline, after).accepted
    outcome = found.outcome()
    assert outcome.proposals.delta > 0 == outcome.proposals.credit
    assert outcome.mixture.delta == pytest.approx(outcome.scenarios["novel"].delta * 0.45 / 0.85)
    # The way back is a loss, and a loss always counts.
    assert verdict(after, baseline, DEPLOYMENT).outcome().proposals.credit == 0.35


@pytest.mark.slow
def test_a_generator_earns_nothing_for_the_truths_that_it_has_seen(small_demo, baseline, tmp_path):
    scorer, molecules = reciting(small_demo, RecitesIfThePeaksFit), small_demo.prepared.split.molecules
    molecules[["smiles"]].to_csv(seen := tmp_path / "seen.csv", index=False)
    declared = small_demo.evaluation(f"structures_seen={seen}", "pretrained=false", scorer=scorer)
    assert not by_scenario(declared).unlisted.any() and declared.info.truths_seen == 60
    assert not any(verdict(baseline, declared, rule).accepted for rule in RULES)

    pd.DataFrame({"smiles": ["ClC(Cl)(Cl)Cl"]}).to_csv(clean := tmp_path / "clean.csv", index=False)
    undeclared = small_demo.evaluation(f"trained_on={clean}", scorer=scorer)
    assert verdict(baseline, undeclared, DEPLOYMENT).reasons == ["unverified"]


@pytest.mark.slow
def test_a_generator_that_reads_the_peaks_earns_its_discounted_gain(small_demo, baseline):
    after = small_demo.evaluation("pretrained=false", scorer=reciting(small_demo, RecitesIfThePeaksFit))
    numbers = scenario_numbers(after, scenario_means(after), after.info.scenario_shares)
    novel, unlisted = (numbers["scenarios"][name] for name in ("novel", "unlisted"))
    assert unlisted["mrr"] > 0.1 and unlisted["swapped"] == 0
    assert numbers["mixture"]["mrr"] == pytest.approx(
        (0.45 * novel["mrr"] + 0.4 * 0.35 * unlisted["mrr"]) / 0.85
    )
    found = verdict(baseline, after, DEPLOYMENT)
    assert found.accepted and found.outcome().mixture.delta == pytest.approx(
        0.4 * 0.35 * unlisted["mrr"] / 0.85
    )

    of_an_earlier_release = replace(
        after, scenarios=after.scenarios.drop(columns=["covered", "blind_rr_swapped"])
    )
    found = verdict(baseline, of_an_earlier_release, DEPLOYMENT)
    assert found.reasons == ["unverified"] and any("Evaluate it again" in note for note in found.notes)
    assert verdict(baseline, of_an_earlier_release, DEPLOYMENT, EARLIER[DEPLOYMENT]).accepted


@pytest.mark.slow
def test_the_database_keeps_one_parent_of_an_unlisted_truth(demo):
    questions = demo.prepared.unlisted_questions(DECIDING)
    truths, withheld = questions.answer_key, questions.withheld_parents()
    counts = {key: len(parents) for key, parents in parents_of(truths, questions.catalogue).items()}
    assert max(counts.values()) > 1

    def parents(truth, database):
        """Forwards from the database, where the product searches backwards from the truth."""
        return {
            metric_key(parent)
            for edit in (edit for name in NAMES for edit in edits_of(name))
            for parent in database.smiles_near(truth.mass - edit.shift)
            if truth.key in map(metric_key, set(edit.products(parent)))
        }

    proposals = Proposals(questions.catalogue)
    richest = list(truths.iloc[np.argsort(-truths.key.map(counts).to_numpy())[:6]].itertuples())
    assert max(len(parents(truth, proposals.database(truth.key))) for truth in richest) > 1
    for truth in richest:
        assert len(parents(truth, proposals.database(truth.key, withheld[truth.key]))) <= 1
