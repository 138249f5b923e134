"""Choosing each stratum's molecules and query spectra. Every choice is a lottery on content, not order."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import AfterValidator, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from casmi_mlflow.chem.adducts import UNKNOWN, parse_adduct
from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.data.database import Database
from casmi_mlflow.data.indexing import numbered_batches, usable_peaks
from casmi_mlflow.data.readers.records import INSTRUMENT_PARTS, NOT_MS2
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.digests import lottery, text_hashes
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.casemix import OTHER
from casmi_mlflow.stats.protocol import SAME_INSTRUMENT, TARGET

#: For positions in a library's structures, whether each may be held out.
IsClear = Callable[[np.ndarray], np.ndarray]
_AVOID_BLOCK = 2500
_FEWEST_IN_A_GUARD = 30


def _usual_spelling(adduct: str) -> str:
    if (parsed := parse_adduct(adduct)) is None:
        raise ValueError(f"{adduct!r} is not an adduct; write it like [M+H]+")
    return parsed.name


Adducts = Annotated[list[str], Field(min_length=1), AfterValidator(lambda own: [*map(_usual_spelling, own)])]


def regular_expression(pattern: str | None) -> str | None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
    return pattern


class Selector(Settings):
    """A null field does not restrict. Patterns are regular expressions, searched without regard to case."""

    libraries: list[str] | None = None
    instrument: Annotated[str | None, AfterValidator(regular_expression)] = None
    not_instrument: Annotated[str | None, AfterValidator(regular_expression)] = None
    in_database: bool | None = None
    adducts: list[str] | None = None
    mass_range: tuple[float, float] | None = None
    adduct_mix: dict[str, NonNegativeFloat] | None = None
    size: PositiveInt | None = None


class Strata(Settings):
    """Besides its fields, it has each stratum's selector under its name. A guard that is None is left out."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Selector | None] = Field(init=False)
    avoid: str | None = None
    at_most: dict[str, PositiveInt] | None = None

    @property
    def selectors(self) -> dict[str, Selector]:
        selectors = {name: selector for name, selector in self.__pydantic_extra__.items() if selector}
        for name, limit in (self.at_most or {}).items():
            if selector := selectors.get(name):
                selectors[name] = selector.model_copy(update={"size": min(selector.size or limit, limit)})
        return selectors


def _with_weight(weights: list[float]) -> list[float]:
    if not sum(weights):
        raise ValueError("needs a weight above 0")
    return weights


class QuerySettings(Settings):
    adducts: Adducts
    ppm: PositiveFloat
    max_energies: PositiveInt | None
    mass_range: tuple[float, float] | None
    spectra_histogram: Annotated[list[NonNegativeFloat], Field(min_length=1), AfterValidator(_with_weight)]


@dataclass
class Funnel:
    """These are the spectra still in play, and how many rows and molecules each step left."""

    library: Library
    spectra: pd.DataFrame
    steps: list[dict[str, str | int]] = field(default_factory=list)
    #: By position in the library's structures, the step that took a molecule's last spectrum.
    lost: dict[int, str] = field(default_factory=dict)

    def keep(self, reason: str, mask: np.ndarray | pd.Series) -> None:
        before, self.spectra = self.spectra.structure, self.spectra[mask]
        if removed := len(before) - len(self.spectra):
            left = self.spectra.structure.unique()
            self.steps.append({"reason": reason, "rows": removed, "molecules_left": len(left)})
            self.lost |= dict.fromkeys(np.setdiff1d(before.unique(), left).tolist(), reason)

    def per_structure(self, column: str) -> np.ndarray:
        return self.library.structures[column].to_numpy()[self.spectra.structure]

    def require_some(self, name: str) -> None:
        if not self.spectra.empty:
            return
        steps = "; ".join(f"{s['reason']} left {s['molecules_left']:,}" for s in self.steps)
        counts = (self.library.spectra[column].value_counts() for column in ("library", "instrument"))
        libraries, instruments = (", ".join(own.index[:12].astype(str)) for own in counts)
        raise CasmiError(
            f"Stratum {name} is empty. Molecules after each step: {steps}. Change strata.{name} or query. "
            f"The commonest libraries are {libraries}; instruments: {instruments}."
        )


def matches(column: pd.Series, pattern: str) -> np.ndarray:
    """An instrument matches by its type, by its model, or by both together."""
    spellings = ((text, *text.split(INSTRUMENT_PARTS)) for text in column.cat.categories)
    matching = [any(re.search(pattern, text, re.IGNORECASE) for text in own) for own in spellings]
    return np.array(matching)[column.cat.codes]


def eligible(
    library: Library, selector: Selector, query: QuerySettings, database: Database, stratum: str = ""
) -> Funnel:
    """Return the spectra that a selector admits and that are fit to be queries."""
    funnel = Funnel(library, library.spectra)
    for reason, count in library.dropped.items():
        funnel.steps.append({"reason": reason, "rows": count, "molecules_left": len(library.structures)})
    if stratum and library.targets:
        funnel.keep("other_source", _sources_of(stratum, library))
    if selector.libraries is not None:
        held = funnel.spectra.library
        names = [name for name in held.cat.categories if name.lower() in map(str.lower, selector.libraries)]
        funnel.keep("other_library", held.isin(names))
    if selector.instrument is not None:
        funnel.keep("other_instrument", matches(funnel.spectra.instrument, selector.instrument))
    if selector.not_instrument is not None:
        funnel.keep("excluded_instrument", ~matches(funnel.spectra.instrument, selector.not_instrument))
    funnel.keep("isotope_labelled", ~funnel.spectra.labelled)
    allowed = set(query.adducts)
    if selector.adducts is not None:
        allowed &= {adduct.name for text in selector.adducts if (adduct := parse_adduct(text))}
    funnel.keep("other_adduct", funnel.spectra.adduct.isin(allowed))
    funnel.keep("precursor_error", funnel.spectra.ppm.abs() <= query.ppm)
    if query.max_energies is not None:
        funnel.keep("too_many_energies", funnel.spectra.energies <= query.max_energies)
    for low, high in filter(None, (query.mass_range, selector.mass_range)):
        mass = funnel.per_structure("mass")
        funnel.keep("outside_mass_range", (mass >= low) & (mass <= high))
    limit = funnel.spectra.precursor_mz + ABOVE_PRECURSOR
    funnel.keep("no_peak_below_precursor", funnel.spectra.lowest_mz < limit - 1e-3)
    funnel.keep("repeated_spectrum", ~funnel.spectra.duplicated(["structure", "adduct", "cut_hash"]))
    if selector.in_database is not None:
        members = database.lookup(library.structures.iloc[funnel.spectra.structure.unique()]).index
        inside = library.structures.key.isin(members).to_numpy()[funnel.spectra.structure]
        reason = "not_in_database" if selector.in_database else "in_database"
        funnel.keep(reason, inside == selector.in_database)
    return funnel


def sample(
    funnel: Funnel, selector: Selector, query: QuerySettings, seed: int, is_clear: IsClear | None = None
) -> None:
    """Narrow a funnel to the selector's adduct mix and size, and each molecule to its cap."""
    if selector.adduct_mix and not funnel.spectra.empty:
        chance = _thinning(funnel.spectra.adduct.astype(str), selector.adduct_mix)
        funnel.keep("adduct_mix", lottery(funnel.spectra["hash"].to_numpy(), seed, "mix") < chance)
    if is_clear:
        _avoid(funnel, selector.size, seed, is_clear)
    sample_molecules(funnel, selector.size, seed)
    turn = draw_order(funnel.spectra, ["structure"], seed)
    funnel.keep("over_spectra_cap", turn < spectra_caps(funnel, query, seed))


def sample_molecules(funnel: Funnel, size: int | None, seed: int) -> None:
    funnel.keep("not_sampled", funnel.spectra.structure.isin(_in_drawn_order(funnel, seed)[:size]))


def _in_drawn_order(funnel: Funnel, seed: int) -> np.ndarray:
    structures = funnel.spectra.structure.unique()
    tickets = lottery(text_hashes(funnel.library.structures.key.to_numpy()[structures]), seed, "molecule")
    return structures[np.argsort(tickets)]


def _avoid(funnel: Funnel, size: int | None, seed: int, is_clear: IsClear) -> None:
    """Judging is slow, so it goes in the order of the draw and stops once there are enough."""
    waiting, clear = _in_drawn_order(funnel, seed), 0
    seen: list[int] = []
    while len(waiting) and (size is None or clear < size):
        block, waiting = waiting[:_AVOID_BLOCK], waiting[_AVOID_BLOCK:]
        passes = is_clear(block)
        clear += passes.sum()
        seen += block[~passes].tolist()
    funnel.keep("avoided", ~funnel.spectra.structure.isin(seen))


def draw_order(spectra: pd.DataFrame, within: list[str], seed: int) -> np.ndarray:
    """Return 0, 1, 2 ... in a seeded order within each group."""
    tickets = spectra[within].assign(ticket=lottery(spectra["hash"].to_numpy(), seed, "spectrum"))
    return tickets.groupby(within, observed=True).ticket.rank(method="first").to_numpy() - 1


def spectra_caps(funnel: Funnel, query: QuerySettings, seed: int) -> np.ndarray:
    """Return, for each spectrum, the number of spectra that its molecule may keep."""
    edges = np.cumsum(query.spectra_histogram) / sum(query.spectra_histogram)
    return 1 + np.searchsorted(edges, lottery(text_hashes(funnel.per_structure("key")), seed, "cap"), "right")


def _thinning(adducts: pd.Series, mix: dict[str, float]) -> np.ndarray:
    """Return the chance of keeping each spectrum, so that no adduct exceeds its share of the mix."""
    mix = {adduct.name if (adduct := parse_adduct(name)) else name: share for name, share in mix.items()}
    level = adducts.where(adducts.isin(list(mix)), OTHER)
    wanted = pd.Series({name: mix.get(name, 0.0) for name in sorted(level.unique())})
    ratio = wanted / level.value_counts()[wanted.index]
    return level.map(ratio / (ratio[wanted.idxmax()] or 1)).to_numpy()


def _sources_of(stratum: str, library: Library) -> pd.Series:
    """Mark the spectra that a stratum may draw on. No guard takes a molecule of the target files."""
    spectra, own = library.spectra, library.target_spectra
    if stratum == TARGET:
        return spectra.row.isin(own.row)
    is_other = ~spectra.structure.isin(own.structure)
    if stratum == SAME_INSTRUMENT:
        return is_other & spectra.instrument.isin(set(own.instrument) - {UNKNOWN})
    return is_other


def why_no_guard(stratum: str, funnel: Funnel) -> str | None:
    """Say why these spectra cannot be that guard of the target files, or return None."""
    if stratum == SAME_INSTRUMENT and (funnel.library.target_spectra.instrument == UNKNOWN).all():
        return "data.target names no instrument"
    if (count := funnel.spectra.structure.nunique()) < _FEWEST_IN_A_GUARD:
        return f"the other data gives {count} such molecules, and it needs {_FEWEST_IN_A_GUARD}"
    return None


def left_out(funnel: Funnel, resources: Resources) -> list[dict[Hashable, Any]]:
    """List each molecule of the target files that is not asked, with what stopped its last spectrum."""
    library, records = funnel.library, _records(funnel.library)
    identities = identify_all(records.smiles.dropna(), resources).replace("", None)
    structure = library.target_spectra.set_index("row").structure
    structure = structure.reindex(records.index + library.first_target_row).reset_index(drop=True)
    unread = records.problem.fillna(records.smiles.map(identities.problem)).fillna("no_adduct_or_polarity")
    records["reason"] = structure.map(funnel.lost).fillna(unread)

    # A record that the index dropped goes with others of its spelling, or else of its name.
    key = structure.map(library.structures.key)
    key = key.groupby(records.smiles).transform("first").fillna(records.smiles.map(identities.key))
    key = key.fillna(key.groupby(records["name"]).transform("first"))
    records["molecule"] = key.fillna(records["name"]).fillna(records.smiles)
    records["stage"] = np.select([structure.notna(), records.reason != NOT_MS2], [2, 1])
    records = records[records.molecule.notna() & ~records.molecule.isin(funnel.per_structure("key"))]
    furthest = records.loc[records.groupby("molecule").stage.idxmax()].sort_index()
    return furthest[["name", "smiles", "reason"]].fillna("").to_dict("records")


def _records(library: Library) -> pd.DataFrame:
    """Read the target files again, since the index keeps only a count of what it drops."""
    tables = [
        batch.select(["name", "normalized_smiles"]).to_pandas().assign(problem=usable_peaks(batch)[1])
        for _, batch in numbered_batches(library.targets, "Listing what is left out")
    ]
    records = pd.concat(tables, ignore_index=True).rename(columns={"normalized_smiles": "smiles"})
    return records.astype(object).replace("", None)
