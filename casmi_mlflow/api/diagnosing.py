"""`audit`, `ladder` and `transfer`."""

from functools import partial
from typing import Any

import pandas as pd

from casmi_mlflow.api.job import Job, Overrides, R, finish, open_job
from casmi_mlflow.api.result import AuditResult, LadderResult, TransferResult
from casmi_mlflow.config import as_yaml
from casmi_mlflow.data.hidden_test import case_mix, open_test_file
from casmi_mlflow.diagnostics.audit import audit_library, case_mix_finding
from casmi_mlflow.diagnostics.ladder import Ladder, climb
from casmi_mlflow.diagnostics.transfer import Transfer, instrument_effect, paired_split
from casmi_mlflow.evaluation.checks import CLEAN, training_check
from casmi_mlflow.evaluation.info import TrainingCheck
from casmi_mlflow.report.diagnostics import audit_page, ladder_page, transfer_page
from casmi_mlflow.report.page import Page
from casmi_mlflow.tracking.runs.publishing import log_library


def audit(*overrides: Overrides, **settings: Any) -> AuditResult:
    """Look through a library, and a test file and pool if given, for what would make a validation lie.

    It takes settings as `evaluate` does. The result's ``findings`` are sentences, and ``counts`` numbers.

    Example::

        audit("data=library", "data.path=ours.mgf")["findings"]
    """
    with open_job("audit", overrides, settings, unused=["strata", "scorer"]) as job:
        config, inputs = job.config, job.inputs
        test_file = (
            config.audit.test or config.test or (inputs.demo / "test.parquet" if inputs.demo else None)
        )
        test = open_test_file(test_file) if test_file else None
        has_pool = inputs.pool_settings.path or inputs.pool_settings.reference
        database = inputs.reference_database() if has_pool else None
        log_library(job.recorder, inputs.library, inputs.data_name)
        audited = audit_library(inputs.library, database, test, config.transfer.target, config.audit)
        values = {
            "spectra": audited.counts["spectra"],
            "structures": audited.counts["structures"],
            "findings": audited.findings,
            "counts": audited.counts,
            "libraries": audited.tables["libraries"].to_dict("records"),
            "instruments": audited.tables["instruments"].to_dict("records"),
        }
        with job.artifacts() as folder:
            if test is not None:
                values["casemix"] = mix = case_mix(test)
                as_config = as_yaml(mix | {"classes": None, "rare": config.casemix.rare})
                (folder / "casemix.yaml").write_text(as_config, encoding="utf-8")
                audited.findings.append(case_mix_finding(mix))
            job.recorder.params({name: job.tree()[name] for name in ("data", "audit")})
            job.recorder.metrics({"audit": audited.counts})
            page = audit_page(audited, inputs.data_name, job.simulated)
            return finish(AuditResult, job.recorder, folder, values, page, audited.tables)


def ladder(*overrides: Overrides, **settings: Any) -> LadderResult:
    """Score the same queries with training cleaned by library name, by key, by Tanimoto and in full.

    It takes settings as `evaluate` does.

    Example::

        ladder(data="example", scorer="analog")["rungs"]["key"]["mrr"]
    """
    with open_job("ladder", overrides, settings) as job:
        method = job.method()
        prepared = job.open_pool()
        climbed = climb(
            prepared, partial(job.inputs.evaluate, method), job.config.ladder, job.config.bootstrap
        )
        climbed.findings.extend(_on_outside_training(training_check(method, prepared.question_sets())))
        for rung, numbers in climbed.numbers["rungs"].items():
            tags = {"casmi.leaky": rung != "full", "casmi.simulated": job.simulated}
            job.recorder.child("ladder_rung", f"rung-{rung}", tags, {"purge.rung": rung}, {"rung": numbers})
        page = ladder_page(climbed, job.scorer_name, job.simulated)
        tables = {"molecules": climbed.molecules, "by_similarity": climbed.by_similarity}
        return _finish(LadderResult, job, "ladder", climbed, page, tables)


def transfer(*overrides: Overrides, **settings: Any) -> TransferResult:
    """Measure how much a scorer loses on the target instrument, on molecules measured on both kinds.

    It takes settings as `evaluate` does.

    Example::

        transfer(data="example", scorer="analog")["mrr"]["drop"]
    """
    with open_job("transfer", overrides, settings, unused=["strata"]) as job:
        config, inputs = job.config, job.inputs
        method = job.method()
        database = inputs.reference_database()
        split = paired_split(
            inputs.library, database, config.split_settings, config.transfer, inputs.resources
        )
        evaluation = inputs.evaluate(method, job.open_pool(split), split.strata)
        effect = instrument_effect(evaluation, config.transfer)
        effect.findings.extend(_on_outside_training(evaluation.info.training_check))
        page = transfer_page(effect, job.scorer_name, job.simulated)
        return _finish(TransferResult, job, "transfer", effect, page, {"molecules": effect.molecules})


def _on_outside_training(check: TrainingCheck) -> list[str]:
    if check.status == CLEAN:
        return []
    return [
        f"The model is {check.status}: it learnt from data that no purge here reaches, so these scores may "
        "be inflated."
    ]


def _finish(
    result: type[R],
    job: Job,
    kind: str,
    measured: Ladder | Transfer,
    page: Page,
    tables: dict[str, pd.DataFrame],
) -> R:
    with job.artifacts() as folder:
        job.log_config(job.tree(), kind)
        job.recorder.metrics({kind: measured.numbers})
        return finish(
            result, job.recorder, folder, measured.numbers | {"findings": measured.findings}, page, tables
        )
