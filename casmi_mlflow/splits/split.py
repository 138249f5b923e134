"""A split: held-out molecules, their query spectra and a purged training set per stratum. Built once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from scipy.sparse.csgraph import connected_components

from casmi_mlflow.chem.adducts import neutral_masses
from casmi_mlflow.chem.fingerprints import tanimoto
from casmi_mlflow.chem.keys import RDKIT_VERSION
from casmi_mlflow.data.database import Database, open_database
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR, Peaks, energy_kind
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.cache import Resources, cached_folder
from casmi_mlflow.runtime.digests import digest, lottery
from casmi_mlflow.runtime.files import existing_file, read_json, require_format, write_json
from casmi_mlflow.runtime.messages import CasmiError, say
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits.purge import PurgeSettings, account, are_clear, declared_structures, purge
from casmi_mlflow.splits.strata import (
    Funnel,
    QuerySettings,
    Selector,
    eligible,
    left_out,
    sample,
    why_no_guard,
)
from casmi_mlflow.stats.cells import TERCILES, UNCLASSIFIED
from casmi_mlflow.stats.protocol import TARGET, Protocol, protocol_of

FORMAT = 1
_AVOIDED = "list of structures to avoid"


class Draws(Settings):
    seed: int
    swaps: PositiveInt
    fold_tanimoto: float = Field(gt=0, le=1)


class SplitSettings(Settings):
    strata: dict[str, Selector]
    query: QuerySettings
    purge: PurgeSettings
    draws: Draws
    #: A file of structures that no held-out molecule may be, or be an analog of.
    avoid: str | None = Field(default=None, exclude=True)


@dataclass(frozen=True)
class Split:
    """``molecules`` is sorted by stratum and id; ``queries`` has one row per query spectrum.

    ``reasons`` holds, per stratum and library spectrum, why the purge removed it (0 = kept).
    """

    library: Library
    molecules: pd.DataFrame
    queries: pd.DataFrame
    reasons: dict[str, np.ndarray]
    info: dict[str, Any]

    @property
    def digest(self) -> str:
        return self.info["digest"]

    @property
    def swaps(self) -> int:
        return self.info["settings"]["draws"]["swaps"]

    @property
    def strata(self) -> list[str]:
        return list(self.reasons)

    @property
    def purge_settings(self) -> PurgeSettings:
        return PurgeSettings(**self.info["settings"]["purge"])

    @property
    def protocol(self) -> Protocol:
        return protocol_of(self.strata).only(self.strata)

    def of(self, stratum: str) -> pd.DataFrame:
        return self.molecules[self.molecules.stratum == stratum].reset_index(drop=True)

    def training(self, stratum: str) -> np.ndarray:
        """Return library positions of the stratum's training spectra."""
        return np.flatnonzero(self.reasons[stratum] == 0)

    def sizes(self, stratum: str) -> dict[str, int]:
        purge = {row["reason"]: row for row in self.info["purge"][stratum]}
        molecules = self.of(stratum)
        return {
            "molecules": len(molecules),
            "spectra": int(molecules.spectra.sum()),
            "train_structures": purge["kept"]["structures"],
            "train_spectra": purge["kept"]["spectra"],
            "undecided": purge["undecided"]["structures"],
        }

    def spectra_of(self, molecule_ids: Collection[str], swap: int = 0) -> tuple[pd.DataFrame, Peaks]:
        """Return their query spectra, cut at the precursor. From swap 1 on, the peaks are a donor's."""
        queries = self.queries[self.queries.molecule_id.isin(molecule_ids)]
        source = queries[f"donor_{swap}" if swap else "spectrum"].to_numpy()
        table = self.library.spectra.iloc[queries.spectrum].assign(molecule_id=queries.molecule_id.to_numpy())
        limits = np.where(source < 0, 0, table.precursor_mz + ABOVE_PRECURSOR)
        return table.reset_index(drop=True), self.library.peaks(np.maximum(source, 0)).below(limits)

    def shares(self) -> pd.DataFrame:
        """Return the share of each molecule's spectra per adduct and kind of energy."""
        spectra = self.library.spectra.iloc[self.queries.spectrum]
        cells = self.queries[["stratum", "molecule_id"]].assign(
            adduct=spectra.adduct.astype(str).to_numpy(), energies=energy_kind(spectra.energies.to_numpy())
        )
        return shares_of(cells)


def open_split(
    library: Library,
    reference: str | Path,
    settings: SplitSettings,
    resources: Resources,
    priors: Sequence[str] = (),
) -> Split:
    """Return the protocol's strata, from the cache if it has them. ``priors`` only spare a second index."""
    path = existing_file(reference, "pool file")

    def build(folder: Path) -> None:
        say("Building the split (once; it is cached)")
        database = open_database(path, resources, priors)
        is_clear = clear_of(settings.avoid, library, settings.purge, resources) if settings.avoid else None
        funnels: dict[str, Funnel] = {}
        no_guard: dict[str, str] = {}
        protocol = protocol_of(settings.strata).only(settings.strata)
        for name in (protocol.deciding, *(guard.name for guard in protocol.guards)):
            selector = settings.strata[name]
            funnel = eligible(library, selector, settings.query, database, name)
            taken = [structure for other in funnels.values() for structure in other.spectra.structure]
            funnel.keep("in_another_stratum", ~funnel.spectra.structure.isin(taken))
            sample(funnel, selector, settings.query, settings.draws.seed, is_clear)
            if library.targets and name != TARGET and (why := why_no_guard(name, funnel)):
                no_guard[name] = why
                continue
            funnel.require_some(name)
            funnels[name] = funnel
        in_order = {name: funnels[name] for name in protocol.names if name in funnels}
        split = assemble(in_order, database, settings)
        if library.targets:
            split.info.update(no_guard=no_guard, left_out=left_out(funnels[TARGET], resources))
        _save(split, folder)

    avoided = [resources.content_digest(existing_file(settings.avoid, _AVOIDED))] if settings.avoid else []
    name = digest(FORMAT, library.digest, resources.content_digest(path), settings.model_dump(), *avoided)
    return _load(cached_folder(resources.cache_dir / "splits" / name, build), library)


def clear_of(
    file: str, library: Library, settings: PurgeSettings, resources: Resources
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a test of which library structures, by position, are clear of those in the file."""
    seen, _ = declared_structures(file, _AVOIDED, resources)
    return lambda positions: are_clear(library.structures.iloc[positions], seen, settings, resources)


def assemble(funnels: Mapping[str, Funnel], database: Database, settings: SplitSettings) -> Split:
    """Purge around the chosen query spectra, and fix ids, labels, halves and swaps."""
    library = next(iter(funnels.values())).library
    draws = settings.draws
    query_rows = {name: funnel.spectra.index.to_numpy() for name, funnel in funnels.items()}
    reasons = purge(library, query_rows, settings.purge, database.resources)
    purged = {name: account(library, codes) for name, codes in reasons.items()}
    for name, codes in reasons.items():
        if codes.all():
            steps = ", ".join(f"{row['reason']} {row['spectra']:,}" for row in purged[name] if row["spectra"])
            raise CasmiError(
                f"The training set of {name} is empty: the purge removed every spectrum ({steps}). "
                f"Hold out fewer molecules (strata.{name}.size) or use a larger library."
            )
    swaps = draws.swaps
    lent = {n: donors(f.spectra, f.per_structure("formula"), swaps, draws.seed) for n, f in funnels.items()}
    hashes = library.spectra["hash"].to_numpy()
    training = {name: digest(hashes[codes == 0]) for name, codes in reasons.items()}
    asked = [digest(hashes[f.spectra.index], hashes[lent[n]]) for n, f in funnels.items()]
    criteria = settings.purge.model_dump(include={"mces", "tanimoto", "scope", "rung"})
    identity = digest(asked, training, criteria, draws.fold_tanimoto, RDKIT_VERSION)

    molecules, queries = [], []
    for name, funnel in funnels.items():
        table = _molecules(name, funnel, identity, database, draws)
        ids = table.set_index("structure").molecule_id[funnel.spectra.structure].to_numpy()
        spectra = pd.DataFrame({"stratum": name, "molecule_id": ids, "spectrum": funnel.spectra.index})
        spectra[[f"donor_{swap + 1}" for swap in range(swaps)]] = lent[name]
        molecules.append(table.sort_values("molecule_id"))
        queries.append(spectra.sort_values(["molecule_id", "spectrum"]))
    info = {
        "format": FORMAT,
        "digest": identity,
        "rdkit": RDKIT_VERSION,
        "settings": settings.model_dump(mode="json"),
        "shortfalls": settings.purge.shortfalls(),
        "rows": library.rows,
        "training": training,
        "class_shares": database.class_shares(),
        "purge": purged,
        "filters": {
            name: [*f.steps, {"reason": "kept", "rows": len(f.spectra), "molecules_left": len(table)}]
            for (name, f), table in zip(funnels.items(), molecules, strict=True)
        },
    }
    all_molecules, all_queries = (pd.concat(parts, ignore_index=True) for parts in (molecules, queries))
    return Split(library, all_molecules, all_queries, reasons, info)


def query_id(molecule_id: str, swap: int) -> str:
    return f"{molecule_id}_s{swap}" if swap else molecule_id


def shares_of(spectra: pd.DataFrame) -> pd.DataFrame:
    """Return each distinct row with its ``share`` of the spectra that have its ``molecule_id``."""
    counts = spectra.groupby(list(spectra.columns)).size().reset_index(name="share")
    return counts.assign(share=counts.share / counts.groupby("molecule_id").share.transform("sum"))


def similar_groups(fingerprints: np.ndarray, threshold: float) -> np.ndarray:
    """Number each structure's connected group of those that are at least so similar."""
    return connected_components(tanimoto(fingerprints, fingerprints) >= threshold, directed=False)[1]


def halves(fingerprints: np.ndarray, threshold: float) -> np.ndarray:
    """Give each molecule 0 or 1. Groups of similar ones go, largest first, into the smaller half."""
    group = similar_groups(fingerprints, threshold)
    sizes = np.bincount(group)
    half, filled = np.zeros(len(sizes), int), [0, 0]
    for member in np.argsort(-sizes, kind="stable"):
        half[member] = side = 1 if filled[1] < filled[0] else 0
        filled[side] += sizes[member]
    return half[group]


def donors(spectra: pd.DataFrame, formula: np.ndarray, swaps: int, seed: int) -> np.ndarray:
    """Return the library position of the spectrum that lends its peaks to each query spectrum and swap.

    The donor molecule has the same polarity and another formula. -1 where the stratum has none.
    """
    lent = np.full((len(spectra), swaps), -1)
    positions = spectra.index.to_numpy()
    hashes = spectra["hash"].to_numpy()
    lowest = spectra.lowest_mz.to_numpy()
    limit = spectra.precursor_mz.to_numpy() + ABOVE_PRECURSOR
    groups = list(spectra.groupby(["structure", "polarity"]).indices.values())
    first = np.array([rows[0] for rows in groups])
    polarity = spectra.polarity.to_numpy()[first]
    formulas = pd.factorize(formula[first])[0]
    floor = np.array([lowest[rows].max() for rows in groups])
    for i, rows in enumerate(groups):
        fit = (polarity == polarity[i]) & (formulas != formulas[i])
        survives = fit & (floor < limit[rows].min())  # so that the cut leaves a peak, where it can
        options = np.flatnonzero(survives if survives.any() else fit)
        if len(options):
            drawn = options[np.argsort(lottery(hashes[first[options]], seed, int(hashes[rows[0]])))[:swaps]]
            for swap, donor in enumerate(np.resize(drawn, swaps)):
                lent[rows, swap] = positions[np.resize(groups[donor], len(rows))]
    return lent


def _molecules(name: str, funnel: Funnel, split: str, database: Database, draws: Draws) -> pd.DataFrame:
    spectra = funnel.spectra
    implied = neutral_masses(spectra.adduct, spectra.precursor_mz)
    grouped = spectra.assign(implied=implied).groupby("structure")
    structure = grouped.size().index.to_numpy()
    table = funnel.library.structures.iloc[structure].reset_index(drop=True)
    members = database.lookup(table)
    labels = members.reindex(table.key).fillna("")
    fingerprints = funnel.library.fingerprints[structure]
    if funnel.library.targets:
        table["outside_database"] = ~table.key.isin(members.index)
    edges = table.mass.quantile([1 / 3, 2 / 3]).to_numpy()
    return table.assign(
        stratum=name,
        # Numbered by their peaks, so an id says nothing of the structure and fits no other split.
        molecule_id=[f"m_{digest(split, name, n)[:12]}" for n in grouped.cut_hash.min().rank(method="first")],
        structure=structure,
        spectra=grouped.size().to_numpy(),
        query_mass=grouped.implied.median().to_numpy(),
        pathway=labels.pathway.to_numpy(),
        superclass=labels.superclass.replace("", UNCLASSIFIED).to_numpy(),
        tercile=np.array(TERCILES)[np.searchsorted(edges, table.mass)],
        fold=halves(fingerprints, draws.fold_tanimoto) if name == protocol_of([name]).deciding else -1,
    )


def _save(split: Split, folder: Path) -> None:
    split.molecules.to_parquet(folder / "molecules.parquet")
    split.queries.to_parquet(folder / "queries.parquet")
    pd.DataFrame(split.reasons).to_parquet(folder / "purge.parquet")
    write_json(folder / "split.json", split.info)


def _load(folder: Path, library: Library) -> Split:
    info = read_json(folder / "split.json")
    require_format(info["format"], FORMAT, f"The split in {folder}")
    molecules, queries = (pd.read_parquet(folder / f"{name}.parquet") for name in ("molecules", "queries"))
    reasons = {name: codes.to_numpy() for name, codes in pd.read_parquet(folder / "purge.parquet").items()}
    return Split(library, molecules, queries, reasons, info)
