"""`explain`."""

import re
from pathlib import Path

from casmi_mlflow.api.from_run import with_its_cache
from casmi_mlflow.api.job import Overrides, listed
from casmi_mlflow.api.rerun import inputs_of
from casmi_mlflow.api.result import ExplanationResult, Result
from casmi_mlflow.api.run_names import scored_run
from casmi_mlflow.config.given_tests import open_test
from casmi_mlflow.config.uses import used_by
from casmi_mlflow.diagnostics.explanation import explain_molecule, find_molecule
from casmi_mlflow.report.molecules import explanation_page
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import RUNS, replacing
from casmi_mlflow.tracking.runs.loading import SCORED, load_run
from casmi_mlflow.tracking.runs.recovery import recovered_store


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
    found = scored_run(store, run, settings)
    loaded = load_run(store, found, SCORED)
    evaluation, row = loaded.evaluation, find_molecule(loaded.evaluation, molecule)
    inputs = inputs_of(evaluation, with_its_cache(evaluation.info.config, settings))
    if evaluation.info.given_test:
        given = open_test(inputs)
        questions, digest = given.task, given.digest
    else:
        prepared = inputs.prepared()
        questions, digest = prepared.questions(row.stratum), prepared.split.digest
    if digest != evaluation.info.split:
        raise CasmiError(
            f"These files give another split than that of {loaded.name}. Name the ones that it read."
        )
    explanation = explain_molecule(
        evaluation, questions, row.molecule_id, inputs.config.diagnostics.top_candidates
    )
    page = explanation_page(explanation, loaded.name, evaluation.info.simulated)
    name = re.sub(r"[^\w-]", "_", row.molecule_id)[:100]
    path = Path(
        out or inputs.config.out or RUNS / "explained" / f"{loaded.run_id[:8]}-{name}.html"
    ).expanduser()
    with replacing(path) as scratch:
        scratch.write_text(page.html(), encoding="utf-8")
    values = {
        "out": str(path),
        "run_id": loaded.run_id,
        "molecule_id": row.molecule_id,
        "rr": float(row.rr),
        "miss": row.miss,
    }
    return ExplanationResult(values, f"{page.brief()}\n\nPage: {path.resolve().as_uri()}", page=page)
