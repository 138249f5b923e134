"""What a ledger's entries come to: who holds each title, and how many looks a split has had.

Entries follow each other by hash. Branches that were merged lie side by side, and neither follows the other.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from casmi_mlflow.comparison import records
from casmi_mlflow.stats.rule import NO_WORSE_RULE, false_acceptance, title_of

#: A split and a rule's name.
Title = tuple[str, str]
#: For each title, its holders as stated by the latest link that moved it on each branch, by position.
Claims = dict[Title, dict[int, frozenset[str]]]
CONFIRMED, SELECTED = "confirmed", "selected"


class History:
    def __init__(self) -> None:
        self.links: list[records.Link] = []
        self.position: dict[str, int] = {}
        #: The hashes that nothing follows yet. There are several after a merge.
        self.tips: list[str] = []
        self._before: list[int] = []  # for each link, a bit for every link that it follows
        self._claims: list[Claims] = []

    def add(self, link: records.Link) -> None:
        here, claims = len(self.links), self._claims_after(link.parents)
        if isinstance(link, records.Entry) and link.rule.name != NO_WORSE_RULE:
            title = (link.split, link.rule.name)
            if link.holders != _holders(claims, title):
                claims[title] = {here: link.holders}
        elif isinstance(link, records.Loss):
            for title in claims:
                if (holders := _holders(claims, title)) & set(link.lost):
                    claims[title] = {here: holders - set(link.lost)}
        self._before.append(self._up_to(link.parents))
        self._claims.append(claims)
        self.links.append(link)
        self.position[link.hash] = here
        self.tips = [tip for tip in self.tips if tip not in link.parents] + [link.hash]

    def titles(self) -> dict[Title, frozenset[str]]:
        """A title has one holder, several if it is contested, and none if its holder was lost."""
        claims = self._claims_after(self.tips)
        return {title: _holders(claims, title) for title in claims}

    def is_merged_in(self, link: records.Link) -> bool:
        """Tell whether some link above it in the file is not among those that it follows."""
        position = self.position[link.hash]
        return self._before[position].bit_count() < position

    def was_opened(self, opening: records.Opening, parents: Iterable[str]) -> bool:
        earlier = [link for link in self._links_up_to(parents) if isinstance(link, records.Confirmation)]
        return records.is_spent(opening.sealed, earlier)

    def standing_after(self, comparison: records.Comparison, parents: list[str]) -> records.Standing:
        """Work out the title and the number of looks once this comparison follows these links."""
        baseline, candidate = comparison.baseline.run_id, comparison.candidate.run_id
        rule = comparison.rule.name
        before = after = _holders(self._claims_after(parents), (comparison.split, title_of(rule)))
        if rule != NO_WORSE_RULE:
            before = after = before or frozenset([baseline])
        if rule != NO_WORSE_RULE and baseline in before and baseline != candidate:
            winner, loser = (candidate, baseline) if comparison.verdict == "accept" else (baseline, candidate)
            after = before - {loser} | {winner}
        entries = (link for link in self._links_up_to(parents) if isinstance(link, records.Entry))
        counted = [entry for entry in entries if entry.split == comparison.split]
        looks, chance = looks_in([*counted, comparison])
        title: dict[str, Any] = {"champion": min(after, default=None)}
        if len(after) > 1:
            title = {"champion": None, "contenders": sorted(after)}
        promoted = len(after) == 1 and after != before
        return records.Standing(**title, promoted=promoted, looks=looks, false_acceptance=chance)

    def _links_up_to(self, hashes: Iterable[str]) -> Iterator[records.Link]:
        bits = self._up_to(hashes)
        return (link for position, link in enumerate(self.links) if bits >> position & 1)

    def _up_to(self, hashes: Iterable[str]) -> int:
        bits = 0
        for position in self._positions(hashes):
            bits |= self._before[position] | 1 << position
        return bits

    def _claims_after(self, hashes: Iterable[str]) -> Claims:
        """A claim gives way to one that follows it, so a branch that left a title alone has no say in it."""
        joined: Claims = {}
        for position in self._positions(hashes):
            for title, claims in self._claims[position].items():
                joined[title] = joined.get(title, {}) | claims
        return {
            title: {
                position: holders
                for position, holders in claims.items()
                if not any(self._before[other] >> position & 1 for other in claims)
            }
            for title, claims in joined.items()
        }

    def _positions(self, hashes: Iterable[str]) -> list[int]:
        return [self.position[name] for name in hashes if name in self.position]


def looks_in(comparisons: Sequence[records.Comparison]) -> tuple[int, float]:
    """Count the looks, with the chance of a false acceptance. A second rule on a pair is a second look."""
    looks = len({(each.baseline.run_id, each.candidate.run_id, each.rule.name) for each in comparisons})
    return looks, false_acceptance(looks, min(each.rule.sigmas for each in comparisons))


def _holders(claims: Claims, title: Title) -> frozenset[str]:
    return frozenset().union(*claims.get(title, {}).values())


@dataclass(frozen=True)
class Campaign:
    """From a title's ``first`` holder to its ``champion``. ``selected`` is the gain where it was judged."""

    first: records.RunRecord
    champion: records.RunRecord
    selected: float
    #: The first opening of a set for these two under this rule, the latest if there are several.
    opening: records.Confirmation | None
    sealed_set_is_used: bool

    @classmethod
    def of(
        cls, entries: Sequence[records.Entry], champion: str, openings: Sequence[records.Confirmation]
    ) -> "Campaign | None":
        """``entries`` are those of one title. Return None while its first holder still has it."""
        first, *_ = entries
        if champion == first.baseline.run_id:
            return None
        scored = {}
        for entry in entries:
            change = entry.decisive
            scored[entry.baseline.run_id] = entry.baseline, change.baseline_mrr
            scored[entry.candidate.run_id] = entry.candidate, change.baseline_mrr + change.delta
        holder, mrr = scored[champion]
        # Step by step where it can be, since each comparison may mix the scenarios in other shares.
        gains = {first.baseline.run_id: 0.0}
        for entry in entries:
            before, after = entry.baseline.run_id, entry.candidate.run_id
            if entry.verdict == "accept" and before in gains and after in entry.holders:
                gains.setdefault(after, gains[before] + entry.decisive.delta)
        own = [
            opening
            for position, opening in enumerate(openings)
            if (opening.baseline.run_id, opening.candidate.run_id) == (first.baseline.run_id, champion)
            and (opening.test or opening.rule.name == first.rule.name)
            # By the file's order too, since two branches can each think themselves first.
            and not (opening.reused or records.is_spent(opening.sealed, openings[:position]))
        ]
        selected = gains.get(champion, mrr - first.decisive.baseline_mrr)
        is_used = any(opening.split == first.split and opening.test is None for opening in openings)
        return cls(first.baseline, holder, selected, own[-1] if own else None, is_used)

    @property
    def status(self) -> str:
        return self.opening.result if self.opening else SELECTED
