"""The runs that hold the ledger's titles."""

from collections.abc import Sequence
from typing import Any

from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.stats.rule import STRATA_RULE
from casmi_mlflow.tracking.ledger.chain import Ledger
from casmi_mlflow.tracking.ledger.mirror import current_ledger
from casmi_mlflow.tracking.runs.loading import EVALUATION, find_run, require_run, unless_a_name
from casmi_mlflow.tracking.store import TrackingStore

CHAMPION = "champion"


def champion_run(store: TrackingStore, ledger: Ledger, split: str, rule: str) -> Any:
    holders, names = sorted(ledger.holders(split, rule)), ledger.names()
    if not holders:
        raise CasmiError(
            f"Split {split[:12]} has no champion yet under the rule {rule}. Name a baseline: the first one "
            "becomes champion."
        )
    if len(holders) > 1:
        raise CasmiError(
            f"The title of split {split[:12]} is contested: merged branches crowned "
            f"{' and '.join(names[holder] for holder in holders)}. Settle it with `casmi compare "
            f"{holders[0][:8]} {holders[1][:8]} rule={rule}`."
        )
    holder = require_run(store, holders[0], f"The champion, {names[holders[0]]}, is gone: run")
    return unless_a_name(store, CHAMPION, holder)


def named_run(
    store: TrackingStore,
    text: str,
    rule: str = STRATA_RULE,
    kinds: Sequence[str] = (EVALUATION,),
    for_other_spectra: bool = False,
) -> Any:
    """As `find_run`. With no other run to tell the split, ``champion`` is that of the latest comparison's.

    A simulated champion is meant only if the ledger holds nothing real, and never ``for_other_spectra``.
    """
    if text != CHAMPION:
        return find_run(store, text, kinds)
    ledger = current_ledger(store)
    counted = [entry for entry in ledger.entries if not entry.simulated] or ledger.entries
    if not (entries := [entry for entry in counted if entry.rule.name == rule]):
        other = " For another rule's, add rule=NAME." if ledger.entries else ""
        raise CasmiError(f"There is no champion yet under the rule {rule}. `casmi compare` makes one.{other}")
    run = champion_run(store, ledger, entries[-1].split, rule)
    if for_other_spectra and is_simulated(run):
        raise CasmiError(
            f"There is no champion on real spectra: {run.info.run_name} won on simulated ones. Compare two "
            f"runs without data=demo, or name that run with from_run={run.info.run_id[:8]}."
        )
    return run


def is_simulated(run: Any) -> bool:
    return run.data.tags.get("casmi.simulated") == "true"
