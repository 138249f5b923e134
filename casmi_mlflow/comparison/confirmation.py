"""A campaign's gain: as it was selected, and as molecules that played no part in that measure it."""

from collections.abc import Sequence
from dataclasses import dataclass

from casmi_mlflow.comparison.records import Confirmation, Entry, RunRecord, SealedOutcome
from casmi_mlflow.comparison.verdict import Verdict

CONFIRMED, NOT_CONFIRMED, SELECTED = "confirmed", "not confirmed", "selected"


def sealed_outcome(verdict: Verdict) -> SealedOutcome:
    """``verdict`` is that of the rule on the sealed molecules, where there are no guards."""
    outcome = verdict.outcome()
    change = outcome.strata[verdict.baseline.protocol.deciding]
    decisive = outcome.mixture if outcome.mixture and verdict.rule.rule.by_mixture else change
    return SealedOutcome(
        **decisive.model_dump(include=set(SealedOutcome.model_fields) - {"blind"}),
        reasons=outcome.reasons,
        blind=change.blind,
    )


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
        """``entries`` are those of one title. None while its first holder still has it."""
        first, *_ = entries
        if champion == first.baseline.run_id:
            return None
        scored = {
            run.run_id: (run, mrr)
            for entry in entries
            for run, mrr in (
                (entry.baseline, entry.decisive.baseline_mrr),
                (entry.candidate, entry.decisive.baseline_mrr + entry.decisive.delta),
            )
        }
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
            # By the file's order and not by `reused`, since two branches can each think themselves first.
            and not opening.repeats(openings[:position])
        ]
        return cls(
            first.baseline,
            holder,
            gains.get(champion, mrr - first.decisive.baseline_mrr),
            own[-1] if own else None,
            any(opening.split == first.split and opening.test is None for opening in openings),
        )

    @property
    def status(self) -> str:
        if self.opening is None:
            return SELECTED
        return CONFIRMED if self.opening.confirmed else NOT_CONFIRMED
