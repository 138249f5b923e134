"""Judging a change: measure the differences, apply the rule, and then the bars."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from casmi_mlflow.comparison.bars import Pair, bars_against
from casmi_mlflow.comparison.changes import Change, change_in
from casmi_mlflow.comparison.differences import only_a_seed_differs, only_breaks_ties, require_comparable
from casmi_mlflow.comparison.notes import notes_on
from casmi_mlflow.comparison.records import Outcome
from casmi_mlflow.evaluation.value import Evaluation, by_stratum
from casmi_mlflow.stats.bias import Bias, judge_bias
from casmi_mlflow.stats.cells import cell_table
from casmi_mlflow.stats.evidence import Cause, Condition, Evidence
from casmi_mlflow.stats.rule import RuleSettings, apply_rule


@dataclass(frozen=True)
class Verdict:
    baseline: Evaluation
    candidate: Evaluation
    rule: RuleSettings
    changes: dict[str, Change]
    conditions: list[Condition]
    causes: list[Cause[Any]]
    bias: Bias
    notes: list[str]

    @property
    def accepted(self) -> bool:
        return not self.causes

    @property
    def reasons(self) -> list[str]:
        return [cause.name for cause in self.causes]

    def outcome(self) -> Outcome:
        return Outcome(
            verdict="accept" if self.accepted else "reject",
            reasons=self.reasons,
            strata={stratum: change.record(self.rule.sigmas) for stratum, change in self.changes.items()},
            bias=self.bias,
        )

    def numbers(self) -> dict[str, Any]:
        """What the ledger records, and recomputes."""
        return self.outcome().to_json()

    def cells(self) -> pd.DataFrame:
        settings, tables = self.baseline.bootstrap, {}
        for stratum, change in self.changes.items():
            tables[stratum] = cell_table(
                self.baseline.membership(stratum),
                pd.DataFrame({"delta": change.delta}),
                settings.counts(stratum, len(change.delta)),
                settings.confidence,
                settings.small_cell,
            )
        return by_stratum(tables)

    def replicates(self) -> pd.DataFrame:
        return by_stratum({stratum: change.replicates for stratum, change in self.changes.items()})

    def molecules(self) -> pd.DataFrame:
        """Each molecule's reciprocal rank and strongest rival, before and after."""
        compared = ["molecule_id", "rr", "rival"]
        before = self.baseline.molecules[["stratum", "key", "smiles", *compared]]
        after = self.candidate.molecules[compared]
        both = before.merge(after, on="molecule_id", suffixes=("_baseline", "_candidate"))
        return both.assign(delta=both.rr_candidate - both.rr_baseline)


def judge_change(
    baseline: Evaluation, candidate: Evaluation, rule: RuleSettings, allow_unverified: bool
) -> Verdict:
    require_comparable(baseline, candidate)
    protocol = baseline.protocol
    changes = {stratum: change_in(stratum, baseline, candidate) for stratum in protocol.names}
    deciding = changes[protocol.deciding]
    evidence = Evidence(
        strata={stratum: change.mrr for stratum, change in changes.items()},
        blind=deciding.blind,
        beyond_swapped=deciding.beyond_swapped,
        identical=all(baseline.of(name).ranking.equals(candidate.of(name).ranking) for name in changes),
        tie_break=only_breaks_ties(baseline, candidate),
        seed_alone=only_a_seed_differs(baseline, candidate),
        protocol=protocol,
    )
    cells = baseline.membership(protocol.deciding)
    bias = judge_bias(cells, deciding.weights, deciding.delta, rule.bias, baseline.bootstrap.seed)
    pair = Pair(baseline, candidate, evidence, bias, rule)

    conditions, against_numbers = apply_rule(evidence, rule)
    against_runs = bars_against(pair, passes_rule=not against_numbers, allow_unverified=allow_unverified)
    causes: list[Cause[Any]] = [*against_numbers, *against_runs]
    return Verdict(baseline, candidate, rule, changes, conditions, causes, bias, notes_on(pair))
