"""Evaluating a stored config again, with fresh fits and no run. A script too, for a run's own code."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from casmi_mlflow.api.job import running_a_scorer
from casmi_mlflow.config.given_tests import open_test, sealed_questions
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.stored import stored_request
from casmi_mlflow.evaluation.validation.run import evaluate
from casmi_mlflow.evaluation.value import MANIFEST, Evaluation
from casmi_mlflow.runtime.cache import in_use
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import read_json, scratch_folder, write_json
from casmi_mlflow.runtime.journal import keeping
from casmi_mlflow.runtime.processes import exit_with, process_mark
from casmi_mlflow.scorers.framework.building import describe, other_attributes
from casmi_mlflow.tracking.recipe import Recipe, check_out
from casmi_mlflow.tracking.runs.fits import FitLog
from casmi_mlflow.tracking.store import open_store

REQUEST, ERROR, BEFORE, AFTER = "request.json", "error.json", "before", "after"


def inputs_of(before: Evaluation, overrides: list[str], scorer: Any = None) -> Inputs:
    info = before.info
    stored, data = info.config, info.config["data"]
    # Before 0.4, a benchmark without data had the demo in its config all the same.
    has_data = info.simulated or data["path"] or data.get("example")
    if not has_data:  # a config is valid only with some
        stored = stored | {"data": data | {"demo": None, "example": True}}
    request = stored_request(stored, overrides, ("test", "benchmark", "predict") if info.given_test else ())
    request = request if has_data else request.without_data()
    if scorer is not None and info.release < "0.3":  # which described an object by all its attributes
        plain = {
            name: value for name, value in request.config.scorer.items() if not isinstance(value, dict | list)
        }
        known = describe(scorer) | other_attributes(scorer)
        own = describe(scorer) | {name: plain[name] for name in plain.keys() & known.keys()}
        request = replace(request, config=request.config.model_copy(update={"scorer": own}))
    return Inputs(replace(request, scorer=scorer))


def rerun(before: Evaluation, overrides: list[str], scorer: Any = None) -> Evaluation:
    inputs = inputs_of(before, overrides, scorer)
    with scratch_folder() as fits, _outside_a_run(inputs):
        inputs.resources = replace(inputs.resources, own_fits_dir=fits)
        method = replace(inputs.method(), cross_fitted=before.info.cross_fitted)
        sets = open_test(inputs).sets if before.info.given_test else inputs.prepared().question_sets()
        return evaluate(replace(sets, distances=()), method, inputs.run_settings)


def confirming_inputs(before: Evaluation, overrides: list[str], scorer: Any = None) -> Inputs:
    """The method that the run would ship. A sweep's halves are of other molecules."""
    request = stored_request(before.info.config | {"from_sweep": None}, overrides)
    return Inputs(replace(request, scorer=scorer))


def on_sealed(inputs: Inputs) -> Evaluation:
    with _outside_a_run(inputs):
        return evaluate(sealed_questions(inputs), inputs.method(), inputs.run_settings)


@contextmanager
def _outside_a_run(inputs: Inputs) -> Iterator[None]:
    with running_a_scorer(), keeping(FitLog(open_store())), in_use(inputs.resources.cache_dir):
        yield


def with_its_code(
    before: Evaluation,
    overrides: list[str],
    recipe: Recipe,
    artifacts: Path,
    notes: list[str],
    confirming: bool = False,
) -> Evaluation:
    """`rerun`, or if ``confirming`` `on_sealed`, with the code that the run logged.

    In another process, since this one may have imported later versions of the same modules.
    """
    with scratch_folder() as folder:
        checkout = check_out(recipe, artifacts, folder)
        notes += checkout.notes
        for name in (BEFORE, AFTER):
            (folder / name).mkdir()
        before.save(folder / BEFORE)
        write_json(
            folder / REQUEST, {"overrides": overrides, "confirming": confirming, "owner": process_mark()}
        )
        # A logged copy of this package must not judge today's confirmation.
        installed = [Path(__file__).parents[2]] if confirming and recipe.package_root is not None else []
        path = [
            *map(str, [*installed, *checkout.import_folders]),
            *filter(None, [os.environ.get("PYTHONPATH")]),
        ]
        command = [sys.executable, "-P", "-m", __name__, str(folder)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(path)}, stdout=2)
        if (folder / ERROR).is_file():
            raise CasmiError(read_json(folder / ERROR))
        if not (folder / AFTER / MANIFEST).is_file():
            raise CasmiError("The run's code ended before it had a result. Its output is above.")
        return Evaluation.load(folder / AFTER)


def _main(folder: Path) -> None:
    request = read_json(folder / REQUEST)
    exit_with(request["owner"])
    before, overrides = Evaluation.load(folder / BEFORE), request["overrides"]
    try:
        is_confirming = request.get("confirming")
        after = on_sealed(confirming_inputs(before, overrides)) if is_confirming else rerun(before, overrides)
        after.save(folder / AFTER)
    except CasmiError as error:
        write_json(folder / ERROR, str(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
