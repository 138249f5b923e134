"""The strata and their roles, as one value. Each run stores the protocol that it followed."""

from collections.abc import Collection, Iterable
from typing import Literal

from casmi_mlflow.runtime.settings import Record

KNOWN, NOVEL, UNLISTED = "known", "novel", "unlisted"
#: What is true of a molecule in each scenario.
SCENARIOS = {
    KNOWN: "has spectra from other sources",
    NOVEL: "is in a database, with no spectra of it or of analogs",
    UNLISTED: "is in no database",
}
#: The molecules of each scenario and guard, as a verdict calls them.
SCENARIO_LABELS = {
    KNOWN: "molecules with library spectra",
    NOVEL: "molecules known only by structure",
    UNLISTED: "molecules in no database",
}
_GUARD_LABELS = {"s_tims": "other chemistry", "s_np": "other instruments"}
#: The one stratum of the split that `casmi confirm` asks.
SEALED = "sealed"
#: The stratum that decides with `data.target`, and the guard that needs the file's instrument.
TARGET, SAME_INSTRUMENT = "target", "same_instrument"
#: The scenarios that a training fold can imitate, and its usual number of molecules.
FoldKind = Literal["novel", "known"]
FOLD_SIZE = 200
#: Blind controls that no rule reads: the likeness to training, and the prefix of a prior turned round.
NEAR_TRAINING, MINUS = "near_training", "minus_"


class Stratum(Record):
    """``holds`` says what its molecules are. ``fitting`` is the cause of rejection when it alone gains.

    ``library_truths`` says that its truths are in no database, and in the pool only as library structures.
    """

    name: str
    holds: str = ""
    fitting: str | None = None
    fitting_text: str = ""
    library_truths: bool = False

    @property
    def label(self) -> str:
        return _GUARD_LABELS.get(self.name, self.holds or self.name)


class Protocol(Record):
    """One stratum decides. The others are guards, which a change must not harm."""

    deciding: str
    strata: tuple[Stratum, ...]
    #: Guards that the user left out.
    unguarded: tuple[Stratum, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(stratum.name for stratum in self.strata)

    @property
    def guards(self) -> list[Stratum]:
        return [stratum for stratum in self.strata if stratum.name != self.deciding]

    @property
    def scenario_strata(self) -> list[str]:
        """The strata whose molecules are asked in every scenario. A library truth gives itself away."""
        return [stratum.name for stratum in self.strata if not stratum.library_truths]

    def deciding_first(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: name != self.deciding)

    def only(self, names: Collection[str]) -> "Protocol":
        if SEALED in names:
            return Protocol(deciding=SEALED, strata=(Stratum(name=SEALED, holds="the sealed set"),))
        return Protocol(
            deciding=self.deciding,
            strata=tuple(stratum for stratum in self.strata if stratum.name in names),
            unguarded=tuple(stratum for stratum in self.strata if stratum.name not in names),
        )


#: To add a guard, list it here and give it a selector under `strata` in conf/.
PROTOCOL = Protocol(
    deciding="s_np_tims",
    strata=(
        Stratum(
            name="s_tims",
            holds="other chemistry on the target instrument",
            fitting="instrument_fitting",
            fitting_text="the only clear gain is on other chemistry than the target's.",
            library_truths=True,
        ),
        Stratum(
            name="s_np",
            holds="the target chemistry on other instruments",
            fitting="chemistry_fitting",
            fitting_text="the only clear gain is on other instruments than the target's.",
        ),
        Stratum(name="s_np_tims", holds="the target chemistry on the target instrument"),
    ),
)
#: That of runs and ledger entries which state none.
FIRST_PROTOCOL = PROTOCOL.only(("s_tims", "s_np", "s_np_tims"))
TARGET_PROTOCOL = Protocol(
    deciding=TARGET,
    strata=(
        Stratum(name=SAME_INSTRUMENT, holds="other molecules from your instrument", library_truths=True),
        Stratum(name="other_libraries", holds="molecules from other libraries"),
        Stratum(name=TARGET, holds="the molecules of data.target"),
    ),
)


def protocol_of(strata: Iterable[str]) -> Protocol:
    """Return the whole protocol that strata of these names belong to. Metrics' names serve too."""
    names = {name.partition("/")[0] for name in strata}
    return PROTOCOL if names.isdisjoint(TARGET_PROTOCOL.names) else TARGET_PROTOCOL
