"""The view of a verdict."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from rdkit.Chem.Draw import rdMolDraw2D

from casmi_mlflow.chem.keys import parse
from casmi_mlflow.comparison.verdict import Verdict
from casmi_mlflow.report import figures
from casmi_mlflow.report.evaluation import with_interval
from casmi_mlflow.report.page import Page
from casmi_mlflow.scorers.framework.parameters import TARGET
from casmi_mlflow.stats.bias import Bias
from casmi_mlflow.stats.ranks import ZERO
from casmi_mlflow.stats.rule import DECIDING

_CAUSES = {
    "no_change": "the rankings are identical. The feature is probably switched off, or never reached.",
    "regression": "a stratum is worse by more than noise.",
    "pool_fitting": (
        "a baseline that never sees the spectrum gains too, so the gain comes from the pool or a prior."
    ),
    "instrument_fitting": "the only gain is on the right instrument with the wrong chemistry (s_tims).",
    "chemistry_fitting": "the only gain is on the right chemistry with the wrong instrument (s_np).",
    "guard_inconclusive": f"{DECIDING} gains, but a guard stratum is down, within noise.",
    "noise": "the difference cannot be told from noise.",
    "concentrated": "the gain sits in one cell, and rule.bias.gate is on.",
    "contaminated": (
        "the candidate was trained on held-out structures or their analogs. Retrain it on `casmi export`."
    ),
    "batch_dependent": "the candidate's scores change with its batch or the order of candidates.",
    "unverified": (
        "what the candidate was trained on is unknown. Evaluate it with trained_on=FILE, or add "
        "--allow-unverified."
    ),
    "swapped_not_checked": "answer test_swapped.parquet in both runs, or add --allow-unverified.",
}
_MOVERS = 4


def comparison_page(verdict: Verdict, entry: Mapping[str, Any], cells: pd.DataFrame | None) -> Page:
    """``entry`` is the comparison's ledger entry. Without ``cells``, the page has its brief parts only."""
    baseline, candidate, strata = entry["baseline"]["name"], entry["candidate"]["name"], entry["strata"]
    page = Page(f"{candidate} against {baseline}", entry["simulated"])
    if verdict.accepted and (looser := verdict.rule.shortfalls()):
        text = f"ACCEPT, by a rule looser than the protocol's: {'; '.join(looser)}."
        page.text(text, brief=True, tone="warning")
    elif verdict.accepted:
        page.text("ACCEPT: every condition of the rule holds.", brief=True, tone="good")
    else:
        page.text(
            "REJECT. " + " ".join(f"{name}: {_CAUSES[name]}" for name in verdict.reasons),
            brief=True,
            tone="bad",
        )
    page.table(
        (
            {
                "stratum": name,
                "baseline": n["baseline_mrr"],
                "candidate": n["candidate_mrr"],
                "D (interval)": with_interval(n["delta"], n["low"], n["high"], "+"),
                "s.e.": n["se"],
                "standardised D": f"{n['standardised']['delta']:+.3f}",
                "wins/ties/losses": "{wins}/{ties}/{losses}".format(**n),
            }
            for name, n in strata.items()
        ),
        brief=True,
    )
    if cells is not None:
        panels = {
            name: [
                (label, d["delta"], d["low"], d["high"])
                for label, d in {"scorer": n, "standardised": n["standardised"], **n["blind"]}.items()
            ]
            for name, n in strata.items()
        }
        caption = (
            "Paired differences. A blind baseline that moves with the scorer points to the pool or a prior."
        )
        page.figure(
            "forest", figures.forest(panels, "difference in MRR@25", page.simulated, zero=True), caption
        )
    page.heading("The rule")
    page.items(
        (f"{'holds' if c.holds else 'FAILS'} ({c.number}) {c.text}" for c in verdict.conditions), brief=True
    )
    main = strata[DECIDING]
    detectable = (
        f"The smallest gain that {DECIDING} could have detected is {main['detectable']:.3f}; "
        f"a true gain of {main['detectable_80']:.3f} is found four times in five."
    )
    page.items([_bias(verdict.bias), *[detectable] * (main["se"] > 0), *_standing(entry)], brief=True)
    page.items([*verdict.notes, *_overrides(entry)], brief=True, tone="warning")
    _add_differences(page, entry["config_difference"])
    if entry["note"]:
        page.text(f"Note: {entry['note']}", brief=True)
    if cells is not None:
        page.heading("Cells")
        caption = "The difference in MRR@25 per cell, with molecules in brackets. * marks a small cell."
        page.figure("cells", figures.heat_map(cells, "delta", page.simulated, signed=True), caption)
        _add_movers(page, verdict.molecules())
    return page


def ranking_page(entries: Sequence[Mapping[str, Any]]) -> Page:
    page = Page(
        f"Candidates against {entries[0]['baseline']['name']}, by their gain in {DECIDING}",
        entries[0]["simulated"],
    )
    page.table(
        (
            {
                "rank": rank,
                "candidate": e["candidate"]["name"],
                **{f"D {name}": f"{n['delta']:+.3f} ({n['se']:.3f})" for name, n in e["strata"].items()},
                "verdict": e["verdict"],
                "causes": ", ".join(e["reasons"]),
            }
            for rank, e in enumerate(entries, 1)
        ),
        brief=True,
    )
    return page


def _add_differences(page: Page, differences: list[dict[str, Any]]) -> None:
    page.heading("What differs")
    rows = [{name: "" if value is None else str(value) for name, value in row.items()} for row in differences]
    # Where a scorer was replaced, that says it all; its own parameters go behind a fold.
    replaced = [row["key"].removesuffix(TARGET) for row in rows if row["key"].endswith(TARGET)]
    main = [
        row
        for row in rows
        if not any(row["key"].startswith(p) and row["key"] != p + TARGET for p in replaced)
    ]
    page.table(main, brief=True)
    if len(main) < len(rows):
        page.table(rows, folded="Every key")
    if not rows:
        page.text("The two configs are the same.", brief=True)


def _bias(bias: Bias) -> str:
    if bias.verdict == "no_gain":
        return "Spectrum bias: there is no gain to check."
    spread = (
        f"Of {bias.cells} cells, those that moved hold {bias.moved_share:.0%} of the target weight, and "
        f"{bias.positive_share:.0%} of that gained"
    )
    test = "" if bias.p_value is None else f" (permutation p = {bias.p_value:.3f})"
    return f"Spectrum bias: {bias.verdict}{f' in {bias.cell}' if bias.cell else ''}. {spread}{test}."


def _standing(entry: Mapping[str, Any]) -> list[str]:
    looks = entry["looks"]
    sentences = [
        f"This split has had {looks} look{'s' * (looks > 1)}. Were every change useless, the chance of at "
        f"least one false acceptance by now would be up to {entry['false_acceptance']:.1%}."
    ]
    if entry["promoted"]:
        sentences.append(f"{entry['candidate']['name']} is the new champion of this split.")
    elif entry["verdict"] == "accept" and entry["champion"] != entry["candidate"]["run_id"]:
        sentences.append(
            "The title does not move, as the baseline is not the champion. Compare against `champion` for "
            "that."
        )
    return sentences


def _overrides(entry: Mapping[str, Any]) -> list[str]:
    moved = ", ".join(row["key"] for row in entry["tuned_on_deciding"])
    sentences = [f"--allow-swept: {moved} may have been tuned on the deciding molecules."] * bool(moved)
    return (
        sentences
        + ["--allow-unverified was given, and is in the ledger."] * entry["flags"]["allow_unverified"]
    )


def _add_movers(page: Page, molecules: pd.DataFrame) -> None:
    ordered = molecules[molecules.stratum == DECIDING].sort_values("delta", kind="stable")
    gained, lost = ordered[ordered.delta > ZERO][::-1], ordered[ordered.delta < -ZERO]
    for title, rows, role in (("gained", gained, "baseline"), ("lost", lost, "candidate")):
        cards = []
        for row in rows.head(_MOVERS).to_dict("records"):
            drawn = (("the truth", row["smiles"]), (f"the {role}'s best wrong answer", row[f"rival_{role}"]))
            text = f"{row['key']}: reciprocal rank {row['rr_baseline']:.2f} to {row['rr_candidate']:.2f}"
            cards.append(
                {
                    "text": text,
                    "pictures": [(caption, _svg(mol)) for caption, smiles in drawn if (mol := parse(smiles))],
                }
            )
        if cards:
            page.heading(f"Molecules of {DECIDING} that {title} most")
            page.gallery(cards)


def _svg(mol: Any) -> bytes:
    drawer = rdMolDraw2D.MolDraw2DSVG(240, 170)
    rdMolDraw2D.PrepareAndDrawMolecule(drawer, mol)
    drawer.FinishDrawing()
    return drawer.GetDrawingText().encode()
