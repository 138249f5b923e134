"""The one error that users are meant to read, and the faults of the machine that stand behind others."""

import errno

from casmi_mlflow.runtime.masking import printable

_FULL_DISK_TEXTS = ("No space left on device", "Disk quota exceeded", "database or disk is full")


class CasmiError(Exception):
    """The input is bad or a request is refused. The message names the cause and any fix."""

    def __init__(self, message: object = "") -> None:
        super().__init__(printable(str(message)))


def missing_extra(what: str, extra: str) -> CasmiError:
    return CasmiError(
        f'{what} needs the "{extra}" extra. In the casmi-mlflow checkout, run: pip install ".[{extra}]"'
    )


def missing_driver(address: str, error: ImportError) -> CasmiError:
    package = {"psycopg2": "psycopg2-binary", "MySQLdb": "mysqlclient"}.get(error.name or "", error.name)
    return CasmiError(
        f"The database driver {error.name} for {address} is not installed. Run: pip install {package}"
    )


def machine_fault(error: BaseException | None) -> str | None:
    """Return a line if the disk or the memory ran out behind this error, which a library may wrap."""
    while error is not None:
        if isinstance(error, MemoryError):
            return "The machine ran out of memory. Close other programs, or lower compute.workers."
        code = getattr(error, "errno", None)
        if code in (errno.ENOSPC, errno.EDQUOT) or any(text in str(error) for text in _FULL_DISK_TEXTS):
            where = f" at {error.filename}" if isinstance(error, OSError) and error.filename else ""
            return (
                f"The disk is full: no space is left{where}. Free some, for example with `casmi cache "
                "prune`, or move cache_dir. Finished work is kept."
            )
        error = error.__cause__ or error.__context__
    return None
