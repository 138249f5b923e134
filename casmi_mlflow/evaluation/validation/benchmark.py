"""What only a benchmark has: a test set that the user gives, its leaks, and the numbers that it comes to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from casmi_mlflow.chem import analogs
from casmi_mlflow.chem.adducts import UNKNOWN
from casmi_mlflow.data.queries import Unknowns
from casmi_mlflow.data.repeats import peak_hashes
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.evaluation.given import TEST
from casmi_mlflow.evaluation.validation.cautions import run_cautions
from casmi_mlflow.evaluation.validation.prepared import QuestionSets
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.splits.purge import PurgeSettings, analog_status
from casmi_mlflow.splits.split import shares_of
from casmi_mlflow.stats.bootstrap import bca_interval, estimate, resampled_means
from casmi_mlflow.stats.ranks import ZERO

#: How training has seen a truth, from the most to the least.
LEAKS = ("own_spectra", "tanimoto_analog", "mces_analog", "clean")
PLAIN = "inchikey14"
#: MassSpecGym's names for our columns, and its intervals.
_RETRIEVAL = {"hit_rate_1": "hit_1", "hit_rate_5": "hit_5", "hit_rate_20": "hit_20", "mces_1": "mces_1"}
_DE_NOVO = {
    f"top_{k}_{theirs}": f"{ours}_{k}"
    for k in (1, 10)
    for theirs, ours in (("accuracy", "hit"), ("max_tanimoto_sim", "tanimoto"), ("mces_dist", "mces"))
}
_BCA_CONFIDENCE, _BCA_RESAMPLES = 0.999, 20_000


class BenchmarkSettings(Settings):
    name: Literal["given", "massspecgym"]
    candidates: str | None
    identity: Literal["metric", "inchikey14"]
    unit: Literal["molecule", "spectrum"]
    fold: str | None
    folds: str | None
    purge: bool


@dataclass(frozen=True)
class GivenTest:
    sets: QuestionSets
    #: The molecules that state no adduct.
    assumed_adducts: int
    #: What became of the file's records, and what the user should know of how it was read.
    records: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def questions(self) -> Questions:
        return self.sets.strata[0]

    @property
    def digest(self) -> str:
        return self.sets.facts["split"]


def cell_shares(unknowns: Unknowns) -> pd.DataFrame:
    without = unknowns.molecules.index.difference(unknowns.spectra.molecule_id)
    cells = pd.concat([unknowns.cells(), pd.DataFrame({"molecule_id": without})]).fillna(UNKNOWN)
    return shares_of(cells.assign(stratum=TEST)[["stratum", *cells]])


def leaks(
    truths: pd.DataFrame, trained: pd.DataFrame, purge: PurgeSettings, resources: Resources
) -> np.ndarray:
    """Return one of `LEAKS` for each truth against these training structures, or "" if it is unreadable."""
    own = truths.metric_key.isin(trained.key).to_numpy()
    others = truths.smiles[~own & (truths.metric_key != "")].unique().tolist()
    (status,) = analog_status([trained.smiles.tolist()], others, purge, resources)
    names = np.select([status == analogs.KEPT, status == analogs.TANIMOTO], [LEAKS[3], LEAKS[1]], LEAKS[2])
    by_smiles = dict(zip(others, names.tolist(), strict=True))
    return np.where(own, LEAKS[0], [by_smiles.get(text, "") for text in truths.smiles])


def purged_of(
    library: Library, truths: pd.DataFrame, peaks: Peaks, purge: PurgeSettings, resources: Resources
) -> np.ndarray:
    """Return the library positions left without the truths, their analogs and copies of their spectra."""
    structures, spectra = library.structures, library.spectra
    held_out = truths.smiles[truths.metric_key != ""].unique().tolist()
    (status,) = analog_status([held_out], structures.smiles.tolist(), purge, resources)
    is_clear = (status == analogs.KEPT) & ~structures.key.isin(truths.metric_key).to_numpy()
    kept = np.flatnonzero(is_clear[spectra.structure] & ~np.isin(spectra.cut_hash, peak_hashes(peaks)))
    if not len(kept):
        raise CasmiError(
            "The purge leaves no training spectra. Leave benchmark.purge off, or use a larger library."
        )
    return kept


def leakage_numbers(evaluation: Evaluation) -> dict[str, dict[str, Any]] | None:
    """Return the number of truths and their MRR for each of `LEAKS`. None without a library."""
    molecules, counts = evaluation.of(TEST), evaluation.counts(TEST)
    if "leak" not in molecules:
        return None
    groups: dict[str, dict[str, Any]] = {}
    for name in LEAKS:
        inside = (molecules.leak == name).to_numpy()
        groups[name] = {"molecules": int(inside.sum()), "share": inside.mean(), "mrr": None, "se": None}
        if inside.any():
            with np.errstate(invalid="ignore"):  # a resample may hold none of a small group
                groups[name] |= _mean_of(molecules.rr[inside], counts[inside], evaluation, "mrr")
    return groups


def massspecgym_numbers(evaluation: Evaluation, is_retrieval: bool) -> dict[str, dict[str, float]]:
    """Give each metric MassSpecGym's interval over spectra as ``bca_*``, and ours over structures."""
    molecules, counts = evaluation.of(TEST), evaluation.counts(TEST)
    is_de_novo = "mces_10" in molecules or not is_retrieval
    wanted, numbers = (_RETRIEVAL if is_retrieval else {}) | (_DE_NOVO if is_de_novo else {}), {}
    for name, column in wanted.items():
        if column in molecules:
            values, seed = molecules[column], evaluation.bootstrap.seed
            low, high = bca_interval(values.to_numpy(), _BCA_CONFIDENCE, _BCA_RESAMPLES, seed)
            numbers[name] = _mean_of(values, counts, evaluation, "value") | {"bca_low": low, "bca_high": high}
    return numbers


def benchmark_cautions(
    evaluation: Evaluation, numbers: dict[str, Any], assumed_adducts: int
) -> Iterator[str]:
    molecules = evaluation.of(TEST)
    yield from run_cautions(evaluation.info)
    if unusable := numbers["unusable"]:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in unusable.items())
        yield f"{sum(unusable.values()):,} molecules cannot be used, and score 0: {reasons}."
    if numbers["unanswered"]:
        yield f"{numbers['unanswered']:,} molecules were not answered, and score 0."
    if assumed_adducts:
        yield f"{assumed_adducts:,} molecules state no adduct, so those of predict.adducts were tried."
    if evaluation.info.pool and (lacking := int((~molecules.in_pool & (molecules.problem == "")).sum())):
        yield f"{lacking:,} truths are not among their candidates."
    if (structures := molecules.key.nunique()) < evaluation.info.config["checks"]["few_molecules"]:
        yield f"The test set has too few structures ({structures}) for the intervals to be trusted."
    best = max(numbers["blind"], key=numbers["blind"].get)
    if numbers["mrr"] <= (score := numbers["blind"][best]) + ZERO:
        yield f"The method does not beat the blind control {best}, which scores {score:.3f}."


def _mean_of(values: pd.Series, counts: np.ndarray, evaluation: Evaluation, name: str) -> dict[str, float]:
    replicates = resampled_means(counts, values.to_numpy())
    return estimate(values.mean(), replicates, evaluation.bootstrap.confidence).to_dict(name)
