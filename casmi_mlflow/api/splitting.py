"""`split` and `export`."""

from pathlib import Path
from typing import Any

from casmi_mlflow.api.job import Job, Overrides, finish, open_job
from casmi_mlflow.api.result import Result
from casmi_mlflow.report.evaluation import add_removals, removed
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.splits.export import write_export
from casmi_mlflow.splits.split import Split


def split(*overrides: Overrides, **settings: Any) -> Result:
    """Build the three strata and their purged training sets, or find them in the cache."""
    with open_job("split", overrides, settings, unused=["scorer"]) as job:
        page = Page(f"Split {job.split.digest}", job.request.simulated)
        add_removals(page, job.split.info, brief=True)
        return _finish(job, page, {})


def export(*overrides: Overrides, **settings: Any) -> Result:
    """Write each stratum under ``out`` as a competition folder."""
    with open_job("export", overrides, settings, unused=["scorer"]) as job:
        if not job.config.out:
            raise CasmiError("Name the folder to write: casmi export out=DIR.")
        out, prepared = Path(job.config.out).expanduser(), job.prepared()
        write_export(prepared.split, prepared.pool, job.config.export, out)
        page = Page(f"Exported split {prepared.split.digest} to {out}", job.request.simulated)
        steps = [
            "Run your method on each stratum's test.parquet, and save its submission.csv beside it.",
            "Run it on test_swapped.parquet too, and save submission_swapped.csv.",
            f"Score them with the same data settings: casmi evaluate scorer=submission scorer.path={out}",
        ]
        if job.config.purge.scope != "joint":
            steps.insert(
                0,
                "Train on one stratum's folder at a time: its training set holds the other strata's answers.",
            )
        page.items(steps, brief=True)
        return _finish(job, page, {"out": str(out), "pool": prepared.pool.digest})


def _finish(job: Job, page: Page, more: dict[str, Any]) -> Result:
    strata = {name: _numbers(job.split, name) for name in job.split.strata}
    page.heading("Strata")
    page.table(
        ({"stratum": name, **{k.replace("_", " "): v for k, v in n.items()}} for name, n in strata.items()),
        brief=True,
    )
    for shortfall in job.split.info["shortfalls"]:
        warn(f"{shortfall}. Runs on this split cannot be compared or swept.")
    job.log_config(job.tree())
    job.recorder.metrics(strata)
    tables = {what: removed(job.split.info, what) for what in ("filters", "purge")}
    values = {
        "split": job.split.digest,
        "strata": strata,
        "filters": job.split.info["filters"],
        "purge": job.split.info["purge"],
    }
    with job.artifacts() as folder:
        return finish(job.recorder, folder, values | more, page, tables)


def _numbers(split: Split, stratum: str) -> dict[str, int]:
    purge, molecules = {row["reason"]: row for row in split.info["purge"][stratum]}, split.of(stratum)
    return {
        "molecules": len(molecules),
        "spectra": int(molecules.spectra.sum()),
        "train_structures": purge["kept"]["structures"],
        "train_spectra": purge["kept"]["spectra"],
        "undecided": purge["undecided"]["structures"],
    }
