"""From marked answers to the two tables that a run stores: a row per molecule, and a row per list entry."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

from casmi_mlflow.chem.fingerprints import fingerprints, tanimoto
from casmi_mlflow.chem.keys import has_key, parse
from casmi_mlflow.evaluation import marking
from casmi_mlflow.evaluation.validation.summary import COVERED, SWAPPED_RR
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.blind import FROM_POOL, Blind, blind_scores
from casmi_mlflow.scorers.framework.answering import RankedList
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.stats.protocol import MINUS, NEAR_TRAINING, UNLISTED
from casmi_mlflow.stats.ranks import IN_CELLS, METRICS, Place, dense_ranks, reciprocal_rank
from casmi_mlflow.stats.rule import SWAPPED

#: Why a truth was not ranked first alone, in the order in which the causes are tried.
MISS_CAUSES = {
    "outside_window": "outside the mass window",
    "not_in_pool": "not in the pool",
    "other_formula": "another formula first",
    "tied": "tied",
    "identical_isomer": "fingerprint-identical isomer",
    "other_isomer": "another isomer",
}


@dataclass
class Answers:
    """A method's own rounds for each seed, and those of all seeds on swapped peaks."""

    by_seed: dict[int, Sequence[marking.Round]] = field(default_factory=dict)
    swapped: list[marking.Round] = field(default_factory=list)
    #: Whether the method can name structures of its own, so that its near misses are worth measuring.
    open_ended: bool = False

    @property
    def rounds(self) -> list[marking.Round]:
        return [answers for rounds in self.by_seed.values() for answers in rounds]

    @property
    def first(self) -> marking.Round:
        """What is said of a single list, such as why it misses, is said of these."""
        return self.rounds[0]


def molecule_table(questions: Questions, answers: Answers, distances: Sequence[int] = ()) -> pd.DataFrame:
    """Return the truths, with all that was measured on each.

    Of a method that only ranks, closeness to the truth is measured only among so many ``distances`` guesses.
    """
    truths, top = questions.answer_key, marking.TOP if answers.open_ended else distances
    _require_some_score(questions, answers.first)
    table = truths.assign(
        name=truths.get("metric_key", truths.key).map(questions.training.library.names()).fillna(""),
        **_pool_columns(questions, truths, answers.first),
        **_metric_columns(answers),
        **_place_columns(answers),
        **_baseline_columns(questions, answers.first, answers.swapped),
        **_top_columns(questions, truths, answers.first),
        **(marking.de_novo_columns(questions, answers.first, top) if top else {}),
    )
    return table.assign(**_miss_columns(questions, table, answers.first))


def list_table(truths: pd.DataFrame, answers: Answers, peers: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return every entry of each seed's ranked lists. ``in_pool`` is false for one that the method added.

    ``peers`` has the ``key`` and ``smiles`` of the structures that could have been truths.
    """
    tables = []
    for seed, rounds in answers.by_seed.items():
        lists = [answer.ranking for answer in rounds[0]]
        columns = {
            "molecule_id": np.repeat(truths.molecule_id.to_numpy(), [len(one.keys) for one in lists]),
            "seed": seed,
            "key": [key or "" for one in lists for key in one.keys],
            "score": np.concatenate([one.scores for one in lists]),
            "smiles": np.concatenate([one.smiles for one in lists]),
            "in_pool": np.concatenate([np.arange(len(one.keys)) < len(one.members) for one in lists]),
        }
        tables.append(pd.DataFrame(columns))
    table = pd.concat(tables, ignore_index=True)
    return table if peers is None else _with_peers(table, truths, peers)


def _with_peers(entries: pd.DataFrame, truths: pd.DataFrame, peers: pd.DataFrame) -> pd.DataFrame:
    true_keys = entries.molecule_id.map(truths.set_index("molecule_id").key)
    is_peer = entries.in_pool & entries.key.isin(peers.key) & (entries.key != true_keys)

    # Guesses have no keys. Left so, a submission could hide its peers by spelling them in another way.
    spellings = dict(zip([*peers.key, *truths.key], [*peers.smiles, *truths.smiles], strict=True))
    own_peers = entries[is_peer].groupby("molecule_id").key.agg(set).to_dict()
    keys = entries.key.copy()
    for guess in entries[(entries.key == "") & entries.molecule_id.isin(own_peers)].itertuples():
        wanted = (true_keys[guess.Index], *own_peers[guess.molecule_id])
        keys[guess.Index] = next((key for key in wanted if has_key(guess.smiles, key, spellings[key])), "")
    return entries.assign(key=keys, peer=is_peer)


def scenario_table(questions: Questions, answers: Answers) -> pd.DataFrame:
    columns = _metric_columns(answers) | _place_columns(answers)
    columns["rival"] = list(map(marking.best_rival, answers.first))
    if answers.open_ended:
        columns |= marking.de_novo_columns(questions, answers.first)
    ids = questions.answer_key.molecule_id.to_numpy()
    columns[COVERED] = [questions.scenario == UNLISTED and name not in questions.hidden for name in ids]
    columns[SWAPPED_RR] = marking.mean_over(answers.swapped) if answers.swapped else np.nan
    return pd.DataFrame({"scenario": questions.scenario, "molecule_id": ids, **columns})


def _metric_columns(answers: Answers) -> dict[str, Any]:
    means = {metric.column: marking.mean_over(answers.rounds, metric) for metric in METRICS}
    return means | {f"rr_seed_{seed}": marking.mean_over(rounds) for seed, rounds in answers.by_seed.items()}


def _require_some_score(questions: Questions, answers: marking.Round) -> None:
    scores = [answer.ranking.raw for answer in answers if answer.ranking.raw is not None]
    if any(map(len, scores)) and not any(np.isfinite(row).any() for row in scores):
        raise CasmiError(
            f"The scorer left every candidate of {questions.name} unscored, so there is nothing to rank."
        )


def _pool_columns(questions: Questions, truths: pd.DataFrame, answers: marking.Round) -> dict[str, Any]:
    lists = [answer.ranking for answer in answers]
    keys, in_files = questions.keys, questions.pool.structures.in_files.to_numpy()
    truth_rows = [one.members[keys[one.members] == key] for key, one in zip(truths.key, lists, strict=True)]
    return {
        "candidates": [len(one.members) if questions.has_pool else int(one.offered.sum()) for one in lists],
        "unscored": [
            0 if one.raw is None else int(np.isneginf(one.raw[: len(one.members)]).sum()) for one in lists
        ],
        "answered": [one.answered for one in lists],
        "in_pool": [len(rows) > 0 for rows in truth_rows],
        "library_only": [len(rows) > 0 and not in_files[rows].any() for rows in truth_rows],
        **({"cut_by_shortlist": _is_cut(questions, truths)} if questions.pool.shortlists else {}),
    }


def _is_cut(questions: Questions, truths: pd.DataFrame) -> pd.Series:
    """Tell whether the shortlist left out a truth that its files hold. Another tier may have it."""
    truths, catalogue = truths.assign(key=truths.get("metric_key", truths.key)), questions.catalogue
    is_kept = [row.key in questions.pool.shortlists.get(row.molecule_id, ()) for row in truths.itertuples()]
    is_in_window = truths.mass.between(*catalogue.settings.window(truths.query_mass.to_numpy()))
    left_out = is_in_window & ~np.array(is_kept)
    return left_out & truths.key.isin(catalogue.cut_by_shortlist(truths[left_out]))


def _place_columns(answers: Answers) -> dict[str, Any]:
    return {
        "better": [answer.place.better for answer in answers.first],
        "tied": [answer.place.tied for answer in answers.first],
        "ranking": list(map(_ranking_digest, zip(*answers.rounds, strict=True))),
    }


def _ranking_digest(answers: Sequence[marking.Marked]) -> str:
    """This is equal for two runs if they rank this molecule's list alike in every fit."""
    first = answers[0].ranking
    keys = first.keys[np.argsort(first.members)]
    return digest(",".join(keys), sorted({_order_digest(answer.ranking) for answer in answers}))[:16]


def _order_digest(ranking: RankedList) -> str:
    if ranking.raw is None and ranking.offered.any():
        return digest(ranking.smiles[ranking.best_first()].tolist())
    if ranking.raw is not None and not ranking.answered:
        return "unanswered"
    ranks, candidates = dense_ranks(ranking.scores), len(ranking.members)
    added = sorted(zip(ranking.keys[candidates:], ranks[candidates:].tolist(), strict=True))
    return digest(ranks[:candidates][np.argsort(ranking.members)], *added)


def _baseline_columns(
    questions: Questions, own: marking.Round, swapped: Sequence[marking.Round]
) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    priors = [sign + name for sign in ("", MINUS) for name in questions.pool.priors]
    for name in dict.fromkeys((*FROM_POOL, *priors, NEAR_TRAINING, SWAPPED)):
        rounds = swapped if name == SWAPPED else _blind_rounds(questions, name, own)
        columns |= {
            f"blind_{m.column}_{name}": marking.mean_over(rounds, m) if rounds else np.nan for m in IN_CELLS
        }
    return columns


def _blind_rounds(questions: Questions, name: str, own: marking.Round) -> Sequence[marking.Round]:
    """Without a pool there is only chance: the method's own list, in any order."""
    if questions.has_pool:
        return marking.marked_rounds(Blind(name), questions, [0])
    tied = [
        answer._replace(place=Place(0, int(answer.ranking.offered.sum()) if answer.place.tied else 0))
        for answer in own
    ]
    return [tied] if name == "chance" else []


def _top_columns(questions: Questions, truths: pd.DataFrame, answers: marking.Round) -> dict[str, Any]:
    flagged = blind_scores(questions.pool.structures, questions.training.keys)["provenance"] > 0
    lists = [answer.ranking for answer in answers]
    return {
        "rival": list(map(marking.best_rival, answers)),
        "formula_first": list(map(marking.formula_first, answers, truths.formula)),
        "margin": list(map(marking.top_two_margin, lists)),
        "marked_decoy_auc": list(map(partial(_marked_decoy_auc, questions, flagged), lists, truths.key)),
    }


def _marked_decoy_auc(questions: Questions, flagged: np.ndarray, ranking: RankedList, key: str) -> float:
    is_truth = questions.keys[ranking.members] == key
    decoys = ranking.members[~is_truth]
    if not (is_truth.any() and flagged[decoys].any()):
        return np.nan
    prints = questions.pool.fingerprints
    likeness = tanimoto(prints[decoys], prints[ranking.members[is_truth]])[:, 0]
    return marking.flagged_decoy_auc(ranking.candidate_scores[~is_truth], flagged[decoys], likeness)


def _miss_columns(questions: Questions, table: pd.DataFrame, answers: marking.Round) -> dict[str, Any]:
    """``twins`` are the decoys with the truth's fingerprint, and ``ceiling`` is the RR if those alone tie."""
    twins, causes, ppm = [], [], questions.catalogue.settings.ppm
    rivals = fingerprints(table.rival.tolist())
    for molecule, answer, rival in zip(table.itertuples(), answers, rivals, strict=True):
        members = answer.ranking.members
        prints = questions.pool.fingerprints[members]
        truth = prints[questions.keys[members] == molecule.key]
        twins.append(int((prints == truth).all(axis=1).sum()) - 1 if len(truth) else 0)
        rival_is_twin = len(truth) > 0 and bool((rival == truth).all())
        causes.append(_miss_cause(molecule, ppm, rival_is_twin))
    tied = np.where(table.in_pool, np.array(twins) + 1, 0)
    return {"miss": causes, "twins": twins, "ceiling": reciprocal_rank(np.zeros_like(tied), tied)}


def _miss_cause(molecule: Any, ppm: float, rival_is_twin: bool) -> str:
    """Return one of `MISS_CAUSES`, or "" for a truth ranked first alone."""
    if (molecule.better, molecule.tied) == (0, 1):
        return ""
    if not molecule.tied and not molecule.in_pool:
        return "outside_window" if abs(molecule.mass / molecule.query_mass - 1) * 1e6 > ppm else "not_in_pool"
    if molecule.tied and not molecule.better:
        return "tied"
    rival = parse(molecule.rival)
    if rival is None or CalcMolFormula(rival) != molecule.formula:
        return "other_formula"
    return "identical_isomer" if rival_is_twin else "other_isomer"
