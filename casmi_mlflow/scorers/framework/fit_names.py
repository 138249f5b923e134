"""What a cached fit is named by, and why an earlier one does not serve."""

import json
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.key_value import KeyValueStore
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.scorers.framework.code_digests import is_ours, sources

_THIS_PROCESS = uuid.uuid4().hex


@dataclass(frozen=True)
class FitName:
    """``maker`` names the code, ``code`` has its modules' digests, and ``inputs`` the seed and parameters."""

    training: str
    maker: list[str]
    code: dict[str, str]
    inputs: dict[str, Any]
    #: Whether the code is known well enough for the result to outlive this process.
    lasting: bool
    #: Tells apart two functions of one name. A version does that instead.
    line: int = 0

    @classmethod
    def of(
        cls,
        training: str,
        code: CodeType,
        module: str,
        near: Iterable[Any],
        version: Any,
        inputs: dict[str, Any],
    ) -> "FitName":
        """Subclasses share an inherited method, so the class of a scorer ``near`` the code counts too."""
        classes = [base for each in near if hasattr(each, "fit") for base in type(each).__mro__[:-1]]
        maker = [module, code.co_qualname, *(base.__qualname__ for base in classes)]
        if version is not None:
            return cls(training, maker, {}, inputs | {"version": version}, lasting=True)
        found = sources([module, *(base.__module__ for base in classes)])
        return cls(training, maker, found.parts, inputs, found.settled, code.co_firstlineno)

    @cached_property
    def digest(self) -> str:
        return digest(
            self.training, self.maker, self.code, self.inputs, self.line, self.lasting or _THIS_PROCESS
        )

    def say_why_it_is_new(self, earlier_fits: KeyValueStore, stratum: str) -> None:
        """If the same code has been fitted on this training set before."""
        if is_ours(self.maker[0]):
            return
        name = digest(self.training, self.maker)
        now = {f"the source of {module}": value for module, value in self.code.items()}
        now |= {key: digest(value) for key, value in self.inputs.items()}
        then = json.loads(earlier_fits.get([name]).get(name, "null")) or now
        earlier_fits.put([(name, json.dumps(now))])
        changed = [key for key in now if then.get(key) != now[key]]
        if not self.lasting:
            why = "its code is in a notebook, or was edited while Python ran"
        elif changed:
            why = f"{', '.join(changed[:5])} changed"
        else:
            return
        is_edit = not self.lasting or changed[0].startswith("the source")
        advice = " To keep a fit through edits, give training.cached a version=." if is_edit else ""
        say(f"Fitting {self.maker[1].partition('.<')[0]} afresh for {stratum}, as {why}.{advice}")
