"""Judging a change: measure the differences, apply the rule, and look for faults in the runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from casmi_mlflow.comparison import records
from casmi_mlflow.comparison.changes import Change, ScenarioChanges, changes_in, peer_changes, peer_ranks
from casmi_mlflow.comparison.differences import is_the_same_method, only_breaks_ties, require_comparable
from casmi_mlflow.comparison.notes import advice_on, notes_on, reasons_in_words
from casmi_mlflow.comparison.run_faults import FAULTS, GATES, MISSING_CHECKS, Pair, faults_against
from casmi_mlflow.evaluation.value import Evaluation, by_stratum
from casmi_mlflow.splits.sealed import families
from casmi_mlflow.stats.cells import cell_table, judge_bias
from casmi_mlflow.stats.mixture import Shares
from casmi_mlflow.stats.outcome import (
    POOL_FITTING,
    SELECTION_FITTING,
    Cause,
    apply_rule,
    known_share_range,
    outcome_of,
)
from casmi_mlflow.stats.rule import (
    Evidence,
    Finding,
    Heading,
    PeerChanges,
    RuleSettings,
    with_proposal_credit,
)

#: The ``number`` that `--json` gives each check under ``conditions``.
_RELEASED_NUMBERS = {"gain": 1, "margin": 1, "guards": 2, "blind": 3, "database": 3, "known": 4, "peers": 5}
#: What ``drawn_like`` is for the user's own spectra.
FILE = "file"
_ROLES = ("baseline", "candidate")
_PEER_RANKS = Path("peers", "molecules.parquet")


@dataclass(frozen=True)
class Verdict(Pair):
    changes: dict[str, Change]
    scenarios: ScenarioChanges
    findings: list[Finding]
    causes: list[Cause[Any]]
    notes: list[str]
    #: Which of the six outcomes it is.
    meaning: str
    why: list[str]
    advice: list[str]

    @property
    def accepted(self) -> bool:
        return not self.causes

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(cause.name for cause in self.causes))

    @property
    def conditions(self) -> list[Finding]:
        """The findings that have numbers to show."""
        return [finding for finding in self.findings if finding.check.heading != Heading.VALID]

    def conditions_json(self) -> list[dict[str, Any]]:
        rows = [(_RELEASED_NUMBERS[check.name], holds, text) for check, holds, text in self.conditions]
        rows.sort(key=lambda row: row[0])
        return [{"number": number, "holds": holds, "text": text} for number, holds, text in rows]

    @property
    def shares(self) -> Shares:
        return self.rule.shares or self.baseline.info.scenario_shares

    def _known_range(self) -> tuple[float, float] | None:
        """A fault in a run rejects it at any share."""
        shares = known_share_range(self.evidence, self.rule)
        barred = any(cause in FAULTS + MISSING_CHECKS for cause in self.causes)
        return (0.0, 1.0) if shares and barred else shares

    def outcome(self) -> records.Outcome:
        peers = self.evidence.peers
        beyond = peers.beyond_selection if peers else None
        selection: dict[str, Any] = {
            "peers": peers and records.PeerDifferences.of(peers),
            "gain_beyond_selection": beyond and records.Difference.of(beyond),
            "proposals": self.scenarios.proposals_record(),
        }
        return records.Outcome(
            **selection if self.rule.rule.checks_selection else {},
            verdict="accept" if self.accepted else "reject",
            outcome=self.meaning,
            reasons=self.reasons,
            strata={stratum: change.record(self.rule.sigmas) for stratum, change in self.changes.items()},
            bias=self.bias,
            scenarios=self.scenarios.records(),
            mixture=self.scenarios.mixture_record(self.shares),
            known_range=self._known_range(),
        )

    def cells(self) -> pd.DataFrame:
        settings, tables = self.baseline.bootstrap, {}
        for stratum, change in self.changes.items():
            membership, delta = self.baseline.membership(stratum), pd.DataFrame({"delta": change.delta})
            counts = settings.counts(stratum, len(delta))
            tables[stratum] = cell_table(membership, delta, counts, settings.confidence, settings.small_cell)
        return by_stratum(tables)

    def replicates(self) -> pd.DataFrame:
        return by_stratum({stratum: change.replicates for stratum, change in self.changes.items()})

    def molecules(self) -> pd.DataFrame:
        """List each molecule's reciprocal rank and strongest rival, before and after."""
        compared = ["molecule_id", "rr", "rival"]
        before = self.baseline.molecules[["stratum", "key", "smiles", *compared]]
        after = self.candidate.molecules.filter([*compared, "name"])  # runs before format 4 have no names
        both = before.merge(after, on="molecule_id", suffixes=("_baseline", "_candidate"))
        return both.assign(delta=both.rr_candidate - both.rr_baseline)


def measure_change(
    baseline: Evaluation, candidate: Evaluation, shares: Shares | None = None
) -> tuple[dict[str, Change], ScenarioChanges, Evidence]:
    """Measure all that a rule reads, and return it with the differences that it comes from."""
    require_comparable(baseline, candidate)
    protocol = baseline.protocol
    changes = {stratum: Change(stratum, baseline, candidate) for stratum in protocol.names}
    scenarios = ScenarioChanges.of(baseline, candidate)
    deciding = changes[protocol.deciding]
    novel = pd.concat(pd.DataFrame(changes[stratum].blind_deltas) for stratum in protocol.scenario_strata)
    same_in_strata = all(baseline.of(name).ranking.equals(candidate.of(name).ranking) for name in changes)
    outside_database = int(baseline.outside_database(protocol.deciding).sum())
    evidence = Evidence(
        strata={stratum: change.mrr for stratum, change in changes.items()},
        blind=deciding.blind,
        beyond_swapped=deciding.beyond_swapped,
        identical=same_in_strata and scenarios.identical,
        tie_break=only_breaks_ties(baseline, candidate),
        seed_alone=is_the_same_method(baseline, candidate),
        protocol=protocol,
        scenarios=scenarios.delta,
        shares=shares or baseline.info.scenario_shares,
        blind_in_novel=novel.mean().to_dict(),
        peers=peer_changes(baseline, candidate),
        discount=baseline.info.unlisted_discount,
        outside_database=outside_database,
        in_database=deciding.in_database if outside_database else None,
    )
    return changes, scenarios, evidence


def judge_change(
    baseline: Evaluation,
    candidate: Evaluation,
    rule: RuleSettings,
    allow_unverified: bool,
    peers: PeerChanges | None = None,
) -> Verdict:
    """Apply the rule to two runs. ``peers``, if given, stands in for their own check on peers."""
    changes, scenarios, evidence = measure_change(baseline, candidate, rule.shares)
    evidence = with_proposal_credit(replace(evidence, peers=peers or evidence.peers), rule)
    scenarios = replace(scenarios, delta=evidence.scenarios or scenarios.delta)
    deciding = changes[baseline.protocol.deciding]
    cells = baseline.membership(deciding.stratum)
    bias = judge_bias(cells, deciding.raked.weights, deciding.delta, rule.bias, baseline.bootstrap.seed)
    pair = Pair(baseline, candidate, evidence, bias, rule)

    findings, against_numbers = apply_rule(evidence, rule)
    if baseline.info.pool != candidate.info.pool and POOL_FITTING in against_numbers:
        # A thinner pool lifts the peers like everything else, so that is no second cause.
        against_numbers = [cause for cause in against_numbers if cause is not SELECTION_FITTING]
    against_runs = faults_against(pair, passes_rule=not against_numbers, allow_unverified=allow_unverified)
    causes: list[Cause[Any]] = [*against_numbers, *against_runs]
    bars = faults_against(pair, passes_rule=True, allow_unverified=allow_unverified)
    are_valid = all(cause in GATES for cause in bars)
    meaning = outcome_of(evidence, rule, [cause.name for cause in causes], are_valid)
    words = notes_on(pair), meaning, reasons_in_words(pair, causes, meaning), advice_on(pair, causes, meaning)
    return Verdict(baseline, candidate, evidence, bias, rule, changes, scenarios, findings, causes, *words)


@dataclass(frozen=True)
class SealedScores:
    """All that an opening's verdict is computed from.

    Openings of format 3 mark no families and have no ``peer_ranks``, and so are judged as they were then.
    """

    baseline: Evaluation
    candidate: Evaluation
    peer_ranks: pd.DataFrame | None = None

    @classmethod
    def of(cls, sealed: Sequence[Evaluation], selected: Sequence[Evaluation]) -> "SealedScores":
        """Join the two methods' ``sealed`` evaluations with those that they were ``selected`` on."""
        baseline, candidate = (
            replace(run, molecules=run.molecules.assign(family=families(run.molecules))) for run in sealed
        )
        if baseline.info.given_test:
            return cls(baseline, candidate)
        # Alone, the sealed molecules have too few peers to tell an honest gain from selection_fitting.
        ranks = pd.concat([peer_ranks(baseline, candidate), peer_ranks(*selected)], ignore_index=True)
        molecules = pd.concat([baseline.molecules, selected[0].molecules])
        family = pd.Series(families(molecules), molecules.molecule_id)
        return cls(baseline, candidate, ranks.assign(family=ranks.molecule_id.map(family)))

    def judged(self, rule: RuleSettings, allow_unverified: bool) -> Verdict:
        peers = None if self.peer_ranks is None else changes_in(self.peer_ranks, self.baseline.bootstrap)
        return judge_change(self.baseline, self.candidate, rule, allow_unverified, peers)

    def save(self, folder: Path) -> None:
        for role, evaluation in zip(_ROLES, (self.baseline, self.candidate), strict=True):
            (folder / role).mkdir()
            evaluation.save(folder / role)
        if self.peer_ranks is not None:
            (folder / _PEER_RANKS).parent.mkdir()
            self.peer_ranks.to_parquet(folder / _PEER_RANKS, index=False)

    @classmethod
    def load(cls, folder: Path) -> "SealedScores":
        baseline, candidate = (Evaluation.load(folder / role) for role in _ROLES)
        path = folder / _PEER_RANKS
        return cls(baseline, candidate, pd.read_parquet(path) if path.is_file() else None)


def sealed_outcome(verdict: Verdict) -> records.SealedOutcome:
    """``verdict`` is that of the rule on the sealed molecules, where there are no guards."""
    outcome = verdict.outcome()
    change = outcome.strata[verdict.baseline.protocol.deciding]
    decisive = outcome.mixture if outcome.mixture and verdict.rule.rule.by_mixture else change
    numbers = decisive.model_dump(include=set(records.MeanDifference.model_fields))
    return records.SealedOutcome(**numbers, reasons=outcome.reasons, blind=change.blind)
