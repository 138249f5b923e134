"""`audit`, `ladder`, `transfer` and `explain`, which look into data and scores and decide nothing."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from casmi_mlflow.api.from_run import Overrides, listed, with_its_cache
from casmi_mlflow.api.job import Job, open_job
from casmi_mlflow.api.rerun import inputs_of
from casmi_mlflow.api.result import AuditResult, ExplanationResult, LadderResult, R, Result, TransferResult
from casmi_mlflow.config.composition import as_yaml
from casmi_mlflow.config.given_tests import open_test
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.schema import rule_in, used_by
from casmi_mlflow.config.stored import stored_request
from casmi_mlflow.data.queries import case_mix, open_test_file, query_path, read_unknowns
from casmi_mlflow.diagnostics import Measured
from casmi_mlflow.diagnostics.audit import audit_library, case_mix_finding
from casmi_mlflow.diagnostics.explanation import Explanation, explain_guess, explain_molecule, find_molecule
from casmi_mlflow.diagnostics.ladder import climb
from casmi_mlflow.diagnostics.transfer import instrument_effect, paired_split
from casmi_mlflow.evaluation.prediction.files import read_own_scores
from casmi_mlflow.evaluation.validation.checks import training_check
from casmi_mlflow.evaluation.value import CLEAN, TrainingCheck
from casmi_mlflow.report.diagnostics import audit_page, ladder_page, transfer_page
from casmi_mlflow.report.molecules import explanation_page
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.files import RUNS, require_output
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.stats.confidence import CHANCE
from casmi_mlflow.tracking.ledger.mirror import named_run
from casmi_mlflow.tracking.runs.loading import PREDICTION, SCORED, artifact, load_run
from casmi_mlflow.tracking.runs.publishing import log_library
from casmi_mlflow.tracking.runs.recorder import KIND
from casmi_mlflow.tracking.runs.recovery import recovered_store
from casmi_mlflow.tracking.store import TrackingStore


def audit(*overrides: Overrides, **settings: Any) -> AuditResult:
    """Look through a library, and a test file and pool if given, for what would make a validation lie.

    It takes settings as `evaluate` does. The result's ``findings`` are sentences, and ``counts`` numbers.

    Example::

        audit("data=library", "data.path=ours.mgf")["findings"]
    """
    with open_job("audit", overrides, settings) as job:
        config, inputs = job.config, job.inputs
        demo_test = inputs.demo / "test.parquet" if inputs.demo else None
        test_file = config.audit.test or config.test or demo_test
        test = open_test_file(test_file) if test_file else None
        has_pool = inputs.pool_settings.path or inputs.pool_settings.reference
        database = inputs.reference_database() if has_pool else None
        log_library(job.recorder, inputs.library, inputs.data_name)
        audited = audit_library(inputs.library, database, test, config.transfer.target, config.audit)
        values = {
            **{name: audited.numbers[name] for name in ("spectra", "structures")},
            "findings": audited.findings,
            "counts": audited.numbers,
            **{name: audited.tables[name].to_dict("records") for name in ("libraries", "instruments")},
        }
        with job.artifacts():
            if test is not None:
                values["casemix"] = mix = case_mix(test)
                as_config = as_yaml(mix | {"classes": None, "rare": config.casemix.rare})
                (job.folder / "casemix.yaml").write_text(as_config, encoding="utf-8")
                audited.findings.append(case_mix_finding(mix))
            job.recorder.params({name: job.tree()[name] for name in ("data", "audit")})
            job.recorder.metrics({"audit": audited.numbers})
            page = audit_page(audited, inputs.data_name, job.simulated)
            return job.finish(AuditResult, values, page, audited.tables)


def ladder(*overrides: Overrides, **settings: Any) -> LadderResult:
    """Score the same queries with training cleaned by library name, by key, by Tanimoto and in full.

    It takes settings as `evaluate` does.

    Example::

        ladder(data="example", scorer="analog")["rungs"]["key"]["mrr"]
    """
    with open_job("ladder", overrides, settings) as job:
        method = job.method()
        prepared = job.open_pool()
        evaluate = partial(job.inputs.evaluate, method)
        climbed = climb(prepared, evaluate, job.config.ladder)
        climbed.findings.extend(_on_outside_training(training_check(method, prepared.question_sets())))
        for rung, numbers in climbed.numbers["rungs"].items():
            tags = {"casmi.leaky": rung != "full", "casmi.simulated": job.simulated}
            job.recorder.child("ladder_rung", f"rung-{rung}", tags, {"purge.rung": rung}, {"rung": numbers})
        page = ladder_page(climbed, job.scorer_name, job.simulated)
        return _finish(LadderResult, job, climbed, page)


def transfer(*overrides: Overrides, **settings: Any) -> TransferResult:
    """Measure how much a scorer loses on the target instrument, on molecules measured on both kinds.

    It takes settings as `evaluate` does.

    Example::

        transfer(data="example", scorer="analog")["mrr"]["drop"]
    """
    with open_job("transfer", overrides, settings) as job:
        config, inputs = job.config, job.inputs
        method = job.method()
        database = inputs.reference_database()
        split = paired_split(inputs.library, database, config.split_settings, config.transfer)
        evaluation = inputs.evaluate(method, job.open_pool(split), split.strata)
        effect = instrument_effect(evaluation, config.transfer)
        effect.findings.extend(_on_outside_training(evaluation.info.training_check))
        page = transfer_page(effect, job.scorer_name, job.simulated)
        return _finish(TransferResult, job, effect, page)


def _on_outside_training(check: TrainingCheck) -> Iterator[str]:
    if check.status != CLEAN:
        yield (
            f"The model is {check.status}: it learnt from data that no purge here reaches, so these scores "
            "may be inflated."
        )


def _finish(kind: type[R], job: Job, measured: Measured, page: Page) -> R:
    with job.artifacts():
        job.log_config(None, job.command)
        job.recorder.metrics({job.command: measured.numbers})
        return job.finish(kind, measured.numbers | {"findings": measured.findings}, page, measured.tables)


def explain(
    run: str | Result, molecule: str, *overrides: Overrides, out: str | Path | None = None
) -> ExplanationResult:
    """Draw one molecule of a run: its spectra, truth, top candidates and nearest training spectrum.

    The scores are the run's own, and no scorer is run. The spectra come from the run's data files.

    Args:
        run: Its `Result`, id, id prefix or name, ``"latest"`` or ``"champion"``.
        molecule: Its id or its truth's key, or the start of either.
        overrides: Where the run's files and the cache are on this machine, if not where they were.
        out: The page to write. The default is in runs/explained.

    Example::

        explain("champion", "m_3f2a")["out"]
    """
    store, settings = recovered_store(), used_by("explain", listed(overrides))
    found = named_run(store, listed([run])[0], rule_in(settings), (*SCORED, PREDICTION))
    is_prediction = found.data.tags.get(KIND) == PREDICTION
    look_up = _in_prediction if is_prediction else _in_evaluation
    explanation, inputs = look_up(store, found, molecule, settings)
    row, run_id = explanation.molecule, found.info.run_id
    page = explanation_page(explanation, found.info.run_name, inputs.simulated)
    name = re.sub(r"[^\w-]", "_", row.molecule_id)[:100]
    path = Path(out or inputs.config.out or RUNS / "explained" / f"{run_id[:8]}-{name}.html").expanduser()
    require_output(path, inputs.files_read())
    text = page.write(path)
    values = {"out": str(path), "run_id": run_id, "molecule_id": row.molecule_id}
    if is_prediction:
        values |= {"smiles": row.smiles, CHANCE: None if pd.isna(row[CHANCE]) else row[CHANCE]}
    else:
        values |= {"rr": float(row.rr), "miss": row.miss}
    return ExplanationResult(values, text, page=page)


def _in_prediction(
    store: TrackingStore, run: Any, molecule: str, settings: list[str]
) -> tuple[Explanation, Inputs]:
    with artifact(store, run) as folder:
        if not (folder / "annotations.csv").is_file():
            raise CasmiError(f"Run {run.info.run_name} has no annotations. Run `casmi predict` again.")
        config = yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8"))
        scores = read_own_scores(folder / "scores.csv")
        molecules = pd.read_csv(folder / "annotations.csv", dtype={"name": str})
    molecules["molecule_id"] = scores.molecule_id.unique()  # as the file has them
    row = find_molecule(molecules, molecule)
    if isinstance(row.problem, str):
        raise CasmiError(f"Molecule {row.molecule_id} has no answer to show: {row.problem}.")
    inputs = Inputs(stored_request(config, with_its_cache(config, settings), ("test", "predict")))
    unknowns = read_unknowns(query_path(str(inputs.config.test)))
    unknowns = unknowns.with_polarity(inputs.config.predict.polarity)
    if list(unknowns.molecules.index) != list(molecules.molecule_id):
        raise CasmiError(
            f"{inputs.config.test} is not the file that the run answered. Give that one as test=FILE."
        )
    top = inputs.config.diagnostics.top_candidates
    return explain_guess(row, scores, unknowns, inputs.whole_library(), top), inputs


def _in_evaluation(
    store: TrackingStore, run: Any, molecule: str, settings: list[str]
) -> tuple[Explanation, Inputs]:
    loaded = load_run(store, run, SCORED)
    evaluation, row = loaded.evaluation, find_molecule(loaded.evaluation.molecules, molecule)
    inputs = inputs_of(evaluation, with_its_cache(evaluation.info.config, settings))
    if evaluation.info.given_test:
        test = open_test(inputs)
        questions, digest = test.questions, test.digest
    else:
        prepared = inputs.prepared()
        questions, digest = prepared.questions(row.stratum), prepared.split.digest
    if digest != evaluation.info.split:
        raise CasmiError(f"These files give another split than that of {loaded.name}. Name the ones it read.")
    top = inputs.config.diagnostics.top_candidates
    return explain_molecule(evaluation, questions, row.molecule_id, top), inputs
