"""A built-in scorer with its defaults, for use inside one's own."""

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
    return build(configure([f"scorer={name}"], {"scorer": parameters} if parameters else {}).config.scorer)
