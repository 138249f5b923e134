"""The view of a prediction."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from casmi_mlflow.evaluation.predicting import PLACEHOLDER
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.progress import some_of


def add_prediction(page: Page, values: Mapping[str, Any]) -> None:
    page.text(
        f"Wrote {values['molecules']:,} molecules to {values['out']}, and their scores to "
        f"{values['scores']}.",
        brief=True,
    )
    notes = []
    if unanswered := values["unanswered"]:
        notes.append(
            f"Molecules without an answer: {_tally(unanswered.values())}. They hold the placeholder "
            f"{PLACEHOLDER}: {some_of(unanswered)}."
        )
    if assumed := values["assumed_adducts"]:
        notes.append(
            f"Molecules that state no adduct: {len(assumed):,}. The first guess assumes "
            f"{_tally(assumed.values())}. The table of scores has the adduct of every guess."
        )
    page.items([*notes, *values["warnings"]], brief=True, tone="warning")
    add_records(page, values["records"])


def add_records(page: Page, records: Mapping[str, int]) -> None:
    if unused := [f"{reason} {count:,}" for reason, count in records.items() if reason != "used"]:
        page.text(
            f"Of the file's {sum(records.values()):,} records, these were not used: {', '.join(unused)}.",
            brief=True,
        )


def _tally(texts: Iterable[str]) -> str:
    return ", ".join(f"{text} ({count:,})" for text, count in Counter(texts).most_common())
