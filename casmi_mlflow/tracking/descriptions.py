"""What MLflow shows first of a run: its description, and copies of its main metrics that sort to the top."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.stats.protocol import PROTOCOL, protocol_of

NOTE = "mlflow.note.content"
SIMULATED = "Simulated data: these numbers say nothing about real spectra."
#: The rules under which a run holds its split's title.
CHAMPION_TAG = "casmi.champion"
TITLE_TAG = "casmi.title"  # the same, in words for the table of runs
#: What a run with no score is, and whether a score is cross-fitted.
ABOUT, OUT_OF_FOLD = "casmi.about", "casmi.out_of_fold"
#: A comparison's or a confirmation's result, in a word and as its plain lines.
OUTCOME, WHY = "casmi.outcome", "casmi.why"
BASELINE_NAME = "casmi.baseline_name"
LONGEST_TAG = 5000  # and parameter; what is longer is cut
_COPY = re.compile(r"\d_(\w+)/(\w+)")
_WRITTEN = "casmi.description"  # a digest of the description that we wrote


def description_tags(
    run_id: str,
    experiment_id: str,
    metrics: Mapping[str, float],
    tags: Mapping[str, str],
    judgements: Sequence[Any] = (),
) -> dict[str, str]:
    """Return the tags that describe a run, or none if the user wrote a description or ours is up to date.

    ``judgements`` are the runs of its comparisons and confirmations, in the order in which to list them.
    """
    present = tags.get(NOTE, "")
    if present not in ("", SIMULATED) and digest(present) != tags.get(_WRITTEN):
        return {}
    headline, *verdict = _verdict_lines(tags)
    is_unjudged = tags.get("casmi.kind") == "evaluation" and not (headline or judgements)
    opening = [
        SIMULATED if tags.get("casmi.simulated") == "true" else "",
        _scores(metrics, is_out_of_fold=OUT_OF_FOLD in tags or "casmi.sweep" in tags),
        f"**Champion** of its split, under the rule {tags[CHAMPION_TAG]}." if tags.get(CHAMPION_TAG) else "",
        *(_listed(run) for run in judgements if run.data.tags.get(OUTCOME) in ("confirmed", "not confirmed")),
        f"**{_as_text(headline)}**" if headline else "",
        "Not yet judged as a change: see `casmi compare`." if is_unjudged else "",
        " | ".join(f"[{text}]({address})" for text, address in _links(run_id, experiment_id, tags).items()),
    ]
    # MLflow folds all but the first few lines, so the rest of the verdict comes after the links.
    text = "\n\n".join("  \n".join(filter(None, lines)) for lines in (opening, map(_as_text, verdict)))
    text += "\n\nIts comparisons, newest first:\n" if judgements else ""
    for count, run in enumerate(judgements):
        rest = f"\n- And {len(judgements) - count} more, which `casmi ledger` lists."
        if len(text + (item := f"\n- {_listed(run)}") + rest) > LONGEST_TAG:
            text += rest
            break
        text += item
    text = text[:LONGEST_TAG].strip()
    return {} if text == present else {NOTE: text, _WRITTEN: digest(text)}


def _links(run_id: str, experiment_id: str, tags: Mapping[str, str]) -> dict[str, str]:
    """A report cannot hold these: MLflow shows it in a sandbox, where no link opens."""
    links = {"Report": ui_address(experiment_id, f"{run_id}/artifacts/report.html")}
    if comparison := tags.get("casmi.comparison"):
        links["Comparison"] = ui_address(experiment_id, f"{comparison}/artifacts/report.html")
    for text, tag in (("Old run", "casmi.baseline"), ("New run", "casmi.candidate")):
        if tag in tags:
            links[text] = ui_address(experiment_id, tags[tag])
    if split := tags.get("casmi.split"):
        links["All runs on this split"] = ui_address(experiment_id, view=view_key(split))
    for tag in sorted(tag for tag in tags if tag.startswith("casmi.fit.")):
        for number, fit in enumerate(tags[tag].split(), 1):
            name = tag.removeprefix("casmi.fit.").replace(".seed_", ", seed ") + f" ({number})" * (number > 1)
            links[f"Fit for {_as_text(name)}"] = ui_address(experiment_id, f"{fit}/model-metrics")
    return links


def ui_address(experiment_id: str, below_runs: str = "", view: str = "") -> str:
    """Address a page of MLflow's UI. Without the workflow type, that opens its pages for language models."""
    path = f"experiments/{experiment_id}/runs/{below_runs}".rstrip("/")
    saved_view = f"&viewStateShareKey={view}" if view else ""
    return f"#/{path}?workflowType=machine_learning{saved_view}"


def model_description(run: Any, tags: Mapping[str, str]) -> str:
    """Describe a model by the evaluation of its method. ``tags`` include those of that run's comparison."""
    link = f"[{_as_text(run.info.run_name)}]({ui_address(run.info.experiment_id, run.info.run_id)})"
    entry = tags.get("casmi.ledger.index")
    lines = [
        SIMULATED if tags.get("casmi.simulated") == "true" else "",
        f"The method of {link}, fitted on the whole library. On split {tags['casmi.split'][:12]} it scored:",
        _scores(run.data.metrics, is_out_of_fold=OUT_OF_FOLD in tags),
        f"Entry {entry} of the ledger said: {_as_text(_verdict_lines(tags)[0])}" if entry else "",
    ]
    return "  \n".join(filter(None, lines))


def view_key(split: str) -> str:
    return f"casmi-{split[:12]}"


def _scores(metrics: Mapping[str, Any], is_out_of_fold: bool) -> str:
    protocol = protocol_of(metrics)
    names = [protocol.deciding, *(guard.name for guard in protocol.guards), "mixture", "test"]
    if not (scored := [name for name in names if f"{name}/mrr" in metrics]):
        return ""
    first, *others = scored
    low, high = metrics[f"{first}/mrr_low"], metrics[f"{first}/mrr_high"]
    rest = "".join(f", `{name}` {metrics[f'{name}/mrr']:.3f}" for name in others)
    how = ", out of fold" if is_out_of_fold else ""
    return f"**MRR@25 {metrics[f'{first}/mrr']:.3f}** in `{first}`{how} ({low:z.3f} to {high:.3f}){rest}."


def _verdict_lines(tags: Mapping[str, str]) -> list[str]:
    if OUTCOME in tags:
        return [line.strip() for line in tags[WHY].splitlines() if not line.startswith("SIMULATED DATA")]
    if "casmi.verdict" in tags:  # of an earlier release
        baseline = tags.get(BASELINE_NAME, tags["casmi.baseline"][:8])
        said = f"{tags['casmi.verdict'].upper()} against {baseline}."
        return [said, tags.get(WHY, tags.get("casmi.reasons", ""))]
    return [tags.get(ABOUT, "")]


def _listed(run: Any) -> str:
    report = ui_address(run.info.experiment_id, f"{run.info.run_id}/artifacts/report.html")
    return f"[{_as_text(_verdict_lines(run.data.tags)[0])}]({report})"


def _as_text(text: str) -> str:
    """Escape all that Markdown or HTML would act on."""
    return re.sub(r"[^A-Za-z0-9 .,-]", lambda mark: f"&#{ord(mark[0])};", text)


def headline_metrics(metrics: Mapping[str, float], deciding: str = PROTOCOL.deciding) -> dict[str, float]:
    """
    >>> headline_metrics({"s_np/mrr": 0.4, "s_np_tims/mrr": 0.5, "s_np_tims/se": 0.02})
    {'1_mrr/s_np_tims': 0.5, '2_mrr/s_np': 0.4}
    """
    return {copy: metrics[_source(copy)] for copy in headline_names(deciding) if _source(copy) in metrics}


def headline_names(deciding: str = PROTOCOL.deciding) -> list[str]:
    protocol = protocol_of([deciding])
    guards = [f"2_mrr/{guard.name}" for guard in protocol.guards if deciding == protocol.deciding]
    return [f"1_mrr/{deciding}", *guards, f"3_mrr_standardised/{deciding}", "4_mrr/mixture"]


def is_true_copy(name: str, metrics: Mapping[str, float]) -> bool:
    """A copy of another metric adds nothing to a run, so an earlier release's run can be given it."""
    return bool(_COPY.fullmatch(name)) and metrics.get(_source(name)) == metrics[name]


def _source(copy: str) -> str:
    return _COPY.sub(r"\2/\1", copy)
