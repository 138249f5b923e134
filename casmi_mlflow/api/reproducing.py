"""`reproduce`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from casmi_mlflow.api import rerun
from casmi_mlflow.api.from_run import Overrides, listed
from casmi_mlflow.api.result import ReproductionResult, Result
from casmi_mlflow.comparison.differences import changed_inputs, differing_rankings
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.schema import rule_in, used_by
from casmi_mlflow.config.stored import foreign_code, missing_secrets
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.messages import CasmiError, machine_fault
from casmi_mlflow.scorers.framework.identity import TARGET
from casmi_mlflow.tracking.ledger.mirror import named_run
from casmi_mlflow.tracking.recipe import PATCH, SOURCE, Recipe, load_recipe, version_differences
from casmi_mlflow.tracking.runs.loading import SCORED, LoadedRun, load_run
from casmi_mlflow.tracking.runs.recovery import recovered_store


def reproduce(
    run: str | Result, *overrides: Overrides, trust: bool = False, scorer: Any = None
) -> ReproductionResult:
    """Make a run again from what it logged, with fresh fits, and say whether every ranking is the same.

    Args:
        run: Its `Result`, id, id prefix or name, ``"latest"`` or ``"champion"``.
        overrides: Where its files are on this machine, such as ``"data.path=train.parquet"``.
        trust: Run the code that the run logged. Without this, only built-in scorers are run.
        scorer: The Python object, for a run that was given one in a notebook.

    Example::

        reproduce("champion")["reproduced"]
    """
    store, settings = recovered_store(), used_by("reproduce", listed(overrides))
    found = named_run(store, listed([run])[0], rule_in(settings), SCORED)
    before = load_run(store, found, SCORED)
    recipe, differences = load_recipe(store, before), version_differences(found.data.tags)
    inputs = rerun.inputs_of(before.evaluation, settings)
    trust = trust or inputs.config.trust
    if missing := [*_missing_files(recipe, inputs), *_missing_code(recipe, inputs, trust, scorer)]:
        return _result(before, recipe, missing, differences)
    try:
        if trust and recipe and scorer is None:
            after = rerun.with_its_code(store, before, settings, differences)
        else:
            after = rerun.rerun(before.evaluation, settings, scorer)
    except CasmiError as error:
        if machine_fault(error):
            raise
        return _result(before, recipe, [str(error)], differences)
    differences += changed_inputs(before.evaluation, after)
    if before.evaluation.info.split != after.info.split:
        return _result(before, recipe, ["These files and versions give another split."], differences)
    return _result(before, recipe, [], differences, differing_rankings(before.evaluation, after))


def _missing_files(recipe: Recipe | None, inputs: Inputs) -> Iterator[str]:
    here = defaultdict(list)
    for key, name in inputs.named_files():
        here[key].append(Path(name).expanduser())
    for file in recipe.inputs if recipe else ():
        path = here[file.key].pop(0) if here[file.key] else None
        if path is None or not path.exists():
            yield f"The file {path or file.path} is not here. Say where it is with {file.key}=FILE."
        elif inputs.resources.content_digest(path) != file.digest:
            yield (
                f"{path} is not the file that the run read: its content differs. Give that one with "
                f"{file.key}=FILE."
            )


def _missing_code(recipe: Recipe | None, inputs: Inputs, trust: bool, scorer: Any) -> Iterator[str]:
    config = inputs.config.scorer
    yield from missing_secrets(config)
    if scorer is not None:
        return
    target = str(config.get(TARGET))
    if target.startswith("__main__.") or "<" in target:
        yield (
            f"The scorer {target} was defined in a notebook or a script, so it cannot be imported. In "
            "Python, call reproduce(RUN, scorer=that_object)."
        )
    elif (foreign := foreign_code(config)) and not trust:
        where = f"Read its artifacts {SOURCE}/ and {PATCH}" if recipe else "Its source was not logged"
        yield f"The run uses code that is not built in: {', '.join(foreign)}. {where}; --trust runs it."


def _result(
    before: LoadedRun,
    recipe: Recipe | None,
    missing: list[str],
    differences: list[str],
    counts: tuple[int, int] | None = None,
) -> ReproductionResult:
    differing, rankings = counts or (None, None)
    page = Page(f"Reproducing {before.name} ({before.run_id[:8]})", before.evaluation.info.simulated)
    if recipe:
        page.text(f"Its command: {shlex.join(recipe.command)}", brief=True)
    if missing:
        page.text("NOT REPRODUCED: it cannot be run as it was.", brief=True, tone="bad")
    elif differing:
        page.text(f"NOT REPRODUCED: {differing:,} of {rankings:,} rankings differ.", brief=True, tone="bad")
    else:
        page.text(f"REPRODUCED: all {rankings:,} rankings match.", brief=True, tone="good")
    page.items([*missing, *differences], brief=True)
    values = {
        "run_id": before.run_id,
        "reproduced": differing == 0,
        "rankings": rankings,
        "differing": differing,
        "missing": missing,
        "differences": differences,
    }
    return ReproductionResult(values, page.brief(), page=page)
