"""What a scorer says about itself, as one record that wrappers pass on whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

BATCH = 64


@dataclass(frozen=True)
class Traits:
    """Declare them on a scorer's class, as in ``traits = Traits(deterministic=True)``."""

    #: Whether the same data always gives the same fit. If not, a verdict on one seed is "not replicated".
    deterministic: bool = False
    #: Whether it holds knowledge from spectra other than the training view's. False declares that it does
    #: not, whatever files it reads. With None, we go by what we can see.
    pretrained: bool | None = None
    #: Whether the fitted scorer can be pickled and is worth sending to other processes.
    parallel: bool = False
    #: Whether a parallel scorer works outside the GIL, so that threads can share one copy of it.
    threads: bool = False
    #: How many queries `score_batch` gets at a time. None is all of a fit's, with their swaps.
    queries_per_batch: int | None = BATCH
    #: Whether it can answer queries with swapped peaks. Read after `fit`.
    swappable: bool = True
    #: Whether it can be fitted for the known scenario. A table cannot, unless it has rows for that.
    answers_known: bool = True
    #: For answers read from files: a digest of the swapped ones, mapped to one of the real ones.
    answers_read: Mapping[str, str] = field(default_factory=dict)
    #: Sentences for the run's warnings. Read after `fit`.
    warnings: Sequence[str] = ()

    @classmethod
    def of(cls, holder: Any) -> "Traits":
        """From any object that has some of them as attributes, or has a record."""
        record = None if isinstance(holder, HasTraits) else getattr(holder, "traits", None)
        stated = {each.name: getattr(holder, each.name) for each in fields(cls) if hasattr(holder, each.name)}
        return replace(record if isinstance(record, cls) else cls(), **stated)

    @classmethod
    def combined(cls, parts: Sequence["Traits"]) -> "Traits":
        """Of something that rests on all these parts."""
        chosen = {part.queries_per_batch for part in parts} - {BATCH}
        return cls(
            queries_per_batch=None if None in chosen else min(filter(None, chosen), default=BATCH),
            deterministic=all(part.deterministic for part in parts),
            pretrained=any(part.pretrained for part in parts) or None,
            parallel=all(part.parallel for part in parts),
            threads=all(part.threads for part in parts),
            swappable=all(part.swappable for part in parts),
            answers_known=all(part.answers_known for part in parts),
            answers_read={name: real for part in parts for name, real in part.answers_read.items()},
            warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        )


class HasTraits:
    """Each trait is also an attribute of its own, so ``deterministic = True`` on a class works too."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(declared := vars(cls).get("traits"), Traits):
            delattr(cls, "traits")
            for name in vars(declared).keys() - vars(cls).keys():
                setattr(cls, name, getattr(declared, name))

    @property
    def traits(self) -> Traits:
        return Traits.of(self)

    @traits.setter
    def traits(self, traits: Traits) -> None:
        vars(self).update(vars(traits))
