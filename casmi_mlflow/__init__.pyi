# The public names. lazy_loader reads this file too, and imports each on first use.
from .api.bookkeeping import (
    acknowledge_loss as acknowledge_loss,
    ledger as ledger,
    merge_ledger as merge_ledger,
    sync as sync,
    verify_ledger as verify_ledger,
)
from .api.caching import cache as cache
from .api.comparing import compare as compare, table as table
from .api.confirming import confirm as confirm
from .api.diagnosing import audit as audit, explain as explain, ladder as ladder, transfer as transfer
from .api.evaluating import evaluate as evaluate
from .api.evaluation_runs import benchmark as benchmark
from .api.predicting import predict as predict, register as register
from .api.reproducing import reproduce as reproduce
from .api.result import Result as Result
from .api.scoring import score as score
from .api.splitting import export as export, split as split
from .api.sweeping import sweep as sweep
from .chem.analogs import find_analogs as find_analogs
from .chem.fingerprints import fingerprints as fingerprints, unpack_fingerprints as unpack_fingerprints
from .chem.keys import metric_key as metric_key
from .chem.mces.distance import mces_distance as mces_distance
from .config.inputs import make_scorer as make_scorer
from .runtime.messages import CasmiError as CasmiError
from .scorers.framework.contract import Scorer as Scorer, Traits as Traits
from .scorers.framework.folds import Fold as Fold
from .scorers.framework.training import TrainingView as TrainingView
from .scorers.framework.values import (
    Candidates as Candidates,
    DatabaseView as DatabaseView,
    Query as Query,
    Spectrum as Spectrum,
)

__version__: str
