"""A built-in scorer with its defaults, for use inside one's own."""

from functools import cache
from typing import Any

from casmi_mlflow.config.composition import CONF, configure
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.scorers.framework.building import build


def make_scorer(name: str, **parameters: Any) -> Any:
    """The scorer that ``scorer=NAME`` gives, not yet fitted. A section of parameters is a dict.

    >>> make_scorer("analog", power=4, search={"tolerance": 0.02}).power
    4.0
    """
    names = sorted(path.stem for path in (CONF / "scorer").glob("*.yaml"))
    if name not in names:
        raise CasmiError(f"There is no built-in scorer {name!r}. They are: {', '.join(names)}.")
    if not parameters:
        return build(_defaults(name))
    return build(configure([f"scorer={name}"], {"scorer": parameters}).config.scorer)


@cache
def _defaults(name: str) -> dict[str, Any]:
    """Composing takes half a second, and a second stage asks once for each fold."""
    return configure([f"scorer={name}"]).config.scorer
