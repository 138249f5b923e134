"""The sealed set: molecules that no stratum holds. It is drawn only when it is opened."""

from casmi_mlflow.data.database import Database
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.splits.split import Split, SplitSettings, assemble, clear_of
from casmi_mlflow.splits.strata import eligible, sample
from casmi_mlflow.stats.protocol import SEALED

SIZE, FEWEST = 500, 100
_DRAWN_LIKE = "s_np"


def sealed_split(split: Split, database: Database, settings: SplitSettings, resources: Resources) -> Split:
    """A split of one stratum, with a purged training set of its own."""
    library, most = split.library, 0
    is_clear = clear_of(settings.avoid, library, settings.purge, resources) if settings.avoid else None
    for name in (_DRAWN_LIKE, split.protocol.deciding):
        if name not in settings.strata:
            continue
        selector = settings.strata[name].model_copy(update={"size": SIZE})
        funnel = eligible(library, selector, settings.query, database)
        funnel.keep("in_another_stratum", ~funnel.spectra.structure.isin(split.molecules.structure))
        sample(funnel, selector, settings.query, settings.draws.seed, is_clear)
        if (most := max(most, funnel.spectra.structure.nunique())) >= FEWEST:
            return assemble({SEALED: funnel}, database, settings, resources)
    raise CasmiError(
        f"The sealed set is not available: the strata leave {most} molecules like theirs, and it needs "
        f"{FEWEST}. Give spectra with known structures that you have not used yet: casmi confirm test=FILE."
    )
