"""`python -m benchmarks`: measure, and print the tables of docs/evidence.md."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from benchmarks.steps import Steps
from casmi_mlflow.runtime.files import read_json, write_json
from casmi_mlflow.runtime.messages import say
from casmi_mlflow.runtime.settings import flatten

STEPS = (
    "first_use",
    "pipeline",
    "other_commands",
    "ms2ds",
    "ranker",
    "predict",
    "massspecgym",
    "mces",
    "vectors",
    "distances",
    "fragments",
    "tanimoto",
    "keying",
    "search",
    "bootstrap",
    "sweep",
    "start",
    "large_pool",
)
_MET = {True: "yes", False: "**no**", None: "**unknown**"}
_MEMORY_GB = 6
_COMMAND_STEPS = ("pipeline", "other_commands", "ms2ds", "ranker", "predict", "massspecgym")
_ONCE = (
    ("Keying", "first_use", "keying_seconds"),
    ("Describing a candidate", "first_use", "describing_seconds"),
    ("Indexing a pool file", "large_pool", "seconds"),
)


@click.command()
@click.argument("steps", nargs=-1, type=click.Choice(STEPS))
@click.option(
    "--data",
    envvar="CASMI_TEST_DATA",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="The folder of real data that the tests use.",
)
@click.option(
    "--folder",
    default="runs/benchmarks",
    show_default=True,
    type=click.Path(path_type=Path),
    help="Needs 30 GB at full size.",
)
@click.option(
    "--scale",
    default=1.0,
    show_default=True,
    type=click.FloatRange(0.01, 1),
    help="Of the competition's size.",
)
def main(steps: tuple[str, ...], data: Path, folder: Path, scale: float) -> None:
    """Run the named steps, or all. The tables also show the steps that an earlier call measured."""
    folder, path = folder.resolve(), folder / f"results-{scale:g}.json"
    if not (wheel := folder / "molsets-0.3.1-py3-none-any.whl").is_file():
        subprocess.run(
            [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "molsets==0.3.1", "-d", folder],
            check=True,
        )
    work = Steps(folder, data.resolve(), wheel, scale)
    for step in steps or STEPS:
        say(f"== {step}")
        found = getattr(work, step)()
        write_json(path, (read_json(path) if path.is_file() else {}) | {step: found})
    results = read_json(path)
    print("| Work | Against | Measured | Target | Met |\n|---|---|---|---|---|")
    for *cells, met in _targets(results):
        print(f"| {' | '.join(cells)} | {_MET[met]} |")
    print("\n| Command | Seconds | CPU seconds | Peak GB | Seconds at a tenth |\n|---|---|---|---|---|")
    tenth = results.get("pipeline", {}).get("tenth", {}).get("commands", {})
    for name, cost in _commands(results).items():
        small = f"{tenth[name]['seconds']:.0f}" if name in tenth else ""
        times = f"{cost['seconds']:,.0f} | {cost['cpu_seconds']:,.0f}"
        print(f"| {name.replace('_', ' ')} | {times} | {cost['gigabytes']:.1f} | {small} |")
    print("\n| Once for each structure | Structures | Seconds |\n|---|---|---|")
    for label, step, name in _ONCE:
        if found := results.get(step):
            print(f"| {label} | {found['structures']:,} | {found[name]:,.0f} |")
    if found := results.get("ranker"):
        print(f"\n`ranker` takes {found['ratio']:.1f} times as long as `analog`.")
    print(f"\nEvery figure is in {path}")


def _commands(results: dict[str, Any]) -> dict[str, Any]:
    parts = [results.get("pipeline", {}).get("full", {}), *(results.get(step, {}) for step in _COMMAND_STEPS)]
    return {name: cost for part in parts for name, cost in part.get("commands", {}).items()}


def _targets(results: dict[str, Any]) -> Iterator[tuple[str, str, str, str, bool | None]]:
    """Each target with what was measured, and whether it is met: None where that is not known."""
    ratios = (
        ("MCES purge, pairs per CPU second", "myopic-mces", "mces", "speedup", 30_000),
        ("900 close reference pairs", "myopic-mces", "vectors", "speedup", 100),
        ("`mces_distance` on those pairs", "myopic-mces", "distances", "speedup", 300),
        ("`fragments`, as an evaluation asks", "a loop over candidates", "fragments", "speedup", 5),
        ("`fragments`, on structures seen before", "a loop over candidates", "fragments", "warm_speedup", 5),
        ("Tanimoto purge", "RDKit `BulkTanimotoSimilarity`", "tanimoto", "speedup_rdkit", 10),
        ("Tanimoto purge", "FPSim2", "tanimoto", "speedup_fpsim2", 1),
        ("Keying, cold", "a plain RDKit loop", "keying", "speedup", 1.8),
        ("Library search", "`ms_entropy` Flash", "search", "library_speedup", 1),
        ("Analog search", "`ms_entropy` Flash", "search", "analog_speedup", 1),
        ("All cells, 10,000 resamples", "`scipy.stats.bootstrap`", "bootstrap", "speedup", 50),
    )
    for work, peer, step, name, target in ratios:
        if found := results.get(step, {}).get(name):
            yield work, peer, f"{found:,.{2 if found < 10 else 0}f}x", f"{target:,}x", found >= target
        else:
            yield work, peer, "unknown", f"{target:,}x", None
    for work, peer, value, unit, limit in _limits(results):
        measured = "unknown" if value is None else f"{value:.3g}{unit}"
        yield work, peer, measured, f"at most {limit:g}{unit}", None if value is None else value <= limit
    yield _memory(results)


def _limits(results: dict[str, Any]) -> list[tuple[str, str, float | None, str, float]]:
    figures = flatten(results)

    def figure(path: str, scale: float = 1) -> float | None:
        return figures[path] * scale if path in figures else None

    growth = None
    if pipeline := results.get("pipeline"):
        full, tenth = (
            sum(cost["seconds"] for cost in pipeline[size]["commands"].values()) for size in ("full", "tenth")
        )
        growth = full / tenth
    split, analog = (figure(f"pipeline.full.commands.{name}.seconds", 1 / 60) for name in ("split", "analog"))
    return [
        ("Keying, warm", "", figure("keying.warm_seconds"), " s", 10),
        ("The whole split, purge included", "", split, " min", 20),
        ("Structures removed only as undecided", "", figure("pipeline.full.undecided_share", 100), " %", 0.2),
        ("`analog` on a built split", "", analog, " min", 3),
        ("Tenfold library, file to score", "a tenth, same queries", growth, "x", 12),
        ("50-trial sweep on MassBank", "one evaluation", figure("sweep.ratio"), "x", 5),
        ("`casmi --help`", "", figure("start.seconds"), " s", 0.5),
    ]


def _memory(results: dict[str, Any]) -> tuple[str, str, str, str, bool | None]:
    """One command can miss this target, but it takes all of them to meet it."""
    peak = max((cost["gigabytes"] for cost in _commands(results).values()), default=0)
    lacking = [step for step in _COMMAND_STEPS if step not in results]
    measured = f"{peak:.3g} GB" if peak else "unknown"
    if peak and lacking:
        measured += f" without {', '.join(lacking)}"
    met = False if peak > _MEMORY_GB else None if lacking else True
    return "Peak memory, any command", "", measured, f"at most {_MEMORY_GB} GB", met


if __name__ == "__main__":
    main()
