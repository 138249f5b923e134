"""Two Evaluations -> Verdict."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.checks import CONTAMINATED, FAILED, UNVERIFIED
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.trees import flatten
from casmi_mlflow.scorers.framework.parameters import parameters
from casmi_mlflow.stats.bias import Bias, judge_bias
from casmi_mlflow.stats.bootstrap import Estimate, estimate, resampled_means, seed_variance, widened
from casmi_mlflow.stats.casemix import standardiser
from casmi_mlflow.stats.cells import cell_table
from casmi_mlflow.stats.ranks import ZERO, keeps_strict_order
from casmi_mlflow.stats.rule import (
    DECIDING,
    GUARDS,
    STRATA,
    SWAPPED,
    Condition,
    Evidence,
    RuleSettings,
    decide,
)

_POWER_80 = 0.8416  # the normal quantile
_NO_EFFECT = re.compile(r"(run_name|cache_dir|out|compute|sweep|rule|export|audit|ladder|transfer)(\.|$)")
_NO_RANKING = re.compile(r"(bootstrap|casemix\.rare|checks|diagnostics|trained_on|pretrained)(\.|$)")
_SEED = re.compile(r"(^|[._])(seeds?|random_state)$")
_SPLIT_KEYS = ("data.", "strata.", "query.", "purge.", "split.", "pool.path", "pool.reference")


@dataclass(frozen=True)
class Change:
    """Candidate minus baseline in one stratum."""

    delta: np.ndarray
    baseline_mrr: float
    mrr: Estimate
    standardised: Estimate
    blind: dict[str, Estimate]
    beyond_swapped: Estimate | None
    replicates: pd.DataFrame
    weights: np.ndarray


@dataclass(frozen=True)
class Verdict:
    baseline: Evaluation
    candidate: Evaluation
    rule: RuleSettings
    changes: dict[str, Change]
    conditions: list[Condition]
    reasons: list[str]
    bias: Bias
    notes: list[str]

    @property
    def accepted(self) -> bool:
        return not self.reasons

    def numbers(self) -> dict[str, Any]:
        """What the ledger records, and recomputes."""
        strata = {}
        for stratum, change in self.changes.items():
            mrr, delta = change.mrr, change.delta
            strata[stratum] = {
                "molecules": len(delta),
                "baseline_mrr": change.baseline_mrr,
                "candidate_mrr": change.baseline_mrr + mrr.value,
                **_named(mrr),
                "standardised": _named(change.standardised),
                "wins": int((delta > ZERO).sum()),
                "ties": int((abs(delta) <= ZERO).sum()),
                "losses": int((delta < -ZERO).sum()),
                "detectable": self.rule.sigmas * mrr.se,
                "detectable_80": (self.rule.sigmas + _POWER_80) * mrr.se,
                "blind": {name: _named(found) for name, found in change.blind.items()},
            }
        verdict = "accept" if self.accepted else "reject"
        return {"verdict": verdict, "reasons": self.reasons, "strata": strata, "bias": asdict(self.bias)}

    def cells(self) -> pd.DataFrame:
        settings, tables = self.baseline.bootstrap, {}
        for stratum, change in self.changes.items():
            values, counts = (
                pd.DataFrame({"delta": change.delta}),
                settings.counts(stratum, len(change.delta)),
            )
            membership = self.baseline.membership(stratum)
            tables[stratum] = cell_table(membership, values, counts, settings.confidence, settings.small_cell)
        return pd.concat(tables, names=["stratum"]).reset_index(0)

    def replicates(self) -> pd.DataFrame:
        return pd.concat(
            {name: c.replicates for name, c in self.changes.items()}, names=["stratum"]
        ).reset_index(0)

    def molecules(self) -> pd.DataFrame:
        """Each molecule's reciprocal rank and strongest rival, before and after."""
        own = ["molecule_id", "rr", "rival"]
        before = self.baseline.molecules[["stratum", "key", "smiles", *own]]
        both = before.merge(
            self.candidate.molecules[own], on="molecule_id", suffixes=("_baseline", "_candidate")
        )
        return both.assign(delta=both.rr_candidate - both.rr_baseline)


def judge_change(
    baseline: Evaluation, candidate: Evaluation, rule: RuleSettings, allow_unverified: bool
) -> Verdict:
    """Cells, target and resamples are the baseline's, so that a candidate cannot choose its own yardstick."""
    require_comparable(baseline, candidate)
    changes = {stratum: _change(baseline, candidate, stratum) for stratum in STRATA}
    main = changes[DECIDING]
    evidence = Evidence(
        strata={stratum: change.mrr for stratum, change in changes.items()},
        blind=main.blind,
        beyond_swapped=main.beyond_swapped,
        identical=all(baseline.of(s).ranking.equals(candidate.of(s).ranking) for s in STRATA),
        tie_break=_only_breaks_ties(baseline, candidate),
        seed_alone=_only_the_seed(baseline, candidate),
    )
    conditions, reasons = decide(evidence, rule)
    bias = judge_bias(
        baseline.membership(DECIDING), main.weights, main.delta, rule.bias, baseline.bootstrap.seed
    )
    training = candidate.info["training_check"]["status"]
    barred = {
        "contaminated": training == CONTAMINATED,
        "batch_dependent": candidate.info["batch_check"]["status"] == FAILED,
    }
    unchecked = {
        "unverified": training == UNVERIFIED,
        "swapped_not_checked": SWAPPED not in main.blind or _stale_swaps(baseline, candidate),
    }
    if not evidence.identical:
        reasons += [name for name, applies in barred.items() if applies]
    if not reasons:
        reasons += ["concentrated"] * (rule.bias.gate and bias.verdict == "concentrated")
        reasons += [name for name, applies in unchecked.items() if applies and not allow_unverified]
    notes = list(_notes(baseline, candidate, evidence, unchecked))
    return Verdict(baseline, candidate, rule, changes, conditions, reasons, bias, notes)


def require_comparable(baseline: Evaluation, candidate: Evaluation) -> None:
    for role, evaluation in (("baseline", baseline), ("candidate", candidate)):
        if shortfalls := evaluation.info["shortfalls"]:
            raise CasmiError(
                f"The {role} ran on a split weaker than the protocol: {'; '.join(shortfalls)}. "
                "Evaluate it again with the default purge."
            )
    if baseline.info["split"] != candidate.info["split"]:
        differing = [d for d in config_difference(baseline, candidate) if d["key"].startswith(_SPLIT_KEYS)]
        what = "; ".join(f"{d['key']}: {d['baseline']} against {d['candidate']}" for d in differing[:8])
        raise CasmiError(
            f"The runs have different splits ({baseline.info['split'][:12]} and "
            f"{candidate.info['split'][:12]}), so they cannot be paired. What differs: "
            f"{what or 'the content of the files, or the RDKit version'}. Evaluate both on one split. To "
            "try another pool on it, keep pool.reference at the first pool's file."
        )


def config_difference(baseline: Evaluation, candidate: Evaluation) -> list[dict[str, Any]]:
    """The keys that could affect a result and differ. A key that one side lacks is None there."""
    before, after = (flatten(evaluation.info["config"]) for evaluation in (baseline, candidate))
    keys = [key for key in before | after if before.get(key) != after.get(key) and not _NO_EFFECT.match(key)]
    return [{"key": key, "baseline": before.get(key), "candidate": after.get(key)} for key in sorted(keys)]


def tuned_on_deciding(
    candidate: Evaluation, sweeps: Sequence[tuple[str, list[dict[str, Any]]]]
) -> list[dict[str, Any]]:
    """The parameters that an earlier sweep searched and that the candidate moves without cross-fitting."""
    honest = {entry["path"] for entry in candidate.info["cross_fitted"]}
    found = []
    for own in parameters(candidate.info["config"]["scorer"]):
        searched = [(run, p) for run, swept in sweeps for p in swept if (p["owner"], p["name"]) == own[:2]]
        if searched and own.path not in honest and own.value != searched[0][1]["before"]:
            found.append(
                {
                    "key": own.path,
                    "value": own.value,
                    "before": searched[0][1]["before"],
                    "sweep": searched[-1][0],
                }
            )
    return found


def _named(found: Estimate) -> dict[str, float]:
    return {"delta": found.value, "se": found.se, "low": found.low, "high": found.high}


def _change(baseline: Evaluation, candidate: Evaluation, stratum: str) -> Change:
    before, settings = baseline.of(stratum).rr.to_numpy(), baseline.bootstrap
    delta, then, now = (
        candidate.of(stratum).rr.to_numpy() - before,
        baseline.blind(stratum),
        candidate.blind(stratum),
    )
    blind = [name for name in then if name in now]
    values = pd.DataFrame({"delta": delta} | {name: now[name] - then[name] for name in blind})
    if SWAPPED in blind:
        values["beyond_swapped"] = delta - values[SWAPPED]
    counts, raked = (
        settings.counts(stratum, len(delta)),
        standardiser(baseline.membership(stratum), baseline.target),
    )
    replicates = pd.DataFrame(resampled_means(counts, values.to_numpy()), columns=values.columns)
    replicates["standardised"] = raked.replicates(delta, counts)
    means = values.mean().to_dict() | {"standardised": raked.mean(delta)}
    found = {
        name: estimate(mean, replicates[name].to_numpy(), settings.confidence) for name, mean in means.items()
    }
    if baseline.info["seeds"] == candidate.info["seeds"]:  # they may share fits, whose luck then cancels
        seeds = seed_variance(candidate.fits(stratum) - baseline.fits(stratum))
    else:
        seeds = seed_variance(baseline.fits(stratum)) + seed_variance(candidate.fits(stratum))
    found |= {name: widened(found[name], seeds) for name in found if name not in blind}
    return Change(
        delta=delta,
        baseline_mrr=float(before.mean()),
        mrr=found["delta"],
        standardised=found["standardised"],
        blind={name: found[name] for name in blind},
        beyond_swapped=found.get("beyond_swapped"),
        replicates=replicates,
        weights=raked.weights,
    )


def _only_breaks_ties(baseline: Evaluation, candidate: Evaluation) -> bool:
    best_blind = max(rr.mean() for rr in baseline.blind(DECIDING).values())
    if (
        baseline.info["pool"] != candidate.info["pool"]
        or baseline.of(DECIDING).rr.mean() <= best_blind + ZERO
    ):
        return False
    both = baseline.scores.merge(candidate.scores, on=["molecule_id", "seed", "key"])
    if not len(both) == len(baseline.scores) == len(candidate.scores):
        return False
    before, after = both.score_x.to_numpy(), both.score_y.to_numpy()
    groups = both.groupby(["molecule_id", "seed"]).indices.values()
    return all(keeps_strict_order(before[rows], after[rows]) for rows in groups)


def _stale_swaps(baseline: Evaluation, candidate: Evaluation) -> bool:
    """Whether new answers came with the baseline's swapped ones, as when only one file was written again."""
    before = baseline.info["answers_read"]
    return any(before.get(swapped, real) != real for swapped, real in candidate.info["answers_read"].items())


def _only_the_seed(baseline: Evaluation, candidate: Evaluation) -> bool:
    keys = [d["key"] for d in config_difference(baseline, candidate) if not _NO_RANKING.match(d["key"])]
    same = all(baseline.info[name] == candidate.info[name] for name in ("pool", "scorer_sources"))
    return same and bool(keys) and all(map(_SEED.search, keys))


def _notes(
    baseline: Evaluation, candidate: Evaluation, evidence: Evidence, unchecked: dict[str, bool]
) -> Iterator[str]:
    if evidence.seed_alone and not evidence.identical:
        yield "Only a seed differs, and a change of seed alone is never accepted."
    gain, moved = evidence.strata[DECIDING], evidence.blind.get(SWAPPED)
    if moved and not evidence.tie_break and moved.value > gain.value / 2 > gain.se:
        yield (
            "Over half of the gain remains with another molecule's peaks: it owes much to a prior or the "
            "pool."
        )
    if _stale_swaps(baseline, candidate):
        yield "The swapped check was not made: the answers changed, but the swapped ones are the baseline's."
    elif unchecked["swapped_not_checked"]:
        yield "The swapped check was not made: a run has no answers for test_swapped.parquet."
    if unchecked["unverified"]:
        yield "The candidate is unverified: it was trained elsewhere, on structures that are not declared."
    if (status := baseline.info["training_check"]["status"]) in (CONTAMINATED, UNVERIFIED):
        yield f"The baseline is {status}, so its score may be inflated."
    for role, evaluation in (("baseline", baseline), ("candidate", candidate)):
        # By the ranks, since more seeds do nothing for a scorer that ignores them.
        varied = any(np.ptp(evaluation.fits(stratum), axis=1).any() for stratum in STRATA)
        if not evaluation.info["deterministic"] and not varied:
            yield (
                f"Not replicated: the {role} has one fit, or the same one for every seed. If it is random, "
                "make it follow training.seed and give seeds=[0,1,2]. A submission is always one fit."
            )
    for stratum in GUARDS:
        if all(
            e.of(stratum).rr.mean() < e.blind(stratum)["chance"].mean() / 2 for e in (baseline, candidate)
        ):
            yield (
                f"{stratum} guards little: both runs score under half of chance there. A notebook must "
                "guess among that stratum's candidates.parquet."
            )
    if baseline.info["pool"] != candidate.info["pool"]:
        medians = (f"{e.of(DECIDING).candidates.median():g}" for e in (baseline, candidate))
        yield f"The pools differ: a median of {next(medians)} candidates became {next(medians)}."
    few = baseline.info["config"]["checks"]["few_molecules"]
    for stratum in STRATA:
        if (molecules := len(baseline.of(stratum))) < few:
            yield f"{stratum} has only {molecules} molecules, too few for its standard error to be trusted."
