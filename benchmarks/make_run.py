"""`python -m benchmarks.make_run`: how well `make run` uses two cores, from an empty cache."""

import tempfile
from pathlib import Path

import click

from benchmarks.commands import watched

_PROJECT = Path(__file__).parents[1]


@click.command()
@click.argument("settings", nargs=-1)
def main(settings: tuple[str, ...]) -> None:
    """Do what `make run` does after the install. SETTINGS replace its scorer=ms2ds."""
    parameters = [word for setting in settings or ["scorer=ms2ds"] for word in ("-P", setting)]
    with tempfile.TemporaryDirectory() as folder:
        run = watched(Path(folder), ["-m", "mlflow", "run", str(_PROJECT), *parameters], bytes.decode)
    print(run["result"])
    print(
        f"{run['seconds']:.0f} s, which is {run['seconds'] / run['cpu_seconds']:.2f} of its CPU time (0.6)."
    )
    print(f"Peak memory: {run['gigabytes']:.1f} GB (4).")


if __name__ == "__main__":
    main()
