"""Evaluating a stored config again, with fresh fits and no run. A script too, for a run's own code."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from casmi_mlflow.api.job import running_a_scorer
from casmi_mlflow.config.given_tests import open_test
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.stored import stored_request
from casmi_mlflow.evaluation.run import evaluate
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import read_json, scratch_folder, write_json
from casmi_mlflow.runtime.processes import exit_with
from casmi_mlflow.scorers.framework.building import describe, other_attributes

REQUEST, ERROR, BEFORE, AFTER = "request.json", "error.json", "before", "after"


def inputs_of(before: Evaluation, overrides: list[str], scorer: Any = None) -> Inputs:
    info = before.info
    request = stored_request(
        info.config, overrides, ("test", "benchmark", "predict") if info.given_test else ()
    )
    if scorer is not None and info.release < "0.3":  # which described an object by all its attributes
        plain = {
            name: value for name, value in request.config.scorer.items() if not isinstance(value, dict | list)
        }
        known = describe(scorer) | other_attributes(scorer)
        own = describe(scorer) | {name: plain[name] for name in plain.keys() & known.keys()}
        request = replace(request, config=request.config.model_copy(update={"scorer": own}))
    # A benchmark that left the demo out has it in its config all the same.
    return Inputs(replace(request, scorer=scorer), has_data=info.simulated or not request.simulated)


def rerun(before: Evaluation, overrides: list[str], scorer: Any = None) -> Evaluation:
    inputs = inputs_of(before, overrides, scorer)
    with scratch_folder() as fits, running_a_scorer():
        inputs.resources = replace(inputs.resources, own_fits_dir=fits)
        method = replace(inputs.method(), cross_fitted=before.info.cross_fitted)
        sets = open_test(inputs).sets if before.info.given_test else inputs.prepared().question_sets()
        return evaluate(replace(sets, distances=()), method, inputs.run_settings)


def _main(folder: Path) -> None:
    request = read_json(folder / REQUEST)
    exit_with(request["owner"])
    try:
        rerun(Evaluation.load(folder / BEFORE), request["overrides"]).save(folder / AFTER)
    except CasmiError as error:
        write_json(folder / ERROR, str(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
