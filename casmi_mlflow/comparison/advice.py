"""What to do about a rejection, as sentences."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from casmi_mlflow.comparison.changes import POWER_80
from casmi_mlflow.comparison.run_faults import Pair
from casmi_mlflow.stats.evidence import Cause
from casmi_mlflow.stats.rule import NOISE, STRATA_RULE


def advice_on(pair: Pair, causes: Sequence[Cause[Any]]) -> list[str]:
    if not causes:
        return []
    if NOISE in causes and pair.evidence.seed_alone:
        return ["To average over seeds, give the same several to both runs: seeds=[0,1,2]."]
    particular = [*_too_small(pair)] if NOISE in causes else []
    general = [cause.advice for cause in causes if cause.advice and not (cause is NOISE and particular)]
    if (priors := pair.candidate.info.priors) and {"pool_fitting", "selection_fitting"} & {
        c.name for c in causes
    }:
        general = [
            *(cause.advice for cause in causes if cause.name != "pool_fitting"),
            "Every truth here is a purchasable standard, so only a real test can show what "
            f"{', '.join(priors)} is worth. To judge another change, give both runs the same priors and "
            "shortlist, and use them alike.",
        ]
    return [*particular, *general, *_other_rule(pair)]


def _too_small(pair: Pair) -> Iterator[str]:
    evidence, rule = pair.evidence, pair.rule
    guards = list(evidence.guards.values())
    if rule.name != STRATA_RULE or not guards or not all(map(rule.is_gain, guards)):
        return
    name, measured = evidence.protocol.deciding, evidence.deciding
    gain = measured.value if measured.value > 0 else min(guard.value for guard in guards)
    molecules = len(pair.baseline.of(name))
    needed = math.ceil(molecules * ((rule.sigmas + POWER_80) * measured.se / gain) ** 2)
    if needed > molecules:
        yield (
            f"Every guard gains clearly, and {name} is too small to tell. It has {molecules:,} molecules, "
            f"and about {needed:,} would find a gain of {gain:.3f} four times in five. Enlarge it, or try "
            "rule=deployment, which pools it with the other natural products."
        )


def _other_rule(pair: Pair) -> Iterator[str]:
    evidence, rule = pair.evidence, pair.rule
    if rule.name != STRATA_RULE or evidence.scenarios is None or rule.is_gain(evidence.deciding):
        return
    gaining = [
        name for name in evidence.scenarios.molecules if rule.is_gain(evidence.scenarios.estimate(name))
    ]
    if gaining and rule.is_gain(evidence.mixture):
        yield (
            f"It gains on {' and '.join(gaining)} molecules. To judge it on a whole sample, add "
            "rule=deployment."
        )
