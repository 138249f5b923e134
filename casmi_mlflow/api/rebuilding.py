"""A run's method, built again so that `confirm` can score it on other molecules."""

from dataclasses import dataclass
from typing import Any

from casmi_mlflow.api import rerun
from casmi_mlflow.api.from_run import departures, request_of, with_its_cache
from casmi_mlflow.config.given_tests import sealed_questions
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.schema import key_of
from casmi_mlflow.evaluation.validation.checks import CONTAMINATED, UNVERIFIED, training_check
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.runtime.trees import flatten, is_within
from casmi_mlflow.scorers.framework.identity import SOURCE_OF, TARGET, VERSION_OF
from casmi_mlflow.tracking.recipe import load_recipe
from casmi_mlflow.tracking.runs.loading import LoadedRun, artifact
from casmi_mlflow.tracking.store import TrackingStore

_READS_ANSWERS = ("table.Table", "submission.Submission", "formula_prior.FormulaPrior")
_BELIEFS = ("scenarios", "rule.shares", "rule.unlisted_discount")


@dataclass(frozen=True)
class Rebuilt:
    """A run's method. If the user's code ``is_edited`` since, the copy that the run logged is used."""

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
        overrides = [
            text
            for text in settings
            if (key := key_of(text)) in own_keys or not is_within(key, ["scorer", *_BELIEFS])
        ]
        overrides = with_its_cache(info.config, overrides)
        inputs = Inputs(request_of(store, run, overrides, scorer))
        if inputs.split.digest != info.split:
            raise CasmiError(
                f"These files give another split than that of {run.name}. Name the ones it read."
            )

        changed = departures(store, run, inputs, inputs.method())
        ours = [name for name in changed if name.startswith((f"{SOURCE_OF}casmi_mlflow", VERSION_OF))]
        theirs = [name for name in changed if name.startswith(SOURCE_OF) and name not in ours]
        is_logged = scorer is None and load_recipe(store, store.get(run.run_id)) is not None
        if lost := [name for name in changed if name not in ours and not (is_logged and name in theirs)]:
            raise CasmiError(
                f"{run.name} cannot be rebuilt as it was judged. It differs in: {', '.join(lost)}. Put that "
                "back, or evaluate it again and name both runs."
            )
        notes = [f"{run.name} was fitted with the built-in code and libraries that are installed now."]
        return cls(run, inputs, overrides, bool(theirs), notes if ours else [])

    def evaluation(self, store: TrackingStore) -> Evaluation:
        say(f"Fitting {self.run.name} again")
        if not self.is_edited:
            return rerun.on_sealed(self.inputs)
        run = store.get(self.run.run_id)
        recipe = load_recipe(store, run)
        assert recipe
        self.notes.append(
            f"The code of {self.run.name} was edited since, so the copy that it logged was run."
        )
        with artifact(store, run) as artifacts:
            return rerun.with_its_code(
                self.run.evaluation, self.overrides, recipe, artifacts, self.notes, confirming=True
            )


def require_clean_training(methods: list[Rebuilt], allow_unverified: bool) -> None:
    """Either fault would spend the one opening on a result that is known beforehand."""
    candidate = methods[-1].run
    if candidate.evaluation.info.training_check.status == UNVERIFIED and not allow_unverified:
        raise CasmiError(
            f"What {candidate.name} was trained on is unknown, so it cannot be confirmed. Evaluate it with "
            "pretrained=false or trained_on=FILE, or add --allow-unverified."
        )
    for rebuilt in methods:
        if not (declared := rebuilt.inputs.config.trained_on):
            continue
        if training_check(rebuilt.inputs.method(), sealed_questions(rebuilt.inputs)).status == CONTAMINATED:
            raise CasmiError(
                f"{rebuilt.run.name} was trained on some of the molecules to be asked, or on their analogs: "
                f"see {declared}. Nothing was opened. Give spectra of other molecules with test=FILE."
            )
