"""The view of a prediction."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from casmi_mlflow.evaluation.predicting import PLACEHOLDER
from casmi_mlflow.report.page import Page

_NAMED = 10


def add_prediction(page: Page, values: Mapping[str, Any], differing_masses: list[str]) -> None:
    page.text(
        f"Wrote {values['molecules']:,} molecules to {values['out']}, and their scores to "
        f"{values['scores']}.",
        brief=True,
    )
    notes = []
    if unanswered := values["unanswered"]:
        notes.append(
            f"Molecules without an answer: {_tally(unanswered.values())}. They hold the placeholder "
            f"{PLACEHOLDER}: {_some(list(unanswered))}."
        )
    if assumed := values["assumed_adducts"]:
        notes.append(
            f"Molecules that state no adduct: {len(assumed):,}. The first guess assumes "
            f"{_tally(assumed.values())}. The table of scores has the adduct of every guess."
        )
    if differing_masses:
        notes.append(
            "These ids have spectra of different masses, so the median was used: "
            f"{_some(differing_masses)}. If they are different molecules, give each its own id."
        )
    page.items(notes, brief=True, tone="warning")


def _tally(texts: Iterable[str]) -> str:
    return ", ".join(f"{text} ({count:,})" for text, count in Counter(texts).most_common())


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:_NAMED]) + (" ..." if len(ids) > _NAMED else "")
