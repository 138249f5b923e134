"""The views of the audit, the ladder and the instrument transfer."""

import numpy as np

from casmi_mlflow.diagnostics import Measured
from casmi_mlflow.diagnostics.ladder import CLEANED
from casmi_mlflow.report import figures
from casmi_mlflow.report.page import Page, with_interval

_SHOWN = 12


def audit_page(audit: Measured, name: str, simulated: bool) -> Page:
    counts, tables = audit.numbers, audit.tables
    title = f"Audit of {name}: {counts['spectra']:,} spectra of {counts['structures']:,} structures"
    page = Page(title, simulated)
    page.items(audit.findings, brief=True)
    page.heading("Instruments")
    page.aside("A selector's pattern is searched for in an instrument's type and in its model.")
    page.table(tables["instruments"].head(_SHOWN), brief=True)
    page.table(tables["instruments"][_SHOWN:], folded="Rarer instruments")
    page.heading("Libraries")
    libraries = tables["libraries"].assign(median_peaks=lambda table: table.median_peaks.round().astype(int))
    shown = libraries.rename(columns=lambda column: column.replace("_", " "))
    page.table(shown.head(_SHOWN))
    page.table(shown[_SHOWN:], folded="Smaller libraries")
    largest = libraries.library.head(_SHOWN).tolist()
    shared = tables["shared_structures"].set_index("library").loc[largest, largest].to_numpy()
    caption = "Structures that the largest libraries share, shaded as a part of the row's library."
    with page.drawing("shared_structures", caption, 1, 2.4 + 0.28 * len(largest)) as (axis,):
        axis.imshow(shared / np.diag(shared)[:, None], cmap="YlGnBu", vmin=0, vmax=1.6, aspect="auto")
        for (y, x), count in np.ndenumerate(shared):
            axis.text(x, y, f"{count:,}" if count else "", ha="center", va="center", fontsize=7)
        labels = [library[:28] for library in largest]
        axis.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
        axis.set_yticks(range(len(labels)), labels)
    page.heading("What the spectra are")
    caption = "0 energies means that none is given; 2 or more, a merged spectrum."
    with page.drawing("mix", caption, 3, 3) as axes:
        for axis, table in zip(axes, ("adducts", "energies", "spectra_per_structure"), strict=True):
            rows = tables[table].head(_SHOWN)[::-1]
            label, value = rows.columns[:2]
            axis.barh(rows[label].astype(str), rows[value], color=figures.MODEL)
            axis.set(title=table.replace("_", " "), xlabel=value)
    quantiles = {f"{quantile:.0%}": f"{mass:.1f}" for quantile, mass in tables["masses"].to_numpy()}
    page.table([{"mass quantile": "Da"} | quantiles])
    page.table(tables["adducts"], folded="Adducts")
    return page


def ladder_page(ladder: Measured, scorer: str, simulated: bool) -> Page:
    numbers, rungs, by_similarity = ladder.numbers, ladder.numbers["rungs"], ladder.tables["by_similarity"]
    title = f"Leakage ladder of {scorer} on {numbers['molecules']:,} molecules of {numbers['stratum']}"
    page = Page(title, simulated)
    rows = [
        {
            "rung": rung,
            "training cleaned": CLEANED[rung],
            "MRR@25 (interval)": with_interval(result["mrr"], result["low"], result["high"]),
            "training structures": result["train_structures"],
            "held-out ones among them": result["held_out_in_training"],
        }
        for rung, result in rungs.items()
    ]
    page.table(rows, brief=True)
    page.items(ladder.findings, brief=True)
    caption = "Each rung with its interval, and then the same rungs by similarity, with one standard error."
    with page.drawing("ladder", caption, 2, 3.3, share="y") as (steps, similar):
        bands = list(by_similarity.similarity.cat.categories)
        for x, ((rung, result), colour) in enumerate(zip(rungs.items(), figures.SERIES, strict=False)):
            errors = [[max(result["mrr"] - result["low"], 0)], [max(result["high"] - result["mrr"], 0)]]
            steps.bar(x, result["mrr"], color=colour, yerr=errors, width=0.6)
            own = by_similarity[by_similarity.rung == rung]
            at = np.array([bands.index(band) for band in own.similarity]) + 0.12 * (x - 1.5)
            style = {"fmt": "o", "color": colour, "markersize": 4, "linewidth": 1}
            similar.errorbar(at, own.mrr, own.se.fillna(0), label=rung, **style)
        steps.axhline(rungs["full"]["chance"], color="black", linestyle=":", label="chance")
        steps.set_xticks(range(len(rungs)), list(rungs))
        steps.set(ylabel="MRR@25", xlabel="rung", ylim=(0, 1.05))
        steps.legend()
        similar.figure.legend(loc="outside lower center", ncols=4, columnspacing=1, handletextpad=0)
        similar.set_xticks(range(len(bands)), bands)
        similar.set_xlabel("Tanimoto to the nearest training structure")
    page.table(by_similarity, folded="MRR by similarity")
    return page


def transfer_page(transfer: Measured, scorer: str, simulated: bool) -> Page:
    page = Page(f"Instrument transfer of {scorer}", simulated)
    metrics = {"recall@25": transfer.numbers["recall"], "MRR@25": transfer.numbers["mrr"]}
    rows = [
        {
            "metric": name,
            "other instruments": result["other"],
            "target instrument": result["target"],
            "paired drop (interval)": with_interval(result["drop"], result["low"], result["high"], "+"),
        }
        for name, result in metrics.items()
    ]
    page.table(rows, brief=True)
    page.items(transfer.findings, brief=True)
    caption = "The same purged molecules, with spectra matched in adduct and count."
    with page.drawing("transfer", caption, 2, 2.6) as (drops, molecules):
        for y, result in enumerate(metrics.values()):
            figures.draw_interval(drops, y, (result["drop"], result["low"], result["high"]))
        drops.axvline(0, color="black", linewidth=0.6, linestyle=":")
        drops.set_yticks([0, 1], list(metrics))
        drops.set(ylim=(1.6, -0.6), xlabel="drop on the target instrument")
        by_molecule = transfer.tables["molecules"].eval("rr_other - rr_target")
        molecules.hist(by_molecule, np.linspace(-1.05, 1.05, 22), color=figures.MODEL)
        molecules.set(xlabel="drop in reciprocal rank", ylabel="molecules")
    return page
