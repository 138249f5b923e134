"""`predict` and `register`."""

import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from casmi_mlflow import __version__
from casmi_mlflow.api.from_run import Overrides, input_files
from casmi_mlflow.api.job import Job, open_job
from casmi_mlflow.api.result import ModelResult, PredictionResult, Result
from casmi_mlflow.config.schema import sections_with, warn_of_idle
from casmi_mlflow.data.queries import WHAT, Unknowns, library_sample, query_path, read_unknowns
from casmi_mlflow.diagnostics.explanation import explain_guess
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.prediction.files import PredictionFiles, read_own_scores
from casmi_mlflow.evaluation.prediction.predictor import PLACEHOLDER, Predictor, submission_rows
from casmi_mlflow.evaluation.prediction.standards import read_standards, tried_on
from casmi_mlflow.report.page import Page
from casmi_mlflow.report.prediction import add_annotations, add_estimate, add_prediction
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import remove, scratch_folder
from casmi_mlflow.runtime.messages import CasmiError, say, some_of, warn
from casmi_mlflow.runtime.settings import Effect
from casmi_mlflow.scorers.framework.identity import SOURCE_OF, VERSION_OF
from casmi_mlflow.stats.confidence import CHANCE, Confidence
from casmi_mlflow.tracking.ledger.mirror import current_ledger
from casmi_mlflow.tracking.ledger.verdicts import enter_model
from casmi_mlflow.tracking.runs.publishing import log_library

_DRAWN = 4
_PROBED = 5  # spectra on which a saved model must answer as the fitted one


def predict(
    *overrides: Overrides,
    test: str | Path | None = None,
    out: str | Path | None = None,
    from_run: str | Result | None = None,
    scorer: Any = None,
    **settings: Any,
) -> PredictionResult:
    """Fit a method on the whole library, answer a file of unknowns, and write a submission.

    Args:
        overrides: Settings as for `evaluate`.
        test: The competition's test.parquet, or an MGF, MSP or other file of spectra.
        out: The submission to write. Beside it go a table of scores, and one of annotations for people.
        from_run: A run whose config to use, such as ``"champion"``. Add ``trust=True`` for your own scorer.
        scorer: As for `evaluate`.

    Example::

        predict(from_run="champion", test="test.parquet", out="submission.csv")
    """
    named = {"test": test, "out": out, "from_run": from_run, "scorer": scorer}
    with open_job("predict", overrides, settings, **named) as job:
        if not (job.config.test and job.config.out):
            raise CasmiError("Name both files: casmi predict test=FILE out=submission.csv")
        source = query_path(job.config.test)
        files = PredictionFiles.beside(Path(job.config.out).expanduser(), job.inputs.files_read())
        if job.config.predict.model:
            _require_registry(job)
        else:
            warn_of_idle("predict", list({"predict.model_name"} & job.inputs.request.typed_keys))
        unknowns = read_unknowns(source).with_polarity(job.config.predict.polarity)
        if unknowns.spectra.empty:
            reasons = ", ".join(set(unknowns.molecules.problem) - {""}) or "it has no peaks"
            raise CasmiError(f"The {WHAT} {source} has no spectrum that can be used: {reasons}.")
        method, predictor, about_estimate = _fitted(job, unknowns)
        kept_in = _folder_of_answers(job, method)
        molecules = files.write(predictor, unknowns, kept_in)
        remove(kept_in)
        answered = molecules[molecules.problem == ""]
        assumed = answered[answered.adduct_assumed.astype(bool)].set_index("molecule_id").adduct.to_dict()
        values: dict[str, Any] = {
            "molecules": len(molecules),
            **{name: str(path) for name, path in files._asdict().items()},
            "unanswered": molecules[molecules.problem != ""].set_index("molecule_id").problem.to_dict(),
            "assumed_adducts": assumed,
            **_on_reading(unknowns, job.config.predict.adducts, assumed),
            **about_estimate,
        }
        for warning in values["warnings"]:
            warn(warning)
        page = Page(f"Answers of {job.title_name} to {source.name}", job.simulated)
        scores = read_own_scores(files.scores)
        likeliest = answered.sort_values([CHANCE, "library_similarity"], ascending=False, kind="stable")
        drawn = [
            explain_guess(row, scores, unknowns, predictor.training, job.config.diagnostics.top_candidates)
            for _, row in likeliest[:_DRAWN].iterrows()
        ]
        add_prediction(page, values, predictor.confidence)
        if job.config.predict.model:
            values["model"] = _register(job, method, predictor, page)
        add_annotations(page, molecules, drawn, job.recorder.run_id[:8])
        counts = {"molecules": len(molecules), "unanswered": len(values["unanswered"])}
        with job.artifacts(method):
            job.recorder.metrics({"predict": counts | {"standards": values["standards"]}})
            for name, path in zip(("submission", "scores", "annotations"), files, strict=True):
                shutil.copyfile(path, job.folder / f"{name}.csv")
            result = job.finish(PredictionResult, values, page, {})
        as_submitted = submission_rows(scores).assign(smiles=molecules.guesses.replace("", PLACEHOLDER))
        result.tables |= {"molecules": as_submitted, "annotations": molecules}
        return result


def register(
    *overrides: Overrides, from_run: str | Result | None = None, scorer: Any = None, **settings: Any
) -> ModelResult:
    """Fit a method on the whole library, log it as an MLflow model, and register that as ``casmi``.

    It gets the alias ``champion`` only if ``from_run`` is champion, and nothing about it has changed.

    Example::

        register(from_run="champion")
        mlflow.pyfunc.load_model("models:/casmi@champion").predict(pd.read_parquet("test.parquet"))
    """
    with open_job("register", overrides, settings, from_run=from_run, scorer=scorer) as job:
        job.name_run("model")
        _require_registry(job)
        method, predictor, about_estimate = _fitted(job, Unknowns.without_spectra([]))
        page = Page(f"A model of {job.title_name}", job.simulated)
        values = _register(job, method, predictor, page) | about_estimate
        add_estimate(page, about_estimate, predictor.confidence)
        with job.artifacts(method):
            return job.finish(ModelResult, values, page, {})


def _on_reading(unknowns: Unknowns, usual: list[str], chosen: dict[str, str]) -> dict[str, Any]:
    """Report on the file's records. ``chosen`` has each first guess's adduct, where the file states none."""
    assumed = {name: own[0] for name, own in unknowns.adducts_to_try(usual).items() if own} | chosen
    as_read, warnings = unknowns.assuming(assumed), list(unknowns.notes)
    left_out = Counter(unknowns.spectra.molecule_id) - Counter(as_read.spectra.molecule_id)
    if differing := list(dict.fromkeys([*as_read.with_differing_masses(), *left_out])):
        warnings.append(
            f"These ids have spectra of different masses: {some_of(differing)}. The mass that most of them "
            "imply was used, or both where they are evenly divided. If they are different molecules, give "
            "each its own id."
        )
    return {"records": unknowns.records_under(assumed), "warnings": warnings}


def _fitted(job: Job, unknowns: Unknowns) -> tuple[Method, Predictor, dict[str, Any]]:
    """Fit on the whole library. The dict has the reason for ``no_estimate``, and the ``standards``."""
    method, settings = job.method(), job.config.predict
    confidence, no_estimate = _estimate(job)
    if settings.standards and no_estimate:
        raise CasmiError(f"predict.standards has no estimate to try. {no_estimate}")
    standards = read_standards(settings.standards, settings.polarity) if settings.standards else None
    job.log_config(method, "predict")
    training = job.inputs.whole_library()
    log_library(job.recorder, training.library, job.inputs.data_name)
    if len(method.seeds) > 1:
        warn(f"One fit is made, with the first seed, {method.seeds[0]}.")
    say(f"Fitting on all {len(training.rows):,} spectra")
    predictor = Predictor.fitted(method, training, settings, unknowns)
    if job.note_departures(method):  # the fit opened a file that the run's fits did not
        confidence, no_estimate = _estimate(job)
        standards = None if no_estimate else standards
    predictor.confidence, tried = confidence, None
    if standards:
        predictor.confidence, tried = tried_on(standards, predictor, method)
        if tried["disagree"]:
            warn(
                f"The estimate and your standards disagree: {tried['estimated']:.0%} against "
                f"{tried['observed']:.0%} right. It was updated on them, but treat it with care, or give "
                "more standards."
            )
    return method, predictor, {"no_estimate": no_estimate, "standards": tried}


def _estimate(job: Job) -> tuple[Confidence | None, str | None]:
    """Return the estimate of the run that ``from_run`` names, or else how to get one."""
    if not job.source:
        return None, "Run `casmi evaluate` with these settings, and give that run as from_run."
    name, evaluation, shares = job.source.name, job.source.evaluation, job.config.scenarios.shares
    if not (stored := evaluation.info.confidence):
        return None, f"{name} has none, as it is of an earlier release or too small. Evaluate it again."
    of_scorer = [key for key in job.departures if key.startswith("scorer.") or " " in key]
    if changed := [key for key in of_scorer if not key.startswith((f"{SOURCE_OF}casmi_mlflow", VERSION_OF))]:
        return None, f"That of {name} does not hold with another {changed[0]}. Evaluate this scorer."
    if evaluation.info.no_known:
        warn(
            f"{name} has no known molecules, so {CHANCE} has seen no wrong library hit and may "
            "be too high. Try it with predict.standards=FILE."
        )
    if any(key.startswith(("pool", "data")) for key in job.departures):
        warn(f"{CHANCE} was fitted with another library or pool, and may be far off. Evaluate with these.")
    return stored if shares == stored.shares else Confidence.fitted(evaluation.first_guesses, shares), None


def _folder_of_answers(job: Job, method: Method) -> Path:
    """Name a folder by all that the answers depend on, so that only the same command goes on from it."""
    identity, tree = method.identity, job.tree(method)
    sections = {name: tree[name] for name in (*sections_with(Effect.SPLIT, Effect.RANKING), "predict")}
    files = [file.digest for file in input_files(job.inputs)]
    name = digest(__version__, sections, files, identity.digest, identity.is_known or job.fits.command)
    folder = job.inputs.resources.cache_dir / "predictions" / name
    if folder.is_dir():
        say("Going on from the answers that an interrupted command finished")
    return folder


def _require_registry(job: Job) -> None:
    """Refuse, before the fit, all that would keep a model from being registered and recorded."""
    from casmi_mlflow.tracking.model import require_name

    require_name(job.recorder.store, job.config.predict.model_name)
    current_ledger(job.recorder.store)


def _register(job: Job, method: Method, predictor: Predictor, page: Page) -> dict[str, Any]:
    from casmi_mlflow.tracking.model import ALIAS, registering, save_model  # mlflow.pyfunc is slow to import

    name = job.config.predict.model_name
    source = None if job.departures else job.source
    with scratch_folder() as folder:
        probe = library_sample(job.inputs.library, _PROBED)
        save_model(predictor, method.identity.modules, probe, folder / "model")
        with registering(job.recorder, name, folder / "model", source) as version:
            entry = enter_model(job.recorder, name, version, source.run_id if source else None, ALIAS)
    uri = f"models:/{name}@{ALIAS}" if entry.alias else f"models:/{name}/{version}"
    why_not = " Only an unchanged champion on real spectra, clean or accepted, gets the alias."
    page.text(
        f"Registered as version {version} of {name}: {uri}.{'' if entry.alias else why_not}", brief=True
    )
    return {"name": name, "version": version, "alias": entry.alias, "uri": uri}
