"""`score`. It is apart from `benchmark` so that it starts without MLflow, Hydra and numba."""

from pathlib import Path

from casmi_mlflow.api.result import SubmissionResult
from casmi_mlflow.data.submissions import score_in_detail
from casmi_mlflow.data.writing import write_csv
from casmi_mlflow.runtime.files import existing_file, require_output
from casmi_mlflow.runtime.messages import warn


def score(
    truth: str | Path, submission: str | Path, per_molecule: str | Path | None = None
) -> SubmissionResult:
    """Compute the competition's MRR@25 of a submission, a long table of scores or another tool's results.

    No run is logged. Each molecule's rank is in ``.tables["molecules"]``, and in the CSV ``per_molecule``.

    Example::

        score("truth.csv", "submission.csv")["mrr"]
    """
    answers = Path(submission) if Path(submission).is_dir() else existing_file(submission, "submission")
    if per_molecule:
        require_output(Path(per_molecule), [truth, submission])
    scored = score_in_detail(existing_file(truth, "truth file"), answers)
    ranks, count = scored.pop("per_molecule"), scored["molecules"]
    if per_molecule:
        write_csv(ranks, Path(per_molecule))
    if scored["missing"]:
        warn(f"{scored['missing']} of the {count} molecules are not in the submission, and score 0.")
    if unknown := scored["unknown_ids"]:
        warn(f"{len(unknown)} ids are not in the truth file and are ignored, such as {unknown[0]!r}.")
    interval = f"95 % interval {scored['mrr_low']:z.3f} to {scored['mrr_high']:.3f}"
    text = f"MRR@25 {scored['mrr']:.6f} on {count} molecules ({interval})"
    return SubmissionResult(scored, text, {"molecules": ranks})
