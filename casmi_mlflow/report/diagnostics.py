"""The views of the audit, the ladder and the instrument transfer."""

import numpy as np

from casmi_mlflow.diagnostics.audit import Audit
from casmi_mlflow.diagnostics.ladder import CLEANED, Ladder
from casmi_mlflow.diagnostics.transfer import Transfer
from casmi_mlflow.report import figures
from casmi_mlflow.report.page import Page, with_interval

_SHOWN = 12


def audit_page(audit: Audit, name: str, simulated: bool) -> Page:
    counts = audit.counts
    tables = audit.tables
    page = Page(
        f"Audit of {name}: {counts['spectra']:,} spectra of {counts['structures']:,} structures", simulated
    )
    page.items(audit.findings, brief=True)
    page.heading("Instruments")
    page.text("A selector's pattern is searched for in an instrument's type and in its model.", tone="quiet")
    page.table(tables["instruments"].head(_SHOWN), brief=True)
    page.table(tables["instruments"][_SHOWN:], folded="Rarer instruments")
    page.heading("Libraries")
    libraries = tables["libraries"].assign(median_peaks=lambda table: table.median_peaks.round().astype(int))
    shown = libraries.rename(columns=lambda column: column.replace("_", " "))
    page.table(shown.head(_SHOWN))
    page.table(shown[_SHOWN:], folded="Smaller libraries")
    largest = libraries.library.head(_SHOWN).tolist()
    shared = tables["shared_structures"].set_index("library").loc[largest, largest].to_numpy()
    with figures.canvas(1, 2.4 + 0.28 * len(largest), simulated) as overlap:
        (axis,) = overlap.axes
        axis.imshow(shared / np.diag(shared)[:, None], cmap="YlGnBu", vmin=0, vmax=1.6, aspect="auto")
        for (y, x), count in np.ndenumerate(shared):
            axis.text(x, y, f"{count:,}" if count else "", ha="center", va="center", fontsize=7)
        labels = [library[:28] for library in largest]
        axis.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
        axis.set_yticks(range(len(labels)), labels)
    page.figure(
        "shared_structures",
        overlap.png,
        "Structures that the largest libraries share, shaded as a part of the row's library.",
    )
    page.heading("What the spectra are")
    with figures.canvas(3, 3, simulated) as mix:
        bars = (
            ("adducts", "adduct", "spectra"),
            ("energies", "energies", "spectra"),
            ("spectra_per_structure", "spectra", "structures"),
        )
        for axis, (table, label, value) in zip(mix.axes, bars, strict=True):
            rows = tables[table].head(_SHOWN)[::-1]
            axis.barh(rows[label].astype(str), rows[value], color=figures.MODEL)
            axis.set(title=table.replace("_", " "), xlabel=value)
    page.figure("mix", mix.png, "0 energies means that none is given; 2 or more, a merged spectrum.")
    page.table(
        [{"mass quantile": "Da"} | {f"{q:.0%}": f"{mass:.1f}" for q, mass in tables["masses"].to_numpy()}]
    )
    page.table(tables["adducts"], folded="Adducts")
    return page


def ladder_page(ladder: Ladder, scorer: str, simulated: bool) -> Page:
    numbers = ladder.numbers
    rungs = ladder.numbers["rungs"]
    page = Page(
        f"Leakage ladder of {scorer} on {numbers['molecules']:,} molecules of {numbers['stratum']}", simulated
    )
    page.table(
        (
            {
                "rung": rung,
                "training cleaned": CLEANED[rung],
                "MRR@25 (interval)": with_interval(result["mrr"], result["low"], result["high"]),
                "training structures": result["train_structures"],
                "held-out ones among them": result["held_out_in_training"],
            }
            for rung, result in rungs.items()
        ),
        brief=True,
    )
    page.items(ladder.findings, brief=True)
    with figures.canvas(2, 3.3, simulated, sharey=True) as drawing:
        steps, similar = drawing.axes
        bands = list(ladder.by_similarity.similarity.cat.categories)
        for x, ((rung, result), colour) in enumerate(zip(rungs.items(), figures.SERIES, strict=False)):
            steps.bar(
                x,
                result["mrr"],
                color=colour,
                yerr=[[max(result["mrr"] - result["low"], 0)], [max(result["high"] - result["mrr"], 0)]],
                width=0.6,
            )
            rung_rows = ladder.by_similarity[ladder.by_similarity.rung == rung]
            at = np.array([bands.index(band) for band in rung_rows.similarity]) + 0.12 * (x - 1.5)
            similar.errorbar(
                at, rung_rows.mrr, rung_rows.se.fillna(0), fmt="o", color=colour, markersize=4, linewidth=1
            )
        steps.axhline(rungs["full"]["chance"], color="black", linestyle=":", label="chance")
        steps.set(
            xticks=range(len(rungs)), xticklabels=list(rungs), ylabel="MRR@25", xlabel="rung", ylim=(0, 1.05)
        )
        steps.legend()
        similar.set(
            xticks=range(len(bands)), xticklabels=bands, xlabel="Tanimoto to the nearest training structure"
        )
    page.figure(
        "ladder",
        drawing.png,
        "Left: each rung with its interval. Right: the same rungs by similarity, with one standard error.",
    )
    page.table(ladder.by_similarity, folded="MRR by similarity")
    return page


def transfer_page(transfer: Transfer, scorer: str, simulated: bool) -> Page:
    page = Page(f"Instrument transfer of {scorer}", simulated)
    numbers = transfer.numbers
    metrics = {"recall@25": numbers["recall"], "MRR@25": numbers["mrr"]}
    page.table(
        (
            {
                "metric": name,
                "other instruments": result["other"],
                "target instrument": result["target"],
                "paired drop (interval)": with_interval(result["drop"], result["low"], result["high"], "+"),
            }
            for name, result in metrics.items()
        ),
        brief=True,
    )
    page.items(transfer.findings, brief=True)
    with figures.canvas(2, 2.6, simulated) as drawing:
        drops, molecules = drawing.axes
        for y, result in enumerate(metrics.values()):
            drops.plot([result["low"], result["high"]], [y, y], color=figures.MODEL, linewidth=2)
            drops.plot(result["drop"], y, "o", color=figures.MODEL)
        drops.axvline(0, color="black", linewidth=0.6, linestyle=":")
        drops.set(
            yticks=[0, 1], yticklabels=list(metrics), ylim=(1.6, -0.6), xlabel="drop on the target instrument"
        )
        molecules.hist(
            transfer.molecules.rr_other - transfer.molecules.rr_target,
            np.linspace(-1.05, 1.05, 22),
            color=figures.MODEL,
        )
        molecules.set(xlabel="drop in reciprocal rank", ylabel="molecules")
    page.figure(
        "transfer", drawing.png, "The same purged molecules, with spectra matched in adduct and count."
    )
    return page
