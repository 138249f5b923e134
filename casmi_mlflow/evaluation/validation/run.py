"""Putting sets of questions to a method, with a fit for each half and seed, to make an `Evaluation`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import pandas as pd

from casmi_mlflow import __version__
from casmi_mlflow.data.database import open_database
from casmi_mlflow.evaluation.first_guesses import first_guesses
from casmi_mlflow.evaluation.marking import Round, mark, mean_over, truths_of
from casmi_mlflow.evaluation.method import SHIPPED, Method
from casmi_mlflow.evaluation.validation.checks import (
    TOO_GOOD,
    CheckSettings,
    batch_check,
    clean_molecules,
    is_too_good,
    training_check,
    worst_batch_check,
)
from casmi_mlflow.evaluation.validation.outcomes import Answers, list_table, molecule_table, scenario_table
from casmi_mlflow.evaluation.validation.prepared import QuestionSets
from casmi_mlflow.evaluation.value import CONTAMINATED, BatchCheck, Cost, Evaluation, RunInfo
from casmi_mlflow.runtime.cost import Spent, metered
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.masking import masked_tree
from casmi_mlflow.runtime.messages import say
from casmi_mlflow.runtime.settings import Effect
from casmi_mlflow.scorers.framework.answering import Answerer, FitError, ask
from casmi_mlflow.scorers.framework.building import defaults
from casmi_mlflow.scorers.framework.contract import Traits
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.splits.scenarios import ScenarioSettings
from casmi_mlflow.stats.bootstrap import BootstrapSettings
from casmi_mlflow.stats.confidence import Confidence
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, UNLISTED

#: How the reasons for having no known result begin, where the user can mend them.
NO_ANSWERS, NO_FIT = "no answers were given for it", "the scorer has no fit"
_UNDECLARED_PROPOSER = (
    "The method was trained elsewhere, and proposes structures. List all that it has learnt with "
    "structures_seen=FILE, and those that it learnt with spectra with trained_on=FILE."
)


@dataclass
class Answered:
    """These are the answers to the questions of one half, and what the fits showed about the method."""

    questions: Questions
    answers: Answers = field(default_factory=Answers)
    #: The same fits' answers without the truths, about those molecules that the method could still find.
    unlisted: "Answered | None" = None
    proposes: bool = False
    traits: list[Traits] = field(default_factory=list)
    batch_checks: list[BatchCheck] = field(default_factory=list)
    #: As `Cost.of` takes them. A method that computes nothing here has none.
    costs: list[tuple[Spent, Spent, int]] = field(default_factory=list)


@dataclass(frozen=True)
class RunSettings:
    """``config`` is the whole resolved config, and ``effects`` what its keys affect. The run stores both."""

    bootstrap: BootstrapSettings
    checks: CheckSettings
    scenarios: ScenarioSettings
    simulated: bool
    config: Mapping[str, Any]
    effects: Mapping[str, Effect]


def evaluate(sets: QuestionSets, method: Method, settings: RunSettings) -> Evaluation:
    """Evaluate a method, and record all that a comparison needs to know. No run needs to be open."""
    # A list is checked before any fit, so that one which cannot be read stops the run at once.
    declared = None if method.trained_on is None else training_check(method, sets)
    unlisted, truths_seen = _without_seen(sets, method.structures_seen)
    molecules, lists, scenarios, traits, batch_checks, guesses = [], [], [], [], [], []
    proposes, proposal_counts = False, Counter[str]()
    answered, by_name = {}, {stratum.name: stratum for stratum in sets.strata}
    for name in sets.facts["protocol"].deciding_first(by_name):
        answered[name] = _announced(method, by_name[name], settings.checks, unlisted.get(name))
    costs = [cost for groups in answered.values() for done in groups for cost in done.costs]
    for stratum in sets.strata:
        groups = answered.pop(stratum.name)
        tables = [molecule_table(done.questions, done.answers, sets.distances) for done in groups]
        molecules.append(pd.concat(tables).sort_index())
        structures = stratum.pool.structures
        peers = structures[structures.key.isin(sets.peers.get(stratum.name, ()))] if sets.peers else None
        for done in groups:
            lists.append(list_table(done.questions.answer_key, done.answers, peers))
            proposes |= done.proposes
            for each in filter(None, (done, done.unlisted)):
                proposal_counts += each.questions.proposal_counts
            if done.unlisted:
                scenarios.append(scenario_table(done.unlisted.questions, done.unlisted.answers))
            if stratum.name in sets.unlisted:
                guesses.append(_first_guesses(done, NOVEL))
            traits += done.traits
            batch_checks += done.batch_checks
    # Last, so that nothing which the scorer keeps from this fit can reach another.
    known, no_known = _answer_known(method, sets, settings.scenarios)
    scenarios += [scenario_table(done.questions, done.answers) for done in known]
    guesses += [_first_guesses(done, KNOWN) for done in known]
    known_scores = [list_table(done.questions.answer_key, done.answers) for done in known]
    more = _joined(scenarios=scenarios, known_scores=known_scores, first_guesses=guesses)
    shares = settings.scenarios.shares
    first, shown = sets.strata[0], Traits.combined(traits)
    warnings = list(shown.warnings)
    if method.structures_seen and sets.unlisted and not proposes:
        warnings.append("structures_seen has no effect, as this method proposes no structures.")
    table, parts = pd.concat(molecules, ignore_index=True), method.identity.parts
    training = declared or training_check(method, sets)  # only now is it known what the scorer opens
    is_pretrained = method.pretrained or shown.pretrained or method.trained_on is not None
    if proposes and sets.unlisted and is_pretrained and not method.structures_seen:
        training = training.doubted(_UNDECLARED_PROPOSER)
    if sets.unlisted and is_too_good(table[table.stratum.isin(sets.unlisted)], more.get("scenarios")):
        how = method.identity.outside_knowledge
        training = training.doubted(f"{TOO_GOOD} It {how}." if how else TOO_GOOD)
    info = RunInfo(
        **sets.facts,
        pool=first.pool.digest,
        unreadable_candidates=first.pool.unreadable,
        target=first.training.target,
        no_known=no_known,
        bootstrap=settings.bootstrap,
        seeds=list(method.seeds),
        deterministic=shown.deterministic,
        answers_read=dict(shown.answers_read),
        scorer_warnings=warnings,
        batch_check=worst_batch_check(batch_checks),
        config=masked_tree({**settings.config, "scorer": method.config()}),
        simulated=settings.simulated,
        scorer_sources=digest(parts),
        scorer_inputs=parts,
        scorer_defaults=masked_tree(defaults(method.config()) if method.given is None else {}),
        was_watched=True,
        cost=Cost.of(costs) if costs else None,
        cross_fitted=list(method.cross_fitted),
        training_check=training,
        effects=dict(settings.effects),
        release=__version__,
        scenario_shares=shares,
        confidence=Confidence.fitted(more["first_guesses"], shares) if "first_guesses" in more else None,
        unlisted_discount=settings.scenarios.unlisted_discount,
        proposal_counts=dict(proposal_counts),
        truths_seen=truths_seen if proposes else 0,
    )
    if training.status == CONTAMINATED:
        table["clean"] = clean_molecules(table, method, sets)
    return Evaluation(table, sets.shares, pd.concat(lists, ignore_index=True), info, **more)


def _announced(
    method: Method, questions: Questions, checks: CheckSettings | None, unlisted: Questions | None = None
) -> list[Answered]:
    """Do as `answer` does, and print the score as soon as there is one."""
    say(f"Evaluating {questions.name}: {len(questions.answer_key):,} molecules")
    groups = answer(method, questions, checks, unlisted)
    reciprocal_ranks = [rr for done in groups for rr in mean_over(done.answers.rounds)]
    say(f"  mean 1/rank (MRR) {fmean(reciprocal_ranks):.3f}")
    return groups


def answer(
    method: Method, questions: Questions, checks: CheckSettings | None, unlisted: Questions | None = None
) -> list[Answered]:
    """Fit and ask for each group of molecules with its own parameters. Without ``checks``, none is made."""
    halves = questions.answer_key.fold.where(questions.answer_key.fold.isin(method.halves), SHIPPED)
    groups = []
    for half, truths in questions.answer_key.groupby(halves):
        groups.append(done := Answered(questions.only(truths)))
        for seed in method.seeds:
            answerer = method.fitted(questions, seed, half)
            with method.watched():
                own = _add_answers(done, answerer, seed)
                if checks:
                    done.batch_checks.append(batch_check(answerer, done.questions, seed, own, checks))
                if unlisted and len(findable := _findable(truths, unlisted, answerer)):
                    done.unlisted = done.unlisted or Answered(unlisted.only(findable))
                    _add_answers(done.unlisted, answerer, seed)
            del answerer  # its index may be large
            if len(method.seeds) > 1:
                questions.forget_fits()
    questions.forget_fits()
    return groups


def _add_answers(done: Answered, answerer: Answerer, seed: int) -> Round:
    """Ask the real queries and every swap at once. Return the method's first round."""
    questions, answers = done.questions, done.answers
    own = answerer.own_swaps(questions)
    is_checked = questions.scenario == NOVEL or (questions.scenario == UNLISTED and answerer.proposes)
    swaps = sorted({*own, *(questions.swaps if is_checked and answerer.can_swap(questions) else ())})
    queries = [query for swap in swaps for query in questions.queries(swap)]  # made before the meter runs
    with metered() as spent:
        asked = ask(answerer, questions, swaps, questions.resources.compute)
    if answerer.computes:
        done.costs.append((answerer.fit_cost, spent, len(queries)))
    truths = truths_of(questions)
    rounds = {swap: list(map(mark, lists, truths)) for swap, lists in zip(swaps, asked, strict=True)}
    answers.by_seed[seed] = [rounds[swap] for swap in own]
    answers.swapped += [rounds[swap] for swap in swaps if swap]
    names_structures = answerer.proposes or answers.first[0].ranking.raw is None
    answers.open_ended = names_structures and questions.scenario != KNOWN
    done.traits.append(answerer.traits)
    done.proposes = answerer.proposes
    return rounds[own[0]]


def _findable(truths: pd.DataFrame, unlisted: Questions, answerer: Answerer) -> pd.DataFrame:
    """A method that only ranks cannot find a hidden truth, so it is not asked."""
    truths = truths[truths.index.isin(unlisted.answer_key.index)]
    return truths if answerer.proposes else truths[~truths.molecule_id.isin(unlisted.hidden)]


def _joined(**parts: list[pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Join each list of tables into one. A list with no rows is left out."""
    filled = {name: list(filter(len, tables)) for name, tables in parts.items()}
    return {name: pd.concat(tables, ignore_index=True) for name, tables in filled.items() if tables}


def _first_guesses(done: Answered, scenario: str) -> pd.DataFrame:
    guesses = first_guesses(done.questions, done.answers.first, scenario)
    strata = done.questions.answer_key.set_index("molecule_id").stratum
    return guesses.assign(stratum=guesses.molecule_id.map(strata))


def _without_seen(sets: QuestionSets, file: str | None) -> tuple[dict[str, Questions], int]:
    """Return `unlisted` less the molecules whose truth a generator could recite, and their number."""
    if not (file and sets.unlisted):
        return sets.unlisted, 0
    learnt = open_database(existing_file(file, "list of structures seen"), sets.resources)
    left, count = {}, 0
    for name, questions in sets.unlisted.items():
        truths = questions.answer_key
        is_seen = truths.key.isin(learnt.rows_of(truths).key) & truths.molecule_id.isin(questions.hidden)
        left[name], count = questions.only(truths[~is_seen]), count + int(is_seen.sum())
    return left, count


def _answer_known(
    method: Method, sets: QuestionSets, settings: ScenarioSettings
) -> tuple[list[Answered], str | None]:
    """Return the answers of the extra fit, or why there is none."""
    if sets.known is None:
        return [], None if sets.facts.get("given_test") else "no scenario was asked"
    if not settings.known:
        return [], "scenarios.known is false"
    if not method.make().traits.answers_known:
        return [], (
            f"{NO_ANSWERS}. Export with export.known=true, and save known/submission.csv or give "
            "scorer.known_path"
        )
    known = sets.known()
    if (count := len(known.answer_key)) < (fewest := settings.min_known):
        return [], f"only {count} molecules have spectra from a second source, and it needs {fewest}"
    try:
        return _announced(method, known, checks=None), None
    except FitError as error:
        # As when it loads a file for each stratum.
        if isinstance(error.__cause__, LookupError | AttributeError | FileNotFoundError):
            return [], f"{NO_FIT} for training.stratum == 'known'. {error}"
        raise
