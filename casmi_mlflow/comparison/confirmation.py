"""A campaign's gain: as it was selected, and as molecules that played no part in that measure it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from casmi_mlflow.comparison.changes import changes_in, peer_ranks
from casmi_mlflow.comparison.records import Confirmation, Entry, MeanDifference, RunRecord, SealedOutcome
from casmi_mlflow.comparison.verdict import Verdict, judge_change
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.splits.sealed import families
from casmi_mlflow.stats.rule import RuleSettings

CONFIRMED, SELECTED = "confirmed", "selected"
#: What ``drawn_like`` is for the user's own spectra.
FILE = "file"
_ROLES = ("baseline", "candidate")
_PEER_RANKS = Path("peers", "molecules.parquet")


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


def sealed_outcome(verdict: Verdict) -> SealedOutcome:
    """``verdict`` is that of the rule on the sealed molecules, where there are no guards."""
    outcome = verdict.outcome()
    change = outcome.strata[verdict.baseline.protocol.deciding]
    decisive = outcome.mixture if outcome.mixture and verdict.rule.rule.by_mixture else change
    numbers = decisive.model_dump(include=set(MeanDifference.model_fields))
    return SealedOutcome(**numbers, reasons=outcome.reasons, blind=change.blind)


@dataclass(frozen=True)
class Campaign:
    """From a title's ``first`` holder to its ``champion``. ``selected`` is the gain where it was judged."""

    first: RunRecord
    champion: RunRecord
    selected: float
    #: The first opening of a set for these two under this rule, the latest if there are several.
    opening: Confirmation | None
    sealed_set_is_used: bool

    @classmethod
    def of(
        cls, entries: Sequence[Entry], champion: str, openings: Sequence[Confirmation]
    ) -> "Campaign | None":
        """``entries`` are those of one title. Return None while its first holder still has it."""
        first, *_ = entries
        if champion == first.baseline.run_id:
            return None
        scored = {}
        for entry in entries:
            change = entry.decisive
            scored[entry.baseline.run_id] = entry.baseline, change.baseline_mrr
            scored[entry.candidate.run_id] = entry.candidate, change.baseline_mrr + change.delta
        holder, mrr = scored[champion]
        # Step by step where it can be, since each comparison may mix the scenarios in other shares.
        gains = {first.baseline.run_id: 0.0}
        for entry in entries:
            before, after = entry.baseline.run_id, entry.candidate.run_id
            if entry.verdict == "accept" and before in gains and after in entry.holders:
                gains.setdefault(after, gains[before] + entry.decisive.delta)
        own = [
            opening
            for position, opening in enumerate(openings)
            if (opening.baseline.run_id, opening.candidate.run_id) == (first.baseline.run_id, champion)
            and (opening.test or opening.rule.name == first.rule.name)
            # By the file's order too, since two branches can each think themselves first.
            and not (opening.reused or opening.repeats(openings[:position]))
        ]
        selected = gains.get(champion, mrr - first.decisive.baseline_mrr)
        is_used = any(opening.split == first.split and opening.test is None for opening in openings)
        return cls(first.baseline, holder, selected, own[-1] if own else None, is_used)

    @property
    def status(self) -> str:
        return self.opening.result if self.opening else SELECTED
