"""`split` and `export`."""

from pathlib import Path
from typing import Any

from casmi_mlflow.api.from_run import Overrides
from casmi_mlflow.api.job import Job, open_job
from casmi_mlflow.api.result import ExportResult, R, SplitResult
from casmi_mlflow.report.page import Page
from casmi_mlflow.report.splits import add_left_out, add_removals, add_strata, export_page, removal_tables
from casmi_mlflow.runtime.files import require_output
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.splits.export import MANIFEST, write_export
from casmi_mlflow.splits.split import Split
from casmi_mlflow.stats.protocol import SCENARIOS, protocol_of
from casmi_mlflow.tracking.runs.publishing import log_library, log_split


def split(*overrides: Overrides, **settings: Any) -> SplitResult:
    """Build the strata and their purged training sets, or find them in the cache.

    It takes settings as `evaluate` does.

    Example::

        split(data="example")["strata"]["s_np_tims"]["molecules"]
    """
    with open_job("split", overrides, settings) as job:
        log_library(job.recorder, job.inputs.library, job.inputs.data_name)
        log_split(job.recorder, built := job.inputs.split)
        page = Page(f"Split {built.digest}", job.simulated)
        add_removals(page, built.info["filters"], built.info["purge"], brief=True)
        return _finish(SplitResult, job, built, page, {})


def export(*overrides: Overrides, out: str | Path | None = None, **settings: Any) -> ExportResult:
    """Write each stratum under the folder ``out``, laid out as the competition's files.

    It takes other settings as `evaluate` does.

    Example::

        export(data="example", out="export")
    """
    with open_job("export", overrides, settings, out=out) as job:
        if not job.config.out:
            raise CasmiError("Name the folder to write: casmi export out=DIR.")
        folder = Path(job.config.out).expanduser()
        strata = protocol_of(job.config.strata.selectors).names
        written = [(folder / name).resolve() for name in (*strata, *SCENARIOS)]
        for file in map(Path, job.inputs.files_read()):
            if any(map(file.expanduser().resolve().is_relative_to, written)):
                raise CasmiError(
                    f"out={folder} would overwrite {file}, which this command reads. Choose another folder."
                )
        if not folder.is_file():  # which the export refuses in its own words
            require_output(folder / MANIFEST)
        prepared = job.open_pool()
        built, pool, layout = prepared.split, prepared.pool, job.config.export
        write_export(built, pool, layout, folder, prepared.list_rules.catalogue)
        page = export_page(built, layout, folder, job.simulated)
        return _finish(ExportResult, job, built, page, {"out": str(folder), "pool": pool.digest})


def _finish(result: type[R], job: Job, built: Split, page: Page, more: dict[str, Any]) -> R:
    strata = {name: built.sizes(name) for name in built.strata}
    filters, purge = built.info["filters"], built.info["purge"]
    left_out = built.info.get("left_out", [])
    add_strata(page, strata)
    add_left_out(page, left_out, built.info.get("no_guard", {}))
    for shortfall in built.info["shortfalls"]:
        warn(f"{shortfall}. Runs on this split cannot be compared or swept.")
    job.log_config(None)
    job.recorder.metrics(strata)
    values = {"split": built.digest, "strata": strata, "filters": filters, "purge": purge, **more}
    with job.artifacts():
        return job.finish(result, values, page, removal_tables(filters, purge, left_out))
