"""`audit`, `ladder` and `transfer`."""

from typing import Any

from casmi_mlflow.api.evaluating import Method
from casmi_mlflow.api.job import Job, Overrides, finish, job
from casmi_mlflow.api.result import Result
from casmi_mlflow.config import as_yaml
from casmi_mlflow.data.database import open_database
from casmi_mlflow.data.hidden_test import case_mix, open_test_file
from casmi_mlflow.diagnostics.audit import audit_library
from casmi_mlflow.diagnostics.ladder import climb
from casmi_mlflow.diagnostics.transfer import instrument_effect, paired_split
from casmi_mlflow.evaluation.bench import Bench
from casmi_mlflow.evaluation.checks import CLEAN
from casmi_mlflow.report.diagnostics import audit_page, ladder_page, transfer_page


def audit(*overrides: Overrides, **settings: Any) -> Result:
    """Look through a library, and a test file and pool if given, for what would make a validation lie."""
    with job("audit", overrides, settings, unused=["strata", "scorer"]) as work:
        config, pool = work.config, work.pool_settings
        test_file = config.audit.test or (work.demo / "test.parquet" if work.demo else None)
        test = open_test_file(test_file) if test_file else None
        database = open_database(pool.reference_path, work.shop) if pool.path or pool.reference else None
        found = audit_library(work.library, database, test, config.transfer.target, config.audit)
        values = {name: found.counts[name] for name in ("spectra", "structures")}
        values |= {
            "findings": found.findings,
            "counts": found.counts,
            "libraries": found.tables["libraries"].to_dict("records"),
        }
        with work.artifacts() as folder:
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
            work.recorder.params({name: work.tree()[name] for name in ("data", "audit")})
            work.recorder.metrics({"audit": found.counts})
            page = audit_page(found, work.data_name(work.library), work.request.simulated)
            return finish(work.recorder, folder, values, page, found.tables)


def ladder(*overrides: Overrides, **settings: Any) -> Result:
    """Score the same queries with training cleaned by library name, by key, by Tanimoto and in full."""
    with job("ladder", overrides, settings) as work:
        method, bench = Method.of(work), work.bench()
        found = climb(bench, method.run, work.config.ladder, work.config.bootstrap)
        found.findings.extend(_outside_training(method, bench))
        for rung, numbers in found.numbers["rungs"].items():
            tags = {"casmi.leaky": rung != "full", "casmi.simulated": work.request.simulated}
            work.recorder.child("ladder_rung", f"rung-{rung}", tags, {"purge.rung": rung}, {"rung": numbers})
        page = ladder_page(found, work.label, work.request.simulated)
        return _finish(
            work, "ladder", found, page, {"molecules": found.molecules, "by_similarity": found.by_similarity}
        )


def transfer(*overrides: Overrides, **settings: Any) -> Result:
    """Measure how much a scorer loses on the target instrument, on molecules measured on both kinds."""
    with job("transfer", overrides, settings) as work:
        config, method = work.config, Method.of(work)
        database = open_database(work.pool_settings.reference_path, work.shop)
        bench = work.bench(
            paired_split(work.library, database, config.split_settings, config.transfer, work.shop)
        )
        found = instrument_effect(method.run(bench), config.transfer)
        found.findings.extend(_outside_training(method, bench))
        page = transfer_page(found, work.label, work.request.simulated)
        return _finish(work, "transfer", found, page, {"molecules": found.molecules})


def _outside_training(method: Method, bench: Bench) -> list[str]:
    status = method.training(bench)["status"]
    return [
        f"The model is {status}: it learnt from data that no purge here reaches, so these scores may be "
        "inflated."
    ] * (status != CLEAN)


def _finish(work: Job, kind: str, found: Any, page: Any, tables: dict[str, Any]) -> Result:
    work.log_config(work.tree(), kind)
    work.recorder.metrics({kind: found.numbers})
    with work.artifacts() as folder:
        return finish(work.recorder, folder, found.numbers | {"findings": found.findings}, page, tables)
