"""The data audit: what in a library would make a naive validation lie."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt

from casmi_mlflow.chem.adducts import UNKNOWN
from casmi_mlflow.chem.fingerprints import tanimoto
from casmi_mlflow.data.database import Database
from casmi_mlflow.data.readers.records import NOT_MS2
from casmi_mlflow.data.spectra import energy_kind
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.diagnostics import Measured
from casmi_mlflow.runtime.digests import lottery, text_hashes
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits.purge import PROTOCOL_TANIMOTO
from casmi_mlflow.splits.strata import matches

_QUANTILES = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)
_BASE_PEAKS = (1, 100, 999, 1000, 10000)


class AuditSettings(Settings):
    test: str | None
    ppm: PositiveFloat
    holdout: float = Field(gt=0, lt=1)
    analog_sample: PositiveInt


def audit_library(
    library: Library,
    database: Database | None,
    test: pd.DataFrame | None,
    instrument: str | None,
    settings: AuditSettings,
) -> Measured:
    """``instrument`` is the pattern of the target instrument."""
    spectra, structures = library.spectra, library.structures
    members = None if database is None else structures.key.isin(database.lookup(structures).index).to_numpy()
    sizes = np.bincount(spectra.structure)
    labels = spectra.groupby("peaks_hash").structure.transform("nunique")
    off, is_said_off = spectra.ppm.abs() > settings.ppm, spectra.shipped_ppm.abs() > settings.ppm
    written = library.written()
    shipped = written[written.shipped_key != ""]
    differing = shipped[shipped.shipped_key.str[:14] != shipped.key]
    counts: dict[str, Any] = {
        "spectra": library.rows,
        "usable_spectra": len(spectra),
        "dropped": library.dropped,
        "structures": len(structures),
        "dimers": int((spectra.multimer > 1).sum()),
        "salts": int(spectra.desalted.sum()),
        "salts_as_written": int((spectra.salt & ~spectra.desalted).sum()),
        "merged": int((spectra.energies > 1).sum()),
        "unknown_energy": int((spectra.energies == 0).sum()),
        "unknown_adduct": int((spectra.adduct == UNKNOWN).sum()),
        # A held-out spectrum is safe only if every other spectrum of its structure is held out too.
        "random_split_leak": float(sizes @ (1 - settings.holdout ** (sizes - 1.0)) / sizes.sum()),
        "shipped_keys": shipped.shipped_key.str[:14].nunique(),
        "other_shipped_key": differing.key.nunique(),
        "aliased_structures": int((shipped.shipped_key.str[:14].groupby(shipped.key).nunique() > 1).sum()),
        "precursor_errors": int(off.sum()),
        "wrong_error_column": int((is_said_off & (spectra.ppm.abs() <= settings.ppm)).sum()),
        "relabelled_spectra": int((labels > 1).sum()),
        "relabelled_peak_lists": spectra.peaks_hash[labels > 1].nunique(),
        **_analogs(library, settings.analog_sample),
    }
    if members is not None:
        counts["in_database"] = int(members.sum())
    if instrument:
        target = matches(spectra.instrument, instrument)
        elsewhere = spectra.structure[~target & (spectra.instrument != UNKNOWN)]
        counts["both_instruments"] = len(np.intersect1d(spectra.structure[target], elsewhere))
    if test is not None:
        copied = test.cut_hash.isin(spectra.cut_hash) & (test.cut_hash != 0)
        counts |= {"test_spectra": len(test), "test_copies": int(copied.sum())}
    held = spectra.groupby(["structure", "library"], observed=True).size().unstack(fill_value=0) > 0
    held.columns = held.columns.astype(str)
    shared = held.astype(np.float32).T @ held.astype(np.float32)
    bands = ["1", "2", "3-5", "6-10", "11-20", "21-50", "51-100", "over 100"]
    per_structure = pd.cut(sizes, [0, 1, 2, 5, 10, 20, 50, 100, np.inf], labels=bands).value_counts()
    tables = {
        "libraries": _libraries(spectra.assign(off=off), held, members),
        "shared_structures": shared.astype(int).rename_axis(index="library", columns=None).reset_index(),
        "adducts": _tally(spectra.adduct, "adduct"),
        "instruments": _tally(spectra.instrument, "instrument"),
        "energies": _tally(spectra.energies, "energies").sort_values("energies"),
        "masses": structures.mass.quantile(_QUANTILES).rename_axis("quantile").reset_index(),
        "spectra_per_structure": per_structure.rename_axis("spectra").reset_index(name="structures"),
        "other_shipped_keys": differing.rename(columns={"written": "smiles"}),
    }
    return Measured(counts, tables, list(_findings(counts, tables["libraries"], instrument, settings)))


def case_mix_finding(mix: dict[str, dict[str, float]]) -> str:
    by_share = (sorted(margin.items(), key=lambda item: -item[1]) for margin in mix.values())
    shares = ", ".join(f"{name} {share:.0f}%" for levels in by_share for name, share in levels[:4])
    return f"The test file is {shares}. To standardise to it, give casemix=FILE with this run's casemix.yaml."


def _analogs(library: Library, size: int) -> dict[str, int]:
    prints = library.fingerprints
    sample = np.argsort(lottery(text_hashes(library.structures.key), "audit"))[:size]
    blocks = np.array_split(sample, -(-len(sample) // 32))
    neighbours = ((tanimoto(prints[rows], prints) >= PROTOCOL_TANIMOTO).sum(axis=1) for rows in blocks)
    close = sum(int((count > 1).sum()) for count in neighbours)  # each structure is its own neighbour
    return {"analog_sample": len(sample), "with_analog": close}


def _tally(column: pd.Series, name: str) -> pd.DataFrame:
    counts = column.value_counts().rename_axis(name).reset_index(name="spectra")
    return counts[counts.spectra > 0].assign(share=counts.spectra / len(column))


def _libraries(spectra: pd.DataFrame, held: pd.DataFrame, members: np.ndarray | None) -> pd.DataFrame:
    top = spectra.top_intensity.to_numpy()
    total = spectra.total_intensity.to_numpy()
    tests = [np.isclose(top, value, rtol=1e-3) for value in _BASE_PEAKS] + [np.isclose(total, 1, rtol=1e-3)]
    scale = np.select(tests, range(len(tests)), len(tests))
    scales = [*(f"base peak {value}" for value in _BASE_PEAKS), "sum 1", "raw"]
    is_merged = energy_kind(spectra.energies.to_numpy()) == "merged"
    spectra = spectra.assign(dimer=spectra.multimer > 1, merged=is_merged, scale=scale)
    table = spectra.groupby("library", observed=True).agg(
        spectra=("row", "size"),
        structures=("structure", "nunique"),
        median_peaks=("size", "median"),
        dimer_share=("dimer", "mean"),
        merged_share=("merged", "mean"),
        precursor_error_share=("off", "mean"),
        intensities=("scale", lambda codes: scales[np.bincount(codes).argmax()]),
    )
    table.index = table.index.astype(str)
    table.insert(2, "exclusive", held[held.sum(axis=1) == 1].sum())
    table.insert(3, "shared", table.structures - table.exclusive)
    if members is not None:
        table.insert(4, "in_database", held[members].sum())
    return table.reset_index().sort_values(["spectra", "library"], ascending=[False, True], ignore_index=True)


def _findings(
    counts: dict[str, Any], libraries: pd.DataFrame, instrument: str | None, settings: AuditSettings
) -> Iterator[str]:
    def of(name: str, whole: str, noun: str) -> str:
        return f"{counts[name]:,} of {counts[whole]:,} {noun} ({counts[name] / counts[whole]:.1%})"

    if counts.get("test_copies"):
        yield (
            f"{of('test_copies', 'test_spectra', 'test spectra')} are copies of training spectra. Do not "
            "validate on that file."
        )
    elif "test_copies" in counts:
        yield f"None of the {counts['test_spectra']:,} test spectra is a copy of a training spectrum."
    if counts["random_split_leak"]:
        yield (
            f"A random {settings.holdout:.0%} split of spectra would leave the structure of "
            f"{counts['random_split_leak']:.1%} of its held-out spectra in training. Split by structure, as "
            "`casmi split` does."
        )
    overlapping = libraries[libraries.shared > 0].assign(part=lambda t: t.shared / t.structures)
    for row in overlapping.sort_values(["part", "structures"], ascending=False).head(3).itertuples():
        yield (
            f"{row.shared:,} of the {row.structures:,} structures of {row.library} also have spectra in "
            "other libraries. Holding it out by name leaks them; `casmi ladder` shows by how much."
        )
    if counts["with_analog"]:
        noun = "structures" if counts["analog_sample"] == counts["structures"] else "sampled structures"
        yield (
            f"{of('with_analog', 'analog_sample', noun)} have an analog at Tanimoto {PROTOCOL_TANIMOTO} or "
            "more. A split by key alone leaks these series; keep the full purge."
        )
    if counts["other_shipped_key"]:
        yield (
            f"{of('other_shipped_key', 'structures', 'structures')} are shipped with a key that is not "
            f"their metric key, and {counts['aliased_structures']:,} go under several. Split on "
            "`casmi_mlflow.metric_key`, not on the file's keys."
        )
    advice = {
        "relabelled_spectra": (
            "share their exact peak list with a spectrum of another structure. The purge removes such "
            "copies of a query; remove them from your own splits too."
        ),
        "precursor_errors": (
            f"have a precursor over {settings.ppm:g} ppm from the one recomputed from structure and adduct. "
            "Check their adducts before you train on them."
        ),
        "wrong_error_column": (
            "have a right precursor but a large precursor_error_ppm. Do not filter on that column."
        ),
        "dimers": (
            "are of dimers or larger clusters, which are never queries. Leave them out of training, or "
            "weight them down."
        ),
        "salts": "are of salts or mixtures, and stand for the largest fragment, which their precursor fits.",
        "salts_as_written": (
            "are of salts whose precursor fits the largest fragment alone, so they cannot find that "
            "structure. Set data.salts=largest_fragment."
        ),
        "merged": "merge several collision energies. Read the standardised MRR, which corrects for that mix.",
        "unknown_energy": "have no collision energy. Standardisation leaves those as they are.",
        "unknown_adduct": (
            "have no adduct that can be read or inferred, so they are never queries. Add their adducts."
        ),
    }
    for name, text in advice.items():
        if counts[name]:
            yield f"{of(name, 'usable_spectra', 'spectra')} {text}"
    if libraries.intensities.nunique() > 1:
        ways = "; ".join(
            f"{way}: {', '.join(names[:3])}{' ...' if len(names) > 3 else ''}"
            for way, names in libraries.groupby("intensities").library
        )
        yield (
            f"Libraries scale intensities differently ({ways}). Rescale them before training; scorers here "
            "get a base peak of 1."
        )
    if "in_database" in counts:
        yield (
            f"{of('in_database', 'structures', 'structures')} are in the database. The others can be found "
            "only if the pool holds library structures."
        )
    if counts.get("both_instruments"):
        yield (
            f"{counts['both_instruments']:,} structures were measured both on {instrument} and elsewhere. "
            "`casmi transfer` measures the instrument effect on them."
        )
    if NOT_MS2 in (dropped := counts["dropped"]):
        yield (
            f"{dropped[NOT_MS2]:,} records are of MS1, MS3 or another level, and are passed over. They need "
            "no correction."
        )
    if faulty := {reason: count for reason, count in dropped.items() if reason != NOT_MS2}:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in faulty.items())
        yield f"{sum(faulty.values()):,} records are unusable and never used ({reasons})."
