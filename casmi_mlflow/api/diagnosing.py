"""`audit`, `ladder` and `transfer`."""

from typing import Any

from casmi_mlflow.api.evaluating import Method
from casmi_mlflow.api.job import Job, Overrides, finish, open_job
from casmi_mlflow.api.result import Result
from casmi_mlflow.config import as_yaml
from casmi_mlflow.data.database import open_database
from casmi_mlflow.data.hidden_test import case_mix, open_test_file
from casmi_mlflow.diagnostics.audit import audit_library
from casmi_mlflow.diagnostics.ladder import climb
from casmi_mlflow.diagnostics.transfer import instrument_effect, paired_split
from casmi_mlflow.evaluation.checks import CLEAN
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.report.diagnostics import audit_page, ladder_page, transfer_page


def audit(*overrides: Overrides, **settings: Any) -> Result:
    """Look through a library, and a test file and pool if given, for what would make a validation lie."""
    with open_job("audit", overrides, settings, unused=["strata", "scorer"]) as job:
        config, pool = job.config, job.pool_settings
        test_file = config.audit.test or (job.demo / "test.parquet" if job.demo else None)
        test = open_test_file(test_file) if test_file else None
        database = open_database(pool.reference_path, job.resources) if pool.path or pool.reference else None
        found = audit_library(job.library, database, test, config.transfer.target, config.audit)
        values = {name: found.counts[name] for name in ("spectra", "structures")}
        values |= {
            "findings": found.findings,
            "counts": found.counts,
            "libraries": found.tables["libraries"].to_dict("records"),
        }
        with job.artifacts() as folder:
            if test is not None:
                values["casemix"] = mix = case_mix(test)
                (folder / "casemix.yaml").write_text(
                    as_yaml(mix | {"classes": None, "rare": config.casemix.rare}), encoding="utf-8"
                )
                shares = ", ".join(
                    f"{name} {share:.0f}%"
                    for margin in mix.values()
                    for name, share in sorted(margin.items(), key=lambda item: -item[1])[:4]
                )
                found.findings.append(
                    f"The test file is {shares}. To standardise to it, give casemix=FILE with this run's "
                    "casemix.yaml."
                )
            job.recorder.params({name: job.tree()[name] for name in ("data", "audit")})
            job.recorder.metrics({"audit": found.counts})
            page = audit_page(found, job.data_name(job.library), job.request.simulated)
            return finish(job.recorder, folder, values, page, found.tables)


def ladder(*overrides: Overrides, **settings: Any) -> Result:
    """Score the same queries with training cleaned by library name, by key, by Tanimoto and in full."""
    with open_job("ladder", overrides, settings) as job:
        method, prepared = Method.of(job), job.prepared()
        found = climb(prepared, method.run, job.config.ladder, job.config.bootstrap)
        found.findings.extend(_outside_training(method, prepared))
        for rung, numbers in found.numbers["rungs"].items():
            tags = {"casmi.leaky": rung != "full", "casmi.simulated": job.request.simulated}
            job.recorder.child("ladder_rung", f"rung-{rung}", tags, {"purge.rung": rung}, {"rung": numbers})
        page = ladder_page(found, job.label, job.request.simulated)
        return _finish(
            job, "ladder", found, page, {"molecules": found.molecules, "by_similarity": found.by_similarity}
        )


def transfer(*overrides: Overrides, **settings: Any) -> Result:
    """Measure how much a scorer loses on the target instrument, on molecules measured on both kinds."""
    with open_job("transfer", overrides, settings) as job:
        config, method = job.config, Method.of(job)
        database = open_database(job.pool_settings.reference_path, job.resources)
        prepared = job.prepared(
            paired_split(job.library, database, config.split_settings, config.transfer, job.resources)
        )
        found = instrument_effect(method.run(prepared), config.transfer)
        found.findings.extend(_outside_training(method, prepared))
        page = transfer_page(found, job.label, job.request.simulated)
        return _finish(job, "transfer", found, page, {"molecules": found.molecules})


def _outside_training(method: Method, prepared: PreparedSplit) -> list[str]:
    status = method.training(prepared)["status"]
    return [
        f"The model is {status}: it learnt from data that no purge here reaches, so these scores may be "
        "inflated."
    ] * (status != CLEAN)


def _finish(job: Job, kind: str, found: Any, page: Any, tables: dict[str, Any]) -> Result:
    job.log_config(job.tree(), kind)
    job.recorder.metrics({kind: found.numbers})
    with job.artifacts() as folder:
        return finish(job.recorder, folder, found.numbers | {"findings": found.findings}, page, tables)
