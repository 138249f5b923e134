"""Split + method -> Evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from casmi_mlflow import __version__
from casmi_mlflow.evaluation.checks import (
    CONTAMINATED,
    CheckSettings,
    clean_molecules,
    training_check,
    worst_batch_check,
)
from casmi_mlflow.evaluation.info import RunInfo, TrainingCheck
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.outcomes import list_table, molecule_table
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.evaluation.sitting import NoKnownFit, Sitting
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.effects import Effect
from casmi_mlflow.runtime.masking import masked_tree
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.scorers.framework.code_digests import Sources
from casmi_mlflow.scorers.framework.inputs import scorer_inputs
from casmi_mlflow.splits.scenarios import ScenarioSettings
from casmi_mlflow.stats.bootstrap import BootstrapSettings


@dataclass(frozen=True)
class RunSettings:
    """``config`` is the whole resolved config, and ``effects`` what its keys affect. The run stores both."""

    bootstrap: BootstrapSettings
    checks: CheckSettings
    scenarios: ScenarioSettings
    simulated: bool
    config: Mapping[str, Any]
    effects: Mapping[str, Effect]


def evaluate_split(
    prepared: PreparedSplit, method: Method, settings: RunSettings, strata: Sequence[str] | None = None
) -> Evaluation:
    """A whole evaluation, with all that a comparison needs to know about it. No run needs to be open.

    Given ``strata``, it is of those alone, and has no scenarios.
    """
    split = prepared.split
    in_scenarios = () if strata else split.protocol.scenario_strata
    strata = strata or split.strata
    # Before any fit, so that it is of the code and files that the scores will come from.
    inputs = scorer_inputs(method.config(), method.given, prepared.resources)
    training = training_check(method, prepared)
    sitting = Sitting(method, settings.checks)
    molecules, lists = [], []
    for stratum in strata:
        truths = split.of(stratum).drop(columns="structure")
        say(f"Evaluating {stratum}: {len(truths):,} molecules")
        groups = []
        unlisted = prepared.unlisted_task(stratum) if stratum in in_scenarios else None
        for examiner, answers in sitting.answer(prepared.task(stratum), truths, unlisted):
            groups.append(molecule_table(examiner, answers, prepared.pool_settings.ppm))
            lists.append(list_table(examiner.truths, answers))
        molecules.append(pd.concat(groups).sort_index())
    # Last, so that nothing which the scorer keeps from this fit can reach another.
    no_known = (
        _answer_known(sitting, prepared, settings.scenarios) if in_scenarios else "no scenario was asked"
    )
    info = RunInfo(
        **method_facts(sitting, inputs, training, settings),
        split=split.digest,
        pool=prepared.pool.digest,
        shortfalls=split.info["shortfalls"],
        target=prepared.target,
        purge=split.info["purge"],
        filters=split.info["filters"],
        unreadable_candidates=prepared.pool.unreadable,
        protocol=split.protocol,
        no_known=no_known,
        extra_wanted=prepared.unlisted.wanted if in_scenarios else 0,
        extra_covered=prepared.unlisted.covered if in_scenarios else 0,
    )
    table, shares = pd.concat(molecules, ignore_index=True), split.shares()
    if training.status == CONTAMINATED:
        table["clean"] = clean_molecules(table, method, prepared)
    scenarios = sitting.scenario_tables or [pd.DataFrame(columns=["scenario", "molecule_id"])]
    return Evaluation(
        molecules=table,
        shares=shares[shares.stratum.isin(strata)],
        scores=pd.concat(lists, ignore_index=True),
        scenarios=pd.concat(scenarios, ignore_index=True),
        info=info,
    )


def method_facts(
    sitting: Sitting, inputs: Sources, training: TrainingCheck, settings: RunSettings
) -> dict[str, Any]:
    """The fields of `RunInfo` that do not depend on where the questions came from."""
    method = sitting.method
    return {
        "bootstrap": settings.bootstrap,
        "seeds": list(method.seeds),
        "deterministic": sitting.deterministic,
        "answers_read": sitting.answers_read,
        "batch_check": worst_batch_check(sitting.batch_checks),
        "scorer_warnings": sitting.warnings,
        "config": masked_tree({**settings.config, "scorer": method.config()}),
        "simulated": settings.simulated,
        "scorer_sources": inputs.digest,
        "scorer_inputs": inputs.parts,
        "cross_fitted": list(method.cross_fitted),
        "training_check": training,
        "effects": dict(settings.effects),
        "release": __version__,
        "scenario_shares": settings.scenarios.shares,
    }


def _answer_known(sitting: Sitting, prepared: PreparedSplit, settings: ScenarioSettings) -> str | None:
    """Make the extra fit, or return why there is none."""
    if not settings.known:
        return "scenarios.known is false"
    if not sitting.method.make().answers_known:
        return (
            "no answers were given for it. Export with export.known=true, and save known/submission.csv or "
            "give scorer.known_path"
        )
    truths = prepared.known.molecules
    if len(truths) < settings.min_known:
        return (
            f"only {len(truths)} molecules have spectra from a second source, and it needs "
            f"{settings.min_known}"
        )
    say(f"Evaluating known: {len(truths):,} molecules")
    try:
        sitting.answer_known(prepared.known_task(), truths)
    except NoKnownFit as error:
        return str(error)
    return None
