"""`explain`."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from casmi_mlflow.api.from_run import with_its_cache
from casmi_mlflow.api.job import Overrides, listed
from casmi_mlflow.api.rerun import inputs_of
from casmi_mlflow.api.result import ExplanationResult, Result
from casmi_mlflow.config.given_tests import open_test
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.stored import stored_request
from casmi_mlflow.config.uses import rule_in, used_by
from casmi_mlflow.data.queries import query_path, read_unknowns
from casmi_mlflow.diagnostics.explanation import (
    Explanation,
    explain_guess,
    explain_molecule,
    find_by_id,
    find_molecule,
)
from casmi_mlflow.evaluation.prediction_files import read_own_scores
from casmi_mlflow.report.molecules import explanation_page
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import RUNS, replacing, require_output
from casmi_mlflow.stats.confidence import CHANCE
from casmi_mlflow.tracking.ledger.titles import named_run
from casmi_mlflow.tracking.runs.loading import PREDICTION, SCORED, artifact, load_run
from casmi_mlflow.tracking.runs.recorder import KIND
from casmi_mlflow.tracking.runs.recovery import recovered_store
from casmi_mlflow.tracking.store import TrackingStore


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
    found = named_run(
        store, run.run_id if isinstance(run, Result) else run, rule_in(settings), (*SCORED, PREDICTION)
    )
    is_prediction = found.data.tags.get(KIND) == PREDICTION
    explanation, inputs = (_in_prediction if is_prediction else _in_evaluation)(
        store, found, molecule, settings
    )
    row, run_id = explanation.molecule, found.info.run_id
    page = explanation_page(explanation, found.info.run_name, inputs.simulated)
    name = re.sub(r"[^\w-]", "_", row.molecule_id)[:100]
    path = Path(out or inputs.config.out or RUNS / "explained" / f"{run_id[:8]}-{name}.html").expanduser()
    require_output(path, inputs.files_read())
    with replacing(path) as scratch:
        scratch.write_text(page.html(), encoding="utf-8")
    values = {"out": str(path), "run_id": run_id, "molecule_id": row.molecule_id}
    if is_prediction:
        values |= {"smiles": row.smiles, CHANCE: None if pd.isna(row[CHANCE]) else row[CHANCE]}
    else:
        values |= {"rr": float(row.rr), "miss": row.miss}
    return ExplanationResult(values, f"{page.brief()}\n\nPage: {path.resolve().as_uri()}", page=page)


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
    row = find_by_id(molecules, molecule)
    if isinstance(row.problem, str):
        raise CasmiError(f"Molecule {row.molecule_id} has no answer to show: {row.problem}.")
    inputs = Inputs(stored_request(config, with_its_cache(config, settings), ("test", "predict")))
    unknowns = read_unknowns(query_path(str(inputs.config.test))).with_polarity(
        inputs.config.predict.polarity
    )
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
    return explain_molecule(
        evaluation, questions, row.molecule_id, inputs.config.diagnostics.top_candidates
    ), inputs
