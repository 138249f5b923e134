"""The one error that users are meant to read."""


class CasmiError(Exception):
    """Bad input or a refused request. The message names the cause and, where there is one, the fix."""


def missing_extra(what: str, extra: str) -> CasmiError:
    return CasmiError(
        f'{what} needs the "{extra}" extra. In the casmi-mlflow checkout, run: pip install ".[{extra}]"'
    )
