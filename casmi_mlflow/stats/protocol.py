"""The strata and their roles, as one value. Each run stores the protocol that it followed."""

from collections.abc import Collection

from casmi_mlflow.runtime.records import Record


class Stratum(Record):
    """``fitting`` is the cause of rejection when this stratum alone gains. ``fitting_text`` explains it.

    ``library_truths`` says that its truths are in no database, and in the pool only as library structures.
    """

    name: str
    fitting: str | None = None
    fitting_text: str = ""
    library_truths: bool = False


class Protocol(Record):
    """One stratum decides. The others are guards, which a change must not harm."""

    deciding: str
    strata: tuple[Stratum, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(stratum.name for stratum in self.strata)

    @property
    def guards(self) -> list[Stratum]:
        return [stratum for stratum in self.strata if stratum.name != self.deciding]

    @property
    def fitting_causes(self) -> dict[str, str | None]:
        return {guard.name: guard.fitting for guard in self.guards}

    def only(self, names: Collection[str]) -> "Protocol":
        return self.model_copy(update={"strata": tuple(s for s in self.strata if s.name in names)})


#: To add a guard, list it here and give it a selector under `strata` in conf/.
PROTOCOL = Protocol(
    deciding="s_np_tims",
    strata=(
        Stratum(
            name="s_tims",
            fitting="instrument_fitting",
            fitting_text="the only gain is on the right instrument with the wrong chemistry (s_tims).",
            library_truths=True,
        ),
        Stratum(
            name="s_np",
            fitting="chemistry_fitting",
            fitting_text="the only gain is on the right chemistry with the wrong instrument (s_np).",
        ),
        Stratum(name="s_np_tims"),
    ),
)
#: That of runs and ledger entries which state none.
FIRST_PROTOCOL = PROTOCOL.only(("s_tims", "s_np", "s_np_tims"))
