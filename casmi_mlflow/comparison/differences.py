"""What differs between two runs, and what that allows."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from casmi_mlflow.comparison.records import ConfigDifference, TunedParameter
from casmi_mlflow.evaluation.value import Evaluation, Swept
from casmi_mlflow.runtime.masking import masked_tree
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import Effect, effect_of, flatten
from casmi_mlflow.scorers.framework.identity import differing_parts, parameters
from casmi_mlflow.stats.ranks import ZERO, keeps_strict_order

_SEED = re.compile(r"(^|[._])(seeds?|random_state)$")
_SHOWN_DIGITS = 12


class EarlierSweep(NamedTuple):
    run_id: str
    searched: Sequence[Swept]


def config_difference(baseline: Evaluation, candidate: Evaluation) -> list[ConfigDifference]:
    """List the settings that could affect a result and differ, then the scorer's code and files that do."""
    settings = _differing_settings(baseline, candidate, Effect.SPLIT, Effect.RANKING, Effect.REPORT)
    before, after = baseline.info.scorer_inputs or {}, candidate.info.scorer_inputs or {}
    edited = [
        ConfigDifference(key=name, baseline=_short(before.get(name)), candidate=_short(after.get(name)))
        for name in differing_parts(before, after)
        if (name in before and name in after) or (baseline.info.was_watched and candidate.info.was_watched)
    ]
    return settings + edited


def _short(part: str | None) -> str | None:
    return part and part[:_SHOWN_DIGITS]


def _differing_settings(
    baseline: Evaluation, candidate: Evaluation, *wanted: Effect
) -> list[ConfigDifference]:
    before, after = (flatten(masked_tree(run.info.config)) for run in (baseline, candidate))
    effects = baseline.info.effects | candidate.info.effects
    keys = before.keys() | after.keys()
    before, after = baseline.info.scorer_defaults | before, candidate.info.scorer_defaults | after
    if baseline.info.release != candidate.info.release:  # a setting that one release lacks is no change
        keys = {key for key in keys if key.startswith("scorer.") or (key in before and key in after)}
    return [
        ConfigDifference(key=key, baseline=before.get(key), candidate=after.get(key))
        for key in sorted(keys)
        if effect_of(key, effects) in wanted and before.get(key) != after.get(key)
    ]


def require_comparable(baseline: Evaluation, candidate: Evaluation) -> None:
    for role, evaluation in (("baseline", baseline), ("candidate", candidate)):
        if shortfalls := evaluation.info.shortfalls:
            raise CasmiError(
                f"The {role} ran on a split weaker than the protocol: {'; '.join(shortfalls)}. "
                "Evaluate it again with the default purge."
            )
    if baseline.info.split != candidate.info.split:
        differing = _differing_settings(baseline, candidate, Effect.SPLIT)[:8]
        what = "; ".join(f"{row.key}: {row.baseline} against {row.candidate}" for row in differing)
        raise CasmiError(
            f"The runs have different splits ({baseline.info.split[:12]} and "
            f"{candidate.info.split[:12]}), so they cannot be paired. What differs: "
            f"{what or 'the content of the files, or the RDKit version'}. Evaluate both on one split. To "
            "try another pool on it, keep pool.reference at the first pool's file."
        )


def tuned_on_deciding(candidate: Evaluation, sweeps: Sequence[EarlierSweep]) -> list[TunedParameter]:
    """List the parameters that an earlier sweep searched and the candidate moves without cross-fitting."""
    cross_fitted = {parameter.path for parameter in candidate.info.cross_fitted}
    moved = []
    for parameter in parameters(candidate.info.config["scorer"]):
        searches = [
            (sweep.run_id, searched.before)
            for sweep in sweeps
            for searched in sweep.searched
            if (searched.owner, searched.name) == (parameter.owner, parameter.name)
        ]
        if not searches or parameter.path in cross_fitted:
            continue
        untuned, latest_sweep = searches[0][1], searches[-1][0]
        if (value := parameter.value) != untuned:
            moved.append(TunedParameter(key=parameter.path, value=value, before=untuned, sweep=latest_sweep))
    return moved


def is_the_same_method(baseline: Evaluation, candidate: Evaluation) -> bool:
    """Tell whether nothing but a seed or luck can make the two runs differ."""
    differing = _differing_settings(baseline, candidate, Effect.SPLIT, Effect.RANKING)
    keys = [row.key for row in differing if not row.key.endswith(".pretrained")]
    # Code that cannot be compared counts as the same, since that never accepts a lucky seed.
    same_code = baseline.info.scorer_sources == candidate.info.scorer_sources
    same_code = same_code or not code_is_comparable(baseline, candidate)
    # Runs before format 4 do not record all that a method reads, so with equal settings it may have changed.
    is_known = bool(keys) or (baseline.info.was_watched and candidate.info.was_watched)
    same_pool = baseline.info.pool == candidate.info.pool
    return same_code and is_known and same_pool and all(map(_SEED.search, keys))


def code_is_comparable(baseline: Evaluation, candidate: Evaluation) -> bool:
    """The first release digested code in another way."""
    return (baseline.info.scorer_inputs is None) == (candidate.info.scorer_inputs is None)


def only_breaks_ties(baseline: Evaluation, candidate: Evaluation) -> bool:
    """Over a baseline that is itself blind everything is a tie, so the baseline must beat its blind ones."""
    if candidate.info.priors:  # every truth is a standard, so popularity breaks any tie in its favour
        return False
    deciding = baseline.protocol.deciding
    best_blind = max(rr.mean() for rr in baseline.blind(deciding).values())
    if baseline.info.pool != candidate.info.pool or baseline.of(deciding).rr.mean() <= best_blind + ZERO:
        return False
    before, after = baseline.candidate_scores(), candidate.candidate_scores()
    both = before.merge(after, on=["molecule_id", "seed", "key"], suffixes=("_before", "_after"))
    if not len(both) == len(before) == len(after):
        return False
    old, new = both.score_before.to_numpy(), both.score_after.to_numpy()
    lists = both.groupby(["molecule_id", "seed"]).indices.values()
    return all(keeps_strict_order(old[rows], new[rows]) for rows in lists)


def has_stale_swaps(baseline: Evaluation, candidate: Evaluation) -> bool:
    """Tell whether new answers came with the baseline's swapped ones, as when only one file was rewritten."""
    before = baseline.info.answers_read
    return any(before.get(swapped, real) != real for swapped, real in candidate.info.answers_read.items())


def differing_rankings(before: Evaluation, after: Evaluation) -> tuple[int, int]:
    """Count the rankings of ``before`` that are not the same in ``after``, and all that it has."""
    then, now = _rankings(before), _rankings(after)
    return sum(now.get(asked) != ranking for asked, ranking in then.items()), len(then)


def changed_inputs(before: Evaluation, after: Evaluation) -> Iterator[str]:
    if before.info.pool != after.info.pool:
        yield "The pool is another."
    for difference in config_difference(before, after):
        yield f"{difference.key} was {difference.baseline}, and is {difference.candidate}."


def _rankings(evaluation: Evaluation) -> dict[tuple[str, str], str]:
    in_strata = {(row.stratum, row.molecule_id): row.ranking for row in evaluation.molecules.itertuples()}
    scenarios = evaluation.scenarios.itertuples()
    return in_strata | {(row.scenario, row.molecule_id): row.ranking for row in scenarios}
