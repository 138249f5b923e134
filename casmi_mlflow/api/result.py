"""What the commands return: the object that ``--json`` prints, with its fields typed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

if TYPE_CHECKING:  # slow to import, and `score` has no page
    from casmi_mlflow.report.page import Page

Numbers = dict[str, Any]
Tables = Mapping[str, pd.DataFrame]


class Result(dict[str, Any]):
    """A dict whose keys are also attributes: ``result.strata`` is ``result["strata"]``.

    It prints as the terminal's view, and a notebook shows its tables and figures. ``tables`` holds frames.
    """

    run_id: str  #: the MLflow run's id, for a command that makes one or reads one
    url: str  #: that run's address in MLflow
    simulated: bool  #: whether the data is the demo

    def __init__(self, values: Mapping, text: str, tables: Tables | None = None, page: "Page | None" = None):
        super().__init__(values)
        self.text = text
        self.tables = dict(tables or {})
        self._page = page

    if not TYPE_CHECKING:  # so that a type checker still reports a misspelt field

        def __getattr__(self, name: str) -> Any:
            if name not in self:
                raise AttributeError(f"This result has no {name}. It has: {', '.join(self)}.")
            return self[name]

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str | None:
        return self._page.html(embedded=True) if self._page else None


R = TypeVar("R", bound=Result)


class ScoredResult(Result):
    table_url: str  #: the table of all runs on these molecules, in MLflow
    training: str  #: clean, contaminated or unverified
    warnings: list[str]  #: what may make the numbers wrong, and can be mended
    facts: list[str]  #: what holds for any method on this data


class EvaluationResult(ScoredResult):
    split: str  #: the split's digest
    pool: str  #: the pool's digest
    strata: dict[str, Numbers]  #: by stratum: `molecules`, `mrr`, `se`, `recall`, `blind` and other metrics
    scenarios: dict[str, Numbers]  #: by scenario: `share`, `molecules`, `mrr`, `se`, or why `not_available`
    mixture: Numbers  #: their weighted mean: `mrr`, `se`, and the scenarios that it is `without`
    fits: list[Numbers]  #: the runs that the fits logged to: `stratum`, `seed`, `run_id`, `cached`
    confidence: Numbers | None  #: the coefficients behind `chance_right`, and their reliability
    batch_check: str  #: passed, failed or not run
    cost: Numbers | None  #: `fit_seconds` and `query_seconds` of CPU time, and `peak_megabytes`


class SmokeResult(EvaluationResult):
    """``smoke=true`` gives these fields alone, with ``simulated`` and a null ``run_id``."""

    stratum: str  #: the guard that the molecules come from
    molecules: int  #: how many were asked
    mrr: float  #: their MRR@25
    se: float  #: its standard error
    chance: float  #: the MRR@25 of guessing
    full_seconds: float  #: roughly the CPU time that the method would take in a full evaluation


class SweepResult(EvaluationResult):
    best_params: dict[str, Any]  #: the parameters to ship, by config key
    mrr_out_of_fold: float  #: the sweep's result
    mrr_best_trial: float  #: the best trial's score on the molecules that it was chosen on
    optimism: float  #: the best trial's score minus the result
    studies: dict[str, Numbers]  #: each study's molecules, trials and winner
    importance: dict[str, float]  #: each parameter's importance


class ScoreResult(Result):
    molecules: int  #: how many have a truth
    mrr: float  #: MRR@25
    se: float  #: its standard error
    mrr_low: float  #: the lower limit of its interval
    mrr_high: float  #: the upper limit


class SubmissionResult(ScoreResult):
    missing: int  #: molecules without an answer, which score 0
    unknown_ids: list[str]  #: answered ids that have no truth


class BenchmarkResult(ScoredResult, ScoreResult):
    test_set: str  #: the test set's digest
    hit_1: float  #: the share of truths that rank first
    blind: dict[str, float]  #: each blind control's MRR
    records: dict[str, int]  #: the test file's records, as used or under the reason why not
    unusable: dict[str, int]  #: molecules that score 0 with any method, by reason
    leakage: dict[str, Numbers] | None  #: molecules and MRR, by how training has seen the truth
    times_scored: int  #: runs on this test set so far
    de_novo: Numbers  #: how close the guesses came, for a submission or a scorer that proposes
    massspecgym: Numbers  #: with `benchmark=massspecgym`, that benchmark's own metrics


class ComparisonResult(Result):
    outcome: str  #: `better`, `no_worse`, `undecided`, `no_gain`, `worse` or `not_trusted`
    verdict: str  #: `accept` or `reject`
    reasons: list[str]  #: the causes of a rejection
    why: list[str]  #: the same, as sentences
    advice: list[str]  #: what to do about them
    notes: list[str]  #: what else a reader should know
    conditions: list[Numbers]  #: the rule's checks: `number`, `holds`, `text`
    rule: Numbers  #: its `name`, `version` and `shares`
    strata: dict[str, Numbers]  #: new run minus old, by stratum: `delta`, `se`, `low`, `high`, `blind`
    scenarios: dict[str, Numbers]  #: likewise by scenario
    mixture: Numbers  #: likewise for their weighted mean
    gain_beyond_selection: Numbers | None  #: what owes nothing to how truths were chosen: `delta`, `se`
    peers: Numbers | None  #: the differences that the check on peers reads
    proposals: Numbers | None  #: what proposals gain in `unlisted`, also with swapped peaks
    known_range: list[float] | None  #: the shares of `known` over which the verdict stands
    cost: Numbers  #: the old run's (`baseline`), the new one's (`candidate`), and their `ratio`
    champion: str | None  #: the id of the run that is now champion
    looks: int  #: comparisons on this split so far
    candidates: list["ComparisonResult"]  #: with several new runs, each one's result, best first


class ConfirmationResult(Result):
    confirmed: bool  #: whether the gain holds on the sealed molecules, at their first use
    reused: bool  #: whether an earlier confirmation had used them
    molecules: int  #: how many the sealed set or the file has
    drawn_like: str  #: the stratum whose population they come from, or `file`
    drawn_like_delta: float | None  #: the two runs' own difference in that stratum
    delta: float  #: new run minus old, on the sealed set or the file
    se: float  #: its standard error
    low: float  #: the lower limit of its interval
    high: float  #: the upper limit
    selected: float  #: the same difference on the molecules that it was selected on
    reasons: list[str]  #: why it is no gain by the rule
    notes: list[str]  #: what else a reader should know


class SplitResult(Result):
    split: str  #: the split's digest
    strata: dict[str, dict[str, int]]  #: by stratum: `molecules`, `spectra`, `train_structures`, `undecided`
    filters: dict[str, list[Numbers]]  #: by stratum, the rows that each step dropped
    purge: dict[str, list[Numbers]]  #: by stratum, what left training, by reason


class ExportResult(SplitResult):
    out: str  #: the folder
    pool: str  #: the pool's digest


class ModelResult(Result):
    name: str  #: the model's name in MLflow's registry
    version: int  #: its version
    alias: str | None  #: `champion`, if it is a champion's method unchanged
    uri: str  #: its address, for `mlflow.pyfunc.load_model`


class PredictionResult(Result):
    molecules: int  #: how many the test file has
    out: str  #: the submission's path
    scores: str  #: that of the table of scores
    annotations: str  #: that of the table for people, with a row for each molecule
    no_estimate: str | None  #: how to get `chance_right`, if it is empty
    standards: Numbers | None  #: how it did on `predict.standards`: `estimated`, `observed`, `disagree`
    records: dict[str, int]  #: the test file's records, as used or under the reason why not
    warnings: list[str]  #: what may have been misread
    unanswered: dict[str, str]  #: by id, why a molecule has no answer
    assumed_adducts: dict[str, str]  #: by id, the first guess's adduct, where the file states none


class FindingsResult(Result):
    findings: list[str]  #: what was found, as sentences


class AuditResult(FindingsResult):
    spectra: int  #: how many the library has
    structures: int  #: how many distinct keys it has
    counts: Numbers  #: the numbers behind the findings


class LadderResult(FindingsResult):
    rungs: dict[str, Numbers]  #: each one's `mrr` and `se`, leakiest first
    drops: dict[str, Numbers]  #: the paired differences between them
    leaderboard: Numbers  #: the score to expect on a hidden test


class TransferResult(FindingsResult):
    recall: Numbers  #: recall@25 on the target instrument and on the others, and the `drop`
    mrr: Numbers  #: likewise
    fine_tune: bool  #: whether the drop calls for fine-tuning


class TableResult(Result):
    rows: list[Numbers]  #: the runs, best first: `name`, `mrr`, `se`, `champion`, the difference to the best
    pairs: list[Numbers]  #: every pair's difference and test


class ExplanationResult(Result):
    out: str  #: the page's path
    molecule_id: str  #: the molecule's whole id
    rr: float  #: its reciprocal rank
    miss: str  #: why its truth is not first alone, or ""


class ReproductionResult(Result):
    reproduced: bool  #: whether every ranking is the same
    differing: int | None  #: how many are not
    missing: list[str]  #: why it could not be run
    differences: list[str]  #: what is not as it was


class LedgerResult(Result):
    entries: list[Numbers]  #: every comparison
    champions_by_rule: dict[str, Numbers]  #: by split and rule, the champions in order
    champions: Numbers  #: the same by split, for the default rule
    titles: list[Numbers]  #: today's champions, and whether each gain is confirmed, not confirmed or selected
    confirmations: list[Numbers]  #: every confirmation


class VerificationResult(Result):
    ok: bool  #: whether the ledger holds
    problems: list[str]  #: why it does not


class MergeResult(Result):
    entries: int  #: how many the ledger now has
    added: int  #: how many this merge added
    titles: list[Numbers]  #: today's champions


class LossResult(Result):
    lost: list[str]  #: the runs' ids


class SyncResult(Result):
    logged: list[str]  #: the runs' ids


class CacheResult(Result):
    bytes: int  #: the cache's size
    kinds: dict[str, int]  #: the bytes of each kind of entry
