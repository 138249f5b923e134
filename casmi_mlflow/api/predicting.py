"""`predict` and `register`."""

import shutil
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from casmi_mlflow.api.job import Job, Overrides, finish, given, open_job
from casmi_mlflow.api.result import ModelResult, PredictionResult, Result
from casmi_mlflow.data.queries import WHAT, Unknowns, library_sample, query_path, read_unknowns
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.predicting import Predictor, submission_rows
from casmi_mlflow.report.page import Page
from casmi_mlflow.report.prediction import add_prediction
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import replacing
from casmi_mlflow.runtime.progress import say, some_of, warn
from casmi_mlflow.runtime.spreadsheets import csv_text
from casmi_mlflow.scorers.framework.inputs import scorer_modules
from casmi_mlflow.tracking.ledger.mirror import current_ledger
from casmi_mlflow.tracking.ledger.verdicts import enter_model
from casmi_mlflow.tracking.runs.publishing import log_library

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
        out: The submission to write. A table of scores goes beside it, with ``_scores`` in its name.
        from_run: A run whose config to use, such as ``"champion"``. Add ``trust=True`` for your own scorer.
        scorer: As for `evaluate`.

    Example::

        predict(from_run="champion", test="test.parquet", out="submission.csv")
    """
    settings = given(settings, test=test, out=out, from_run=from_run, scorer=scorer)
    with open_job("predict", overrides, settings, unused=["strata"]) as job:
        if not (job.config.test and job.config.out):
            raise CasmiError("Name both files: casmi predict test=FILE out=submission.csv")
        source, path = query_path(job.config.test), Path(job.config.out).expanduser()
        scores = path.with_name(f"{path.stem}_scores.csv")
        if path.is_dir() or source.resolve() in (path.resolve(), scores.resolve()):
            raise CasmiError(f"out={path} is a folder or would overwrite the test file. Name a new CSV file.")
        unknowns = read_unknowns(source).with_polarity(job.config.predict.polarity)
        if unknowns.spectra.empty:
            reasons = ", ".join(set(unknowns.molecules.problem) - {""}) or "it has no peaks"
            raise CasmiError(f"The {WHAT} {source} has no spectrum that can be used: {reasons}.")
        method, predictor = _fitted(job, unknowns)
        molecules = _write(predictor, unknowns, path, scores)
        unanswered = molecules[molecules.problem != ""].set_index("molecule_id").problem.to_dict()
        tried = molecules[molecules.molecule_id.isin(unknowns.adducts_to_try(job.config.predict.adducts))]
        values: dict[str, Any] = {
            "molecules": len(molecules),
            "out": str(path),
            "scores": str(scores),
            "unanswered": unanswered,
            "assumed_adducts": tried[tried.adduct != ""].set_index("molecule_id").adduct.to_dict(),
        }
        values |= _on_reading(unknowns, job.config.predict.adducts, values["assumed_adducts"])
        for warning in values["warnings"]:
            warn(warning)
        page = Page(f"Answers of {job.title_name} to {source.name}", job.simulated)
        add_prediction(page, values)
        if job.config.predict.model:
            values["model"] = _register(job, method, predictor, page)
        job.recorder.metrics({"predict": {"molecules": len(molecules), "unanswered": len(unanswered)}})
        with job.artifacts(job.tree(method)) as folder:
            shutil.copyfile(path, folder / "submission.csv")
            result = finish(PredictionResult, job.recorder, folder, values, page, {})
        result.tables["molecules"] = molecules
        return result


def register(
    *overrides: Overrides, from_run: str | Result | None = None, scorer: Any = None, **settings: Any
) -> ModelResult:
    """Fit a method on the whole library, log it as an MLflow model, and register that as ``casmi``.

    It gets the alias ``champion`` only if ``from_run`` holds a title, and nothing about it has changed.

    Example::

        register(from_run="champion")
        mlflow.pyfunc.load_model("models:/casmi@champion").predict(pd.read_parquet("test.parquet"))
    """
    with open_job(
        "register", overrides, given(settings, from_run=from_run, scorer=scorer), unused=["strata"]
    ) as job:
        job.name_run("model")
        method, predictor = _fitted(job, Unknowns.without_spectra([]))
        page = Page(f"A model of {job.title_name}", job.simulated)
        values = _register(job, method, predictor, page)
        with job.artifacts(job.tree(method)) as folder:
            return finish(ModelResult, job.recorder, folder, values, page, {})


def _on_reading(unknowns: Unknowns, usual: list[str], chosen: dict[str, str]) -> dict[str, Any]:
    """``chosen`` has the adduct of each first guess, where the file states none."""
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


def _fitted(job: Job, unknowns: Unknowns) -> tuple[Method, Predictor]:
    method = job.method()
    job.log_config(job.tree(method), "predict")
    training = job.inputs.whole_library()
    log_library(job.recorder, training.library, job.inputs.data_name)
    if len(method.seeds) > 1:
        warn(f"One fit is made, with the first seed, {method.seeds[0]}.")
    say(f"Fitting on all {len(training.rows):,} spectra")
    return method, Predictor.fitted(
        method, training, job.config.predict, unknowns.molecules.index.tolist(), unknowns.other_ids
    )


def _write(predictor: Predictor, unknowns: Unknowns, path: Path, scores: Path) -> pd.DataFrame:
    """Both files appear only once they are whole. Return a row for each molecule."""
    molecules: list[pd.DataFrame] = []
    with ExitStack() as stack:
        submission, table = (stack.enter_context(replacing(file)) for file in (path, scores))
        with table.open("w", encoding="utf-8", newline="") as file:
            for answers in predictor.answers(unknowns):
                shown = answers[answers["rank"].fillna(1) <= predictor.settings.top]
                if any(feature and feature != name for name, feature in unknowns.molecules.feature.items()):
                    shown = shown.assign(feature_id=shown.molecule_id.map(unknowns.molecules.feature))
                file.write(csv_text(shown, header=not molecules))
                molecules.append(submission_rows(answers))
        rows = pd.concat(molecules, ignore_index=True)
        rows[["molecule_id", "smiles"]].to_csv(submission, index=False, encoding="utf-8")
    return rows


def _register(job: Job, method: Method, predictor: Predictor, page: Page) -> dict[str, Any]:
    from casmi_mlflow.tracking.model import ALIAS, NAME, log_model  # mlflow.pyfunc is slow to import

    current_ledger(job.recorder.store)  # before a version is made that could not be recorded
    probe = library_sample(job.inputs.library, _PROBED)
    version = log_model(job.recorder, predictor, scorer_modules(method.scorer), probe)
    source = job.source.run_id if job.source and not job.departures else None
    entry = enter_model(job.recorder, NAME, version, source, ALIAS)
    uri = f"models:/{NAME}@{ALIAS}" if entry.alias else f"models:/{NAME}/{version}"
    why = "" if entry.alias else " It is not a champion's config unchanged, so it does not get that alias."
    page.text(f"Registered as version {version} of {NAME}: {uri}.{why}", brief=True)
    return {"name": NAME, "version": version, "alias": entry.alias, "uri": uri}
