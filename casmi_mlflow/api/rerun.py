"""Scoring a run's method again with no run open, for `reproduce` and `confirm`.

It is a script too, for the code that a run logged. That may hold an earlier copy of this module, so its name
and the files through which the two talk must stay as they are.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from casmi_mlflow.api.from_run import departures, request_of, with_its_cache
from casmi_mlflow.config.given_tests import open_test, sealed_questions
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.schema import key_of
from casmi_mlflow.config.stored import stored_request
from casmi_mlflow.evaluation.validation.run import evaluate
from casmi_mlflow.evaluation.value import MANIFEST, Evaluation
from casmi_mlflow.runtime.cache import in_use
from casmi_mlflow.runtime.files import read_json, scratch_folder, write_json
from casmi_mlflow.runtime.journal import keeping
from casmi_mlflow.runtime.messages import CasmiError, say
from casmi_mlflow.runtime.processes import exit_with, process_mark, running_a_scorer
from casmi_mlflow.runtime.settings import flatten, is_within
from casmi_mlflow.scorers.framework.building import describe, other_attributes
from casmi_mlflow.scorers.framework.identity import CONTENT_OF, SOURCE_OF, TARGET, VERSION_OF
from casmi_mlflow.tracking.provenance import PACKAGE
from casmi_mlflow.tracking.recipe import check_out, load_recipe
from casmi_mlflow.tracking.runs.fits import FitLog
from casmi_mlflow.tracking.runs.loading import LoadedRun, artifact
from casmi_mlflow.tracking.store import TrackingStore, open_store

REQUEST, ERROR, BEFORE, AFTER = "request.json", "error.json", "before", "after"
_DESCRIBES_BY_PARAMETERS = Version("0.3")  # earlier releases described an object by all its attributes
_READS_ANSWERS = ("table.Table", "submission.Submission", "formula_prior.FormulaPrior")
_BELIEFS = ("scenarios", "rule.shares", "rule.unlisted_discount")


def inputs_of(before: Evaluation, overrides: list[str], scorer: Any = None) -> Inputs:
    info = before.info
    stored, data = info.config, info.config["data"]
    # Before 0.4, a benchmark without data had the demo in its config all the same.
    has_data = info.simulated or data["path"] or data.get("example")
    if not has_data:  # a config is valid only with some
        stored = stored | {"data": data | {"demo": None, "example": True}}
    request = stored_request(stored, overrides, ("test", "benchmark", "predict") if info.given_test else ())
    request = request if has_data else request.without_data()
    if scorer is not None and Version(info.release) < _DESCRIBES_BY_PARAMETERS:
        logged, known = request.config.scorer, describe(scorer) | other_attributes(scorer)
        plain = {name: value for name, value in logged.items() if not isinstance(value, dict | list)}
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


@dataclass(frozen=True)
class Rebuilt:
    """A run's method. If the user's code ``is_edited`` since, the copy that the run logged is used."""

    store: TrackingStore
    run: LoadedRun
    inputs: Inputs
    overrides: list[str]
    is_edited: bool
    notes: list[str]

    @classmethod
    def of(cls, store: TrackingStore, run: LoadedRun, settings: list[str], scorer: Any) -> "Rebuilt":
        info = run.evaluation.info
        own_keys = flatten({"scorer": info.config["scorer"]})
        if any(str(own_keys[key]).endswith(_READS_ANSWERS) for key in own_keys if key.endswith(TARGET)):
            raise CasmiError(
                f"{run.name} reads its answers from files, and no export holds the sealed molecules. Score "
                "both methods on new spectra with `casmi benchmark`, and see `casmi table`."
            )
        for_others = ["scorer", *_BELIEFS]  # the other run's scorer, or the rule
        own = [one for one in settings if key_of(one) in own_keys or not is_within(key_of(one), for_others)]
        overrides = with_its_cache(info.config, own)
        inputs = Inputs(request_of(store, run, overrides, scorer))
        if inputs.split.digest != info.split:
            raise CasmiError(f"These files give another split than {run.name} had. Name the ones it read.")

        changed = departures(store, run, inputs, inputs.method())
        ours = [name for name in changed if name.startswith((f"{SOURCE_OF}casmi_mlflow", VERSION_OF))]
        theirs = [name for name in changed if name.startswith(SOURCE_OF) and name not in ours]
        is_logged = scorer is None and load_recipe(store, run) is not None
        if lost := [name for name in changed if name not in ours and not (is_logged and name in theirs)]:
            files = {key: f"{key} ({path})" for key, path in inputs.named_files()}
            lost = sorted({files.get(name.removeprefix(CONTENT_OF), name) for name in lost})
            raise CasmiError(
                f"{run.name} cannot be rebuilt as it was judged. It differs in: {', '.join(lost)}. Put that "
                "back, or evaluate it again and name both runs."
            )
        notes = [f"{run.name} was fitted with the built-in code and libraries that are installed now."]
        return cls(store, run, inputs, overrides, bool(theirs), notes if ours else [])

    def on_sealed(self) -> Evaluation:
        name = self.run.name
        say(f"Fitting {name} again")
        if not self.is_edited:
            return on_sealed(self.inputs)
        self.notes.append(f"The code of {name} was edited since, so the copy that it logged was run.")
        return with_its_code(self.store, self.run, self.overrides, self.notes, confirming=True)


def on_sealed(inputs: Inputs) -> Evaluation:
    with _outside_a_run(inputs):
        return evaluate(sealed_questions(inputs), inputs.method(), inputs.run_settings)


@contextmanager
def _outside_a_run(inputs: Inputs) -> Iterator[None]:
    with running_a_scorer(), keeping(FitLog(open_store())), in_use(inputs.resources.cache_dir):
        yield


def with_its_code(
    store: TrackingStore, run: LoadedRun, overrides: list[str], notes: list[str], confirming: bool = False
) -> Evaluation:
    """Call `rerun`, or if ``confirming`` `on_sealed`, with the code that the run logged.

    That takes another process, since this one may have imported later versions of the same modules.
    """
    recipe = load_recipe(store, run)
    assert recipe
    with scratch_folder() as folder, artifact(store, store.get(run.run_id)) as artifacts:
        path = check_out(recipe, artifacts, folder, notes)
        for name in (BEFORE, AFTER):
            (folder / name).mkdir()
        run.evaluation.save(folder / BEFORE)
        request = {"overrides": overrides, "confirming": confirming, "owner": process_mark()}
        write_json(folder / REQUEST, request)
        if confirming and recipe.package_root is not None:
            # A logged copy of this package must not judge today's confirmation.
            path.insert(0, PACKAGE.parent)
        python_path = os.pathsep.join(filter(None, [*map(str, path), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-P", "-m", __name__, str(folder)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": python_path}, stdout=2)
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
        if request.get("confirming"):  # with the method to ship, as a sweep's halves are of other molecules
            after = on_sealed(Inputs(stored_request(before.info.config | {"from_sweep": None}, overrides)))
        else:
            after = rerun(before, overrides)
        after.save(folder / AFTER)
    except CasmiError as error:
        write_json(folder / ERROR, str(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
