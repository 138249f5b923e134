"""The six outcomes. An outcome tells a reader what a verdict means, and changes no acceptance."""

from collections.abc import Collection
from dataclasses import replace

from casmi_mlflow.stats.evidence import Evidence
from casmi_mlflow.stats.protocol import NOVEL
from casmi_mlflow.stats.rule import NO_WORSE_RULE, PEER_SHARE, RuleSettings, apply_rule, lifts_the_peers

BETTER, NO_WORSE, UNDECIDED, NO_GAIN = "better", "no_worse", "undecided", "no_gain"
WORSE, NOT_TRUSTED = "worse", "not_trusted"
_OF_A_RUN = {"contaminated", "batch_dependent", "unverified", "swapped_not_checked"}
_OF_A_CONTROL = {"pool_fitting", "selection_fitting"}


def outcome_of(evidence: Evidence, rule: RuleSettings, reasons: Collection[str], are_valid: bool) -> str:
    """``reasons`` names the causes of rejection. ``are_valid`` says that the runs would bar no acceptance."""
    if not reasons:
        return NO_WORSE if rule.name == NO_WORSE_RULE else BETTER
    reasons, decisive = set(reasons), rule.decisive(evidence)
    is_partly_real = evidence.peers and evidence.peers.share_beyond_selection >= PEER_SHARE
    if are_valid and reasons == {"selection_fitting"} and is_partly_real:
        return UNDECIDED
    if are_valid and undoes_selection(evidence, rule):
        return UNDECIDED
    is_luck = evidence.seed_alone and rule.is_gain(decisive) and rule.name != NO_WORSE_RULE
    if is_luck or reasons & (_OF_A_RUN | _OF_A_CONTROL):
        return NOT_TRUSTED
    if has_loss(evidence, rule) or "harms_known" in reasons:
        return WORSE
    _, against_no_worse = apply_rule(evidence, rule.model_copy(update={"name": NO_WORSE_RULE, "version": 1}))
    if are_valid and not against_no_worse and rule.name != NO_WORSE_RULE:
        return NO_WORSE
    return UNDECIDED if decisive.value + rule.sigmas * decisive.se >= rule.margin else NO_GAIN


def has_loss(evidence: Evidence, rule: RuleSettings) -> bool:
    if rule.rule.by_mixture:
        return rule.is_loss(evidence.mixture)
    return any(rule.is_loss(change) for change in (*evidence.strata.values(), evidence.listed) if change)


def undoes_selection(evidence: Evidence, rule: RuleSettings) -> bool:
    """Tell whether this loss in reverse would be `selection_fitting`, as when a prior is taken out."""
    if not (rule.rule.checks_selection and (peers := evidence.peers) and has_loss(evidence, rule)):
        return False
    novel = [evidence.scenarios.estimate(NOVEL)] if evidence.scenarios else []
    reverse = replace(peers, whole=-peers.whole, among_peers=-peers.among_peers, stand_in=-peers.stand_in)
    return any(map(rule.is_loss, [evidence.deciding, *novel])) and lifts_the_peers(reverse, rule)
