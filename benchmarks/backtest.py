"""`python -m benchmarks.backtest`: judge changes on MassBank, and check them on others' spectra."""

from collections.abc import Iterator
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from benchmarks.traps import BlindProposer, GatedStandard, OwnDatabase, PurgeEdge, Trap
from benchmarks.variants import Variant
from casmi_mlflow.comparison.verdict import measure_change
from casmi_mlflow.config.composition import configure
from casmi_mlflow.config.given_tests import open_test
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.data.readers.libraries import text_records
from casmi_mlflow.evaluation.marking import marked_rounds, mean_over
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.evaluation.validation.summary import by_scenario
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.messages import say
from casmi_mlflow.scorers.framework.building import describe
from casmi_mlflow.stats.outcome import apply_rule, outcome_of, reasons_against
from casmi_mlflow.stats.rule import RuleSettings

#: Of variants.tsv: the first five are trivial, and the last six are the known-standard priors.
_ROWS = slice(5, 42)
_KNOWN_SHARE = 0.25
_FEWER = "strata.s_tims=null strata.s_np=null strata.s_np_tims.size=150 split.swaps=1 scenarios.known=false"
_TRUE_GAIN = 0.02
_DEFAULT = "`strata`, version 3"
_RULES = {
    "`strata`, version 1": ["rule.version=1"],
    "`strata`, version 2": ["rule.version=2"],
    _DEFAULT: [],
    "`deployment`, version 1": ["rule=deployment", "rule.version=1"],
    "`deployment`, version 2": ["rule=deployment"],
}
_LEARNT = {
    "ranker": ["scorer=ranker"],
    "ms2ds": ["scorer=ms2ds"],
    "ms2ds fused": ["scorer=fusion", "scorer@scorer.parts.first=ms2ds"],
}
#: The default fusion and analog, as variants.tsv calls them.
_FUSION, _ANALOG = "AF", "A"


@click.command()
@click.option(
    "--data",
    envvar="CASMI_TEST_DATA",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="The folder of real data that the tests use.",
)
@click.option("--cache", default="runs/cache", show_default=True, help="The cache_dir.")
@click.option(
    "--folder",
    default="runs/backtest",
    show_default=True,
    type=click.Path(path_type=Path),
    help="For variants.csv and pairs.csv.",
)
def main(data: Path, cache: str, folder: Path) -> None:
    """Print the tables of docs/evidence.md."""
    files = [f"data.path={data}/massbank/train.parquet", f"pool.path={data}/pool/natural_products.csv.zip"]
    settings = ["data=massbank", *files, f"cache_dir={cache}"]
    inputs = Inputs(configure([*settings, f"test={data}/backtest/hidden.mgf"]))
    reference = pd.read_csv(data / "backtest" / "variants.tsv", sep="\t", index_col="variant")[_ROWS]
    methods = {
        name: Method({"_target_": "benchmarks.variants.Variant", "name": name}) for name in reference.index
    }
    methods |= {name: Method(configure(overrides).config.scorer) for name, overrides in _LEARNT.items()}
    local, hidden = _score(inputs, data / "backtest" / "hidden.mgf", methods)
    folder.mkdir(parents=True, exist_ok=True)
    variants = pd.DataFrame([_means(local[name], hidden[name]) for name in local], list(local))
    variants.to_csv(folder / "variants.csv")
    pairs = pd.DataFrame(_judge_pairs(local, hidden))
    pairs.to_csv(folder / "pairs.csv", index=False)

    print(
        "| Rule | Accepted | Of those, help | Harm by over 2 s.e. | True gains accepted "
        "|\n|---|---|---|---|---|"
    )
    for rule in _RULES:
        accepted = pairs[pairs[rule]]
        helped, harmed = (accepted.gain > 0).mean(), (accepted.gain < -2 * accepted.se).sum()
        found = pairs[pairs.gain >= _TRUE_GAIN][rule].mean()
        print(f"| {rule} | {len(accepted)} | {helped:.0%} | {harmed} | {found:.0%} |")
    print(f"\n{len(pairs):,} pairs, {(pairs.gain >= _TRUE_GAIN).sum()} with a gain of {_TRUE_GAIN} or more.")
    print_outcomes(pairs)
    print("\nDistance from the MRRs in variants.tsv:")
    print((variants - reference).abs().agg(["median", "max"]).round(3).to_string(), flush=True)

    print(
        f"\n| Change | D in `s_np_tims` | D in `unlisted` | {' | '.join(_RULES)} "
        f"|\n{'|---' * (3 + len(_RULES))}|"
    )
    _print_verdicts("`analog` to `fusion`", local[_ANALOG], local[_FUSION])
    for name in _LEARNT:
        _print_verdicts(f"`fusion` to {name}", local[_FUSION], local[name])
    prepared = inputs.prepared()
    for name, trap in _traps(prepared).items():
        _print_verdicts(name, local[_FUSION], inputs.evaluate(Method(describe(trap), trap), prepared))
    _print_blind_proposer(settings)


def print_outcomes(pairs: pd.DataFrame) -> None:
    """Print what became of each outcome on the hidden molecules, and why the default rule misses gains."""
    print(
        "\n| Outcome | Changes | Share | Help | Help without spectra | Lose 0.02 or more "
        "|\n|---|---|---|---|---|---|"
    )
    groups = {f"`{name}`": own for name, own in pairs.groupby("outcome")}
    for name, own in (groups | {"accepted by `rule=no_worse`": pairs[pairs.no_worse]}).items():
        shares = [
            len(own) / len(pairs),
            (own.gain > 0).mean(),
            (own.novel > 0).mean(),
            (own.gain <= -_TRUE_GAIN).mean(),
        ]
        print(f"| {name} | {len(own)} | {' | '.join(f'{share:.0%}' for share in shares)} |")
    missed = pairs[(pairs.gain >= _TRUE_GAIN) & ~pairs[_DEFAULT]]
    is_mostly_known = _KNOWN_SHARE * missed.known > missed.gain / 2
    print(
        f"\nOf {len(missed)} missed true gains, {is_mostly_known.sum()} lie mostly in molecules with "
        "spectra. The rest:"
    )
    print(missed[~is_mostly_known].value_counts(["outcome", "reasons"]).to_string())
    novel = pairs[pairs.novel >= _TRUE_GAIN]
    print(
        f"It accepts {novel[_DEFAULT].mean():.0%} of the {len(novel)} true gains on molecules without "
        "spectra."
    )


def _print_blind_proposer(settings: list[str]) -> None:
    """On fewer molecules, as it takes seconds to list the products for one."""
    inputs = Inputs(configure([*settings, *_FEWER.split()]))
    base, trap = Variant(_FUSION), BlindProposer(Variant(_FUSION))
    runs = [inputs.evaluate(Method(describe(scorer), scorer), inputs.prepared()) for scorer in (base, trap)]
    _print_verdicts("blind proposer", *runs)


def _traps(prepared: PreparedSplit) -> dict[str, Trap]:
    base, pool = Variant(_FUSION), prepared.pool.structures
    return {
        "gated standard": GatedStandard(base, prepared.split.library.structures.key),
        "purge edge": PurgeEdge(base),
        "own database": OwnDatabase(base, pool.smiles, pool.mass),
    }


def _print_verdicts(name: str, baseline: Evaluation, candidate: Evaluation) -> None:
    _, scenarios, evidence = measure_change(baseline, candidate)
    changes = [
        f"{d.value:+.3f} ({d.se:.3f})" for d in (evidence.deciding, scenarios.delta.estimate("unlisted"))
    ]
    verdicts = [", ".join(reasons_against(evidence, rule)) or "accepted" for rule in _rules().values()]
    print(f"| {' | '.join([name, *changes, *verdicts])} |", flush=True)


@cache
def _rules() -> dict[str, RuleSettings]:
    return {name: configure(overrides).config.rule for name, overrides in _RULES.items()}


def _score(
    inputs: Inputs, hidden_file: Path, methods: dict[str, Method]
) -> tuple[dict[str, Evaluation], dict[str, pd.Series]]:
    """Each variant's evaluation, and its reciprocal ranks on the hidden molecules, indexed by `known`."""
    prepared = inputs.prepared()
    given = open_test(inputs)
    task, truths = given.questions, given.questions.answer_key
    records = text_records(hidden_file, ".mgf")
    known = {record.first("compound_name", "title") for record in records if record.first("class") == "1"}
    is_known = pd.Index(truths.molecule_id.isin(known), name="known")
    local, hidden = {}, {}
    for number, (name, method) in enumerate(methods.items(), 1):
        say(f"== {name} ({number} of {len(methods)})")
        local[name] = inputs.evaluate(method, prepared)
        rounds = marked_rounds(method.fitted(task, seed=0), task, swaps=[0])
        hidden[name] = pd.Series(mean_over(rounds), is_known)
    return local, hidden


def _means(local: Evaluation, hidden: pd.Series) -> dict[str, float]:
    scenarios, elsewhere = by_scenario(local).mean(), hidden.groupby("known").mean()
    return {
        "hidden_known": elsewhere.loc[True],
        "hidden_novel": elsewhere.loc[False],
        "local_known": scenarios["known"],
        "local_novel": scenarios["novel"],
        "s_np_tims": local.of("s_np_tims").rr.mean(),
    }


def _judge_pairs(local: dict[str, Evaluation], hidden: dict[str, pd.Series]) -> Iterator[dict[str, Any]]:
    default, no_worse = _rules()[_DEFAULT], configure(["rule=no_worse"]).config.rule
    for baseline, candidate in permutations(local, 2):
        _, _, evidence = measure_change(local[baseline], local[candidate])
        accepted = {name: not apply_rule(evidence, rule)[1] for name, rule in _rules().items()}
        gain, se = hidden_gain(hidden[baseline], hidden[candidate])
        elsewhere = hidden[candidate].groupby("known").mean() - hidden[baseline].groupby("known").mean()
        reasons = reasons_against(evidence, default)
        yield {
            "baseline": baseline,
            "candidate": candidate,
            "gain": gain,
            "se": se,
            "known": elsewhere.loc[True],
            "novel": elsewhere.loc[False],
            **accepted,
            "no_worse": not apply_rule(evidence, no_worse)[1],
            "outcome": outcome_of(evidence, default, reasons, are_valid=True),
            "reasons": ", ".join(reasons),
        }


def hidden_gain(before: pd.Series, after: pd.Series) -> tuple[float, float]:
    """The paired difference, with known and novel molecules weighted 25:75, and its standard error."""
    groups = pd.Series(after.to_numpy() - before.to_numpy(), before.index).groupby("known")
    weights = np.array([1 - _KNOWN_SHARE, _KNOWN_SHARE])
    return float(weights @ groups.mean()), float(np.sqrt(weights**2 @ groups.sem() ** 2))


if __name__ == "__main__":
    main()
