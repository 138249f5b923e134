"""The sealed set: molecules that no stratum holds. It is drawn only when it is opened."""

import numpy as np
import pandas as pd

from casmi_mlflow.chem.fingerprints import fingerprints
from casmi_mlflow.data.database import Database
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.splits.split import Split, SplitSettings, assemble, clear_of, similar_groups
from casmi_mlflow.splits.strata import Funnel, eligible, sample
from casmi_mlflow.stats.protocol import SEALED

SIZE, FEWEST = 500, 100
_FAMILY_TANIMOTO = 0.7
#: The guard that holds the deciding chemistry on other instruments.
_GUARD = "s_np"
#: The competition's deciding library is a sample of natural products at large, as its guard is.
_GENERAL_LIBRARY = "enveda-np-examples"


def sealed_split(split: Split, database: Database, settings: SplitSettings) -> Split:
    """Return a split of one stratum, with a purged training set of its own."""
    _, funnel = draw_sealed(split, database, settings)
    return assemble({SEALED: funnel}, database, settings)


def draw_sealed(split: Split, database: Database, settings: SplitSettings) -> tuple[str, Funnel]:
    """Return the name of the stratum that the sealed set is drawn like, and the set's query spectra.

    The guard serves only as far as its molecules come from the same population as those that decide.
    """
    library, resources, deciding, most = split.library, database.resources, split.protocol.deciding, 0
    is_clear = clear_of(settings.avoid, library, settings.purge, resources) if settings.avoid else None
    for name in (_GUARD, deciding) if _guard_selects_alike(settings, deciding) else (deciding,):
        selector = settings.strata[name].model_copy(update={"size": SIZE})
        funnel = eligible(library, selector, settings.query, database, name)
        if name == _GUARD and (sources := _deciding_sources(split, settings)):
            funnel.keep("other_library", funnel.spectra.library.isin(sources))
        funnel.keep("in_another_stratum", ~funnel.spectra.structure.isin(split.molecules.structure))
        sample(funnel, selector, settings.query, settings.draws.seed, is_clear)
        if (most := max(most, funnel.spectra.structure.nunique())) >= FEWEST:
            return name, funnel
    raise CasmiError(
        f"The sealed set is not available: the strata leave {most} molecules like those that decide, and it "
        f"needs {FEWEST}. Nothing was used up. Give spectra with known structures that you have not used "
        "yet: casmi confirm test=FILE."
    )


def _guard_selects_alike(settings: SplitSettings, deciding: str) -> bool:
    """Tell whether the guard has every limit on chemistry that the deciding stratum has."""
    if _GUARD not in settings.strata:
        return False
    chemistry = {"in_database", "adducts", "mass_range"}
    limits = settings.strata[deciding].model_dump(include=chemistry, exclude_none=True)
    return limits == settings.strata[_GUARD].model_dump(include=set(limits))


def _deciding_sources(split: Split, settings: SplitSettings) -> set[str] | None:
    """Return the libraries of the deciding molecules, for which another library's molecules cannot speak.

    None for the competition's, and where an instrument picks them from across one collection, like MassBank.
    """
    deciding, library = split.protocol.deciding, split.library
    sources = set(library.spectra.library.iloc[split.queries.spectrum[split.queries.stratum == deciding]])
    is_one_collection = len(library.paths) == 1 and len(sources) > 1
    spans_a_collection = is_one_collection and not settings.strata[deciding].libraries
    return None if spans_a_collection or sources == {_GENERAL_LIBRARY} else sources


def families(molecules: pd.DataFrame) -> np.ndarray:
    """Number each molecule's family: its connected group of similar structures. They gain or lose together.

    >>> smiles = ["CCCCCCCCO", "c1ccccc1", "CCCCCCCCCO"]
    >>> families(pd.DataFrame({"key": ["a", "b", "c"], "smiles": smiles})).tolist()
    [0, 1, 0]
    """
    _, first, structure = np.unique(molecules.key.to_numpy(), return_index=True, return_inverse=True)
    packed = fingerprints(molecules.smiles.iloc[first].tolist())
    return similar_groups(packed, _FAMILY_TANIMOTO)[structure]
