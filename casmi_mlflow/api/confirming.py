"""`confirm`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from casmi_mlflow.api import rerun
from casmi_mlflow.api.from_run import departures, request_of, with_its_cache
from casmi_mlflow.api.job import Overrides, finish, given, listed
from casmi_mlflow.api.result import ConfirmationResult, Result
from casmi_mlflow.api.run_names import runs_and_settings
from casmi_mlflow.comparison.confirmation import sealed_outcome
from casmi_mlflow.comparison.differences import require_comparable
from casmi_mlflow.comparison.records import Flags, Opening
from casmi_mlflow.comparison.verdict import Verdict, judge_change
from casmi_mlflow.config import configure
from casmi_mlflow.config.composition import as_overrides
from casmi_mlflow.config.given_tests import sealed_questions
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.uses import key_of, rule_in, used_by
from casmi_mlflow.data.peak_hash import peak_hashes
from casmi_mlflow.data.queries import query_path, read_unknowns
from casmi_mlflow.evaluation.checks import CONTAMINATED, UNVERIFIED, training_check
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report.confirmation import confirmation_page
from casmi_mlflow.runtime.cache_usage import in_use
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.runtime.trees import flatten, is_within
from casmi_mlflow.scorers.framework.inputs import SOURCE_OF
from casmi_mlflow.scorers.framework.parameters import TARGET
from casmi_mlflow.stats.rule import STRATA_RULE, RuleSettings
from casmi_mlflow.tracking.ledger.mirror import current_ledger, require_writable
from casmi_mlflow.tracking.ledger.titles import named_run
from casmi_mlflow.tracking.ledger.verdicts import enter_opening
from casmi_mlflow.tracking.reproduction.recipe import load_recipe
from casmi_mlflow.tracking.runs.loading import LoadedRun, artifact, load_run, require_run, seal, times_scored
from casmi_mlflow.tracking.runs.recorder import recording
from casmi_mlflow.tracking.runs.recovery import recovered_store
from casmi_mlflow.tracking.store import TrackingStore

_ROLES = ("baseline", "candidate")
_READS_ANSWERS = ("table.Table", "submission.Submission", "formula_prior.FormulaPrior")
_FEWEST_IN_A_FILE = 10
_BELIEFS = ("scenarios", "rule.shares", "rule.unlisted_discount")


def confirm(
    *arguments: Overrides | Result,
    test: str | Path | None = None,
    trust: bool = False,
    allow_unverified: bool = False,
    scorers: Sequence[Any] = (None, None),
    **settings: Any,
) -> ConfirmationResult:
    """Measure the champion's gain over the first baseline on sealed molecules, and enter that in the ledger.

    Do it once, when you are done: a second opening of the same molecules confirms nothing.

    Args:
        arguments: A baseline and a candidate, if not those two, and settings such as ``"rule=deployment"``.
        test: Your own spectra with their structures, in place of the sealed set.
        trust: Let the runs' configs run code that is not built in.
        allow_unverified: Let a method pass whose training is unknown.
        scorers: The baseline's and the candidate's Python objects, for runs that were given one.

    Example::

        confirm()["confirmed"]
    """
    store = recovered_store()
    texts = listed([each.run_id if isinstance(each, Result) else each for each in arguments])
    names, typed = runs_and_settings(store, texts)
    typed = used_by("confirm", [*typed, *as_overrides(given(settings, test=test, trust=trust or None))])
    runs = _pair(store, names, rule_in(typed))
    judged_by = _rule(typed, runs[0].evaluation)
    # All that can be refused comes before any sealed molecule is scored.
    if judged_by.shortfalls():
        raise CasmiError(f"A looser rule confirms nothing: {'; '.join(judged_by.shortfalls())}.")
    methods = [_Rebuilt.of(store, run, typed, scorer) for run, scorer in zip(runs, scorers, strict=True)]
    file = methods[0].inputs.config.test
    if file:
        _require_fresh_file(methods[0].inputs, file)
    _require_clean_training(methods, allow_unverified)
    # A file is a real sample already, and has no scenarios to mix.
    rule = _rule([*typed, f"rule={STRATA_RULE}"], runs[0].evaluation) if file else judged_by
    selected = sealed_outcome(judge_change(runs[0].evaluation, runs[1].evaluation, judged_by, True)).delta

    cache_dir = methods[0].inputs.resources.cache_dir
    with recording(store, "confirmation") as recorder, scratch_folder() as folder, in_use(cache_dir):
        require_writable(recorder)
        recorder.name(f"confirmation of {runs[1].name[:100]}", "")
        before, after = (method.evaluation(store) for method in methods)
        verdict = judge_change(before, after, rule, allow_unverified)
        for role, evaluation in zip(_ROLES, (before, after), strict=True):
            (folder / role).mkdir()
            evaluation.save(folder / role)
        opening = Opening(
            **sealed_outcome(verdict).to_json(),
            sealed=sorted(
                {digest(key)[:10] for key in before.molecules.get("metric_key", before.molecules.key)}
            ),
            test=Path(file).name if file else None,
            split=runs[0].evaluation.info.split,
            simulated=before.info.simulated,
            baseline=runs[0].record,
            candidate=runs[1].record,
            rule=rule,
            flags=Flags(allow_unverified=allow_unverified, allow_swept=False),
            selected=selected,
            seals={role: seal(folder / role) for role in _ROLES},
            notes=[
                *dict.fromkeys(note for method in methods for note in method.notes),
                *_notes(store, verdict, runs[0].evaluation),
            ],
        )
        recorder.has_result = True
        entry = enter_opening(recorder, opening, folder)
        recorder.tags({"casmi.confirmed": entry.confirmed, "casmi.simulated": entry.simulated})
        recorder.params({role: run.run_id for role, run in zip(_ROLES, runs, strict=True)})
        recorder.metrics({"confirm": sealed_outcome(verdict).to_json() | {"selected": selected}})
        with scratch_folder() as rest:
            page, tables = confirmation_page(entry, verdict), {"molecules": verdict.molecules()}
            return finish(ConfirmationResult, recorder, rest, entry.to_json(), page, tables)


def _pair(store: TrackingStore, names: list[str], rule: str) -> list[LoadedRun]:
    if len(names) not in (0, 2):
        raise CasmiError(
            "Name a baseline and a candidate, or neither for the first baseline and the champion."
        )
    ledger = current_ledger(store)
    runs = [load_run(store, named_run(store, name, rule)) for name in names or ["champion"]]
    if not names:
        if (campaign := ledger.campaign(runs[0].evaluation.info.split, rule)) is None:
            raise CasmiError(
                f"The champion, {runs[0].name}, is the first baseline, so it has no gain to confirm."
            )
        runs.insert(0, load_run(store, require_run(store, campaign.first.run_id, "The first baseline")))
    if runs[0].run_id == runs[1].run_id:
        raise CasmiError(f"Both runs are {runs[0].name}, so there is no gain to confirm.")
    require_comparable(runs[0].evaluation, runs[1].evaluation)
    return runs


def _rule(settings: list[str], baseline: Evaluation) -> RuleSettings:
    request = configure([text for text in settings if is_within(key_of(text), ["rule", "scenarios"])])
    return request.rule(baseline.info.scenario_shares, baseline.info.unlisted_discount)


@dataclass(frozen=True)
class _Rebuilt:
    """A run's method. If the user's code ``is_edited`` since, the copy that the run logged is used."""

    run: LoadedRun
    inputs: Inputs
    overrides: list[str]
    is_edited: bool
    notes: list[str]

    @classmethod
    def of(cls, store: TrackingStore, run: LoadedRun, settings: list[str], scorer: Any) -> "_Rebuilt":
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
        ours = [name for name in changed if name.startswith(f"{SOURCE_OF}casmi_mlflow.")]
        theirs = [name for name in changed if name.startswith(SOURCE_OF) and name not in ours]
        is_logged = scorer is None and load_recipe(store, store.get(run.run_id)) is not None
        if lost := [name for name in changed if name not in ours and not (is_logged and name in theirs)]:
            raise CasmiError(
                f"{run.name} cannot be rebuilt as it was judged. It differs in: {', '.join(lost)}. Put that "
                "back, or evaluate it again and name both runs."
            )
        notes = [f"{run.name} was fitted with this release's built-in code, which differs from the run's."]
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


def _require_clean_training(methods: list[_Rebuilt], allow_unverified: bool) -> None:
    """Either fault would spend the one opening on a result that is known beforehand."""
    candidate = methods[-1].run
    if candidate.evaluation.info.training_check.status == UNVERIFIED and not allow_unverified:
        raise CasmiError(
            f"What {candidate.name} was trained on is unknown, so it cannot be confirmed. Evaluate it with "
            "trained_on=FILE, or add --allow-unverified."
        )
    for rebuilt in methods:
        if not (declared := rebuilt.inputs.config.trained_on):
            continue
        if training_check(rebuilt.inputs.method(), sealed_questions(rebuilt.inputs)).status == CONTAMINATED:
            raise CasmiError(
                f"{rebuilt.run.name} was trained on some of the molecules to be asked, or on their analogs: "
                f"see {declared}. Nothing was opened. Give spectra of other molecules with test=FILE."
            )


def _require_fresh_file(inputs: Inputs, file: str) -> None:
    unknowns = read_unknowns(query_path(file))
    if (structures := len(set(unknowns.molecules.written) - {""})) < _FEWEST_IN_A_FILE:
        raise CasmiError(
            f"{file} has {structures} structures, and a standard error needs at least {_FEWEST_IN_A_FILE}. "
            "Give more spectra, each with its SMILES."
        )
    asked = inputs.library.spectra.cut_hash.to_numpy()[inputs.split.queries.spectrum]
    if count := np.isin(peak_hashes(unknowns.peaks), asked).sum():
        raise CasmiError(
            f"{file} holds {count:,} of the spectra that the methods were selected on, so it cannot confirm "
            "them. Take those out."
        )


def _notes(store: TrackingStore, verdict: Verdict, selected_on: Evaluation) -> Iterator[str]:
    molecules, info = verdict.baseline.molecules, verdict.baseline.info
    yield from (note for note in verdict.notes if "replicated" in note)
    if not info.given_test:
        yield from (note for note in verdict.notes if "selection_fitting" in note)
        return
    yield (
        "selection_fitting was not checked, as a file has no peers. If its molecules were chosen as the "
        "library's were, a gain that comes from that choice holds here too."
    )
    if shared := int(molecules.metric_key.isin(selected_on.molecules.key).sum()):
        yield f"{shared:,} of these structures are also in the strata, on which the gain was selected."
    if "leak" in molecules and (own := int((molecules.leak == "own_spectra").sum())):
        yield f"{own:,} truths have spectra in training. benchmark.purge=true would have taken them out."
    if scored := times_scored(store, info.split):
        yield (
            f"This file was scored by {scored:,} benchmarks before. If you chose by those, it was not sealed."
        )
    if len(molecules) < info.config["checks"]["few_molecules"]:
        yield f"{len(molecules)} molecules are too few for the standard error to be trusted."
