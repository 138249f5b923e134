"""`confirm`, which opens the sealed set once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from casmi_mlflow.api.from_run import Overrides, is_of_rule, listed, runs_and_settings
from casmi_mlflow.api.rerun import Rebuilt
from casmi_mlflow.api.result import ConfirmationResult, Result
from casmi_mlflow.comparison.differences import require_comparable
from casmi_mlflow.comparison.ledger import Ledger
from casmi_mlflow.comparison.records import Flags, Opening, is_spent
from casmi_mlflow.comparison.verdict import SealedScores, Verdict, judge_change, sealed_outcome
from casmi_mlflow.config.composition import as_overrides, configure
from casmi_mlflow.config.given_tests import SealedSet, sealed_questions
from casmi_mlflow.config.schema import rule_in, used_by
from casmi_mlflow.evaluation.validation.checks import training_check
from casmi_mlflow.evaluation.value import CONTAMINATED, UNVERIFIED, Evaluation
from casmi_mlflow.report.comparison import confirmation_page
from casmi_mlflow.report.plain import confirmation_lines
from casmi_mlflow.runtime.cache import in_use
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.stats.rule import NO_WORSE_RULE, STRATA_RULE, RuleSettings
from casmi_mlflow.tracking.descriptions import OUTCOME, WHY
from casmi_mlflow.tracking.ledger import mirror
from casmi_mlflow.tracking.ledger.verdicts import entering_opening
from casmi_mlflow.tracking.runs.loading import LoadedRun, load_run, require_run, seal, times_scored
from casmi_mlflow.tracking.runs.publishing import one_link, publish
from casmi_mlflow.tracking.runs.recorder import Recorder, recording
from casmi_mlflow.tracking.runs.recovery import recovered_store
from casmi_mlflow.tracking.store import StoreUnreachable, TrackingStore, is_outage
from casmi_mlflow.tracking.views import show_opening


def confirm(
    baseline: str | Result | None = None,
    candidate: str | Result | None = None,
    *overrides: Overrides,
    test: str | Path | None = None,
    rule: str | None = None,
    trust: bool = False,
    allow_unverified: bool = False,
    scorers: Sequence[Any] = (None, None),
    **settings: Any,
) -> ConfirmationResult:
    """Measure the champion's gain over the first old run on sealed molecules, and enter that in the ledger.

    Do it once, when you are done: the same molecules confirm nothing a second time.

    Args:
        baseline: The old run, named as for `compare`. The default is the first old run on the split.
        candidate: The new run. The default is the champion.
        overrides: Settings such as ``"data.path=train.parquet"``. They can be keywords too.
        test: Your own spectra with their structures, in place of the sealed set.
        rule: ``"strata"``, the default, or ``"deployment"``.
        trust: Let the runs' configs run code that is not built in.
        allow_unverified: Let a method pass whose training is unknown.
        scorers: The old run's and the new run's Python objects, for runs that were given one.

    Example::

        confirm()["confirmed"]
    """
    store = recovered_store()
    names, typed = runs_and_settings(store, listed([baseline or [], candidate or [], *overrides]))
    named = {name: value for name, value in {"test": test, "rule": rule, "trust": trust}.items() if value}
    typed = used_by("confirm", [*typed, *as_overrides(named | settings)])
    runs = _pair(store, names, rule_in(typed))
    judged_by = _rule(typed, runs[0].evaluation)
    # All that can be refused comes before any sealed molecule is scored.
    if judged_by.name == NO_WORSE_RULE:
        raise CasmiError("rule=no_worse claims no gain, so there is none to confirm. Leave it out.")
    if judged_by.shortfalls():
        raise CasmiError(f"A looser rule confirms nothing: {'; '.join(judged_by.shortfalls())}.")
    methods = [Rebuilt.of(store, run, typed, scorer) for run, scorer in zip(runs, scorers, strict=True)]
    sealed = SealedSet.of(methods[0].inputs)
    _require_clean_training(methods, allow_unverified)
    _warn_if_spent(store, sealed)
    # A file is a real sample already, and has no scenarios to mix.
    sealed_rule = _rule([*typed, f"rule={STRATA_RULE}"], runs[0].evaluation) if sealed.file else judged_by
    selected = judge_change(runs[0].evaluation, runs[1].evaluation, judged_by, True)
    in_stratum = selected.changes.get(sealed.drawn_like)

    cache_dir = methods[0].inputs.resources.cache_dir
    with _opening_run(store, runs) as recorder, scratch_folder() as folder, in_use(cache_dir):
        scores = SealedScores.of([method.on_sealed() for method in methods], [run.evaluation for run in runs])
        verdict = scores.judged(sealed_rule, allow_unverified)
        outcome = sealed_outcome(verdict).to_json()
        outcome["selected"] = sealed_outcome(selected).delta
        scores.save(folder)
        rebuilding_notes = dict.fromkeys(note for method in methods for note in method.notes)
        opening = Opening(
            **outcome,
            sealed=sealed.truths,
            test=sealed.file,
            drawn_like=sealed.drawn_like,
            drawn_like_delta=in_stratum.mrr.value if in_stratum else None,
            split=runs[0].evaluation.info.split,
            simulated=scores.baseline.info.simulated,
            baseline=runs[0].record,
            candidate=runs[1].record,
            rule=sealed_rule,
            flags=Flags(allow_unverified=allow_unverified, allow_swept=False),
            seals={part.name: seal(part) for part in sorted(folder.iterdir())},
            notes=[*rebuilding_notes, *_notes_on_opening(store, verdict, runs[0].evaluation)],
        )
        with entering_opening(recorder, opening) as entry:
            lines = confirmation_lines(entry, verdict, runs[0].evaluation)
            recorder.tags({"casmi.confirmed": entry.confirmed, OUTCOME: entry.result, WHY: "\n".join(lines)})
            recorder.metrics({"confirm": outcome})
            page, tables = confirmation_page(entry, verdict, lines), {"molecules": verdict.molecules()}
            published = publish(recorder, folder, entry.to_json(), page, tables)
    if not recorder.outbox:
        show_opening(store, entry)
    return ConfirmationResult(published, "\n".join([*lines, one_link(recorder)]), tables, page)


def _pair(store: TrackingStore, names: list[str], rule: str) -> list[LoadedRun]:
    if len(names) not in (0, 2):
        raise CasmiError("Name an old run and a new run, or neither to confirm the champion's gain.")
    ledger = mirror.current_ledger(store)
    runs = [load_run(store, mirror.named_run(store, name, rule)) for name in names or ["champion"]]
    if not names:
        if (campaign := ledger.campaign(runs[0].evaluation.info.split, rule)) is None:
            raise CasmiError(
                f"The champion, {runs[0].name}, is the first old run, so it has no gain to confirm."
            )
        runs.insert(0, load_run(store, require_run(store, campaign.first.run_id, "The first old run")))
    if runs[0].run_id == runs[1].run_id:
        raise CasmiError(f"Both runs are {runs[0].name}, so there is no gain to confirm.")
    require_comparable(runs[0].evaluation, runs[1].evaluation)
    return runs


def _rule(settings: list[str], baseline: Evaluation) -> RuleSettings:
    request = configure(list(filter(is_of_rule, settings)))
    return request.rule(baseline.info.scenario_shares, baseline.info.unlisted_discount)


def _require_clean_training(methods: list[Rebuilt], allow_unverified: bool) -> None:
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
                f"see {declared}. Nothing was used up. Give spectra of other molecules with test=FILE."
            )


def _warn_if_spent(store: TrackingStore, sealed: SealedSet) -> None:
    ledger = Ledger.read()
    if is_spent(sealed.truths, [*ledger.confirmations, *mirror.openings_elsewhere(store, ledger)]):
        warn(
            "An earlier confirmation used these molecules up, so this one will be marked reused and confirm "
            "nothing. For a fresh test, stop now and give new spectra with test=FILE."
        )


@contextmanager
def _opening_run(store: TrackingStore, runs: list[LoadedRun]) -> Iterator[Recorder]:
    """Open the run of a confirmation. An outage can end it only before the ledger has its entry."""
    try:
        with recording(store, "confirmation") as recorder:
            mirror.require_writable(recorder)
            recorder.name(f"confirmation of {runs[1].name[:100]}", "")
            recorder.params({"baseline": runs[0].run_id, "candidate": runs[1].run_id})
            yield recorder
    except Exception as error:
        if not (isinstance(error, StoreUnreachable) or is_outage(store, error)):
            raise
        raise CasmiError(
            f"The MLflow store at {store.uri} stopped answering. No molecule was used up, so run this again "
            "once it is back."
        ) from error


def _notes_on_opening(store: TrackingStore, verdict: Verdict, selected_on: Evaluation) -> Iterator[str]:
    """Say what limits the result of an opening."""
    molecules, info = verdict.baseline.molecules, verdict.baseline.info
    yield from (note for note in verdict.notes if "replicated" in note)
    if not info.given_test:
        yield from (note for note in verdict.notes if "selection_fitting" in note)
        return
    yield (
        "A gain from how the test molecules were chosen (selection_fitting) was not checked. If the file's "
        "were chosen as the library's were, such a gain shows here too."
    )
    if shared := int(molecules.metric_key.isin(selected_on.molecules.key).sum()):
        yield f"{shared:,} of these structures are also among those that the method was chosen on."
    if "leak" in molecules and (own := int((molecules.leak == "own_spectra").sum())):
        yield f"{own:,} of them have spectra in training. benchmark.purge=true would have taken those out."
    if scored := times_scored(store, info.split):
        yield f"This file was scored by {scored:,} benchmarks before. If you chose by those, it is not fresh."
    if len(molecules) < info.config["checks"]["few_molecules"]:
        yield f"{len(molecules)} molecules are too few for the interval to be trusted."
