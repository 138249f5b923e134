"""The `casmi` command. Imports wait until a command runs, so that --help answers at once."""

import atexit
import gc
import io
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

import casmi_mlflow
from casmi_mlflow.runtime.masking import MaskedStream, masked_tree, printable
from casmi_mlflow.runtime.messages import CasmiError, machine_fault
from casmi_mlflow.tracking.runner import PACKED, SECRETS

_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
_settings = click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[KEY=VALUE]...")
#: For commands that take settings, which `mlflow run` passes as unknown options.
_LENIENT = {"ignore_unknown_options": True}
_MULTIRUN = re.compile(r"-m|--multirun|hydra\.mode=.*")
_HELP = {
    "evaluate": """Evaluate a scorer on held-out molecules, and log the run.

    \b
    casmi evaluate scorer=analog
    casmi evaluate scorer=my_scorer.yaml smoke=true   (a quick try on 40 molecules; logs nothing)
    casmi evaluate data.target=my_standards.msp
    casmi evaluate scorer=ms2ds data=casmi data.path=train.parquet pool.path=coconut.zip
    casmi evaluate scorer=submission scorer.path=DIR
    casmi evaluate scorer=my_scorer.yaml seeds=[0,1,2] run_name=first""",
    "split": """Build the strata and purge, and show what each step leaves.

    \b
    casmi split data=library data.path=[a.mgf,b.msp] pool.path=pool.csv strata=my_strata.yaml""",
    "export": """Write each stratum as a competition folder.

    \b
    casmi export out=DIR
    casmi export out=DIR purge.scope=joint export.light=true
    casmi export out=DIR preset=lean export.known=true export.unlisted=true""",
    "sweep": """Tune a scorer on the molecules that decide, cross-fitted.

    The same command resumes a sweep, or adds a worker to a running one.

    \b
    casmi sweep scorer=analog sweep.trials=50
    casmi sweep scorer=my_scorer.yaml sweep/space=my_space.yaml""",
    "predict": """Fit on the whole library, answer a file of unknowns, and write a submission.

    \b
    casmi predict from_run=champion test=test.parquet out=submission.csv
    casmi predict scorer=fusion test=unknowns.mgf out=answers.csv""",
    "register": """Fit on the whole library, and register that as the MLflow model `casmi`.

    It gets the alias `champion` if it is fitted from a run that is champion.

    \b
    casmi register from_run=champion""",
    "benchmark": """Score a method on a given test set, under its own ids.

    \b
    casmi benchmark test=challenges.mgf data=example scorer=fusion
    casmi benchmark test=truth.csv scorer=table scorer.path=sirius.tsv run_name=SIRIUS
    casmi benchmark benchmark=massspecgym test=MassSpecGym.tsv benchmark.candidates=candidates.json""",
    "audit": """Find what in a library would make a validation lie.

    \b
    casmi audit data=casmi data.path=train.parquet test=test.parquet pool.path=coconut.zip""",
    "ladder": """Show how a score falls as leaks are closed.

    \b
    casmi ladder scorer=analog scenarios.shares.known=0.3""",
    "transfer": """Measure what a scorer loses on the target instrument.

    \b
    casmi transfer scorer=analog""",
}


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(casmi_mlflow.__version__, message="casmi-mlflow %(version)s")
def casmi() -> None:
    """Tell whether a change to an MS/MS spectrum-to-structure method is real.

    Settings are Hydra overrides, KEY=VALUE. With none, commands run on the real spectra
    that come with the package; data=demo gives simulated ones. Set CASMI_DEBUG=1 for tracebacks.
    """


def _add_command(verb: str) -> None:
    """Add one of the commands that take nothing but settings."""

    @casmi.command(verb, help=_HELP[verb], context_settings=_LENIENT)
    @_settings
    @click.option("--config", "show", is_flag=True, help="Print the resolved config and stop.")
    @_json
    def command(arguments: Sequence[str], show: bool, as_json: bool) -> None:
        overrides = _overrides(arguments)
        if show:
            from casmi_mlflow.config.composition import as_yaml, configure

            tree = configure(overrides, unused=["scorer", "strata"]).tree()
            _print(tree, as_json, as_yaml(tree))
        else:
            _print(getattr(casmi_mlflow, verb)(overrides), as_json)


for _verb in _HELP:
    _add_command(_verb)


@casmi.command(context_settings=_LENIENT)
@click.argument("baseline", metavar="OLD")
@click.argument("candidates", nargs=-1, required=True, metavar="NEW... [KEY=VALUE]...")
@click.option("--note", default="", help="Why you made this change; it goes in the ledger.")
@click.option("--check", is_flag=True, help="Exit 1 unless the rule accepts every new run.")
@click.option("--details", is_flag=True, help="Show every check with its numbers, and what differs.")
@click.option("--format", type=click.Choice(["markdown"]), help="Print it for a pull request or job summary.")
@click.option("--dry-run", is_flag=True, help="Record nothing, so that no champion changes.")
@click.option(
    "--allow-unverified", is_flag=True, help="Let a run pass whose training or swapped check is missing."
)
@click.option("--allow-swept", is_flag=True, help="Compare a run that moves a parameter after a sweep of it.")
@_json
def compare(baseline: str, candidates: Sequence[str], check: bool, as_json: bool, **options: Any) -> None:
    """Say whether a new run is better than an old one, and record that in the ledger.

    A run is named by its id, an id prefix, its name, `latest` or `champion`. The outcome is better, no worse,
    undecided, no gain, worse or not trusted. The default rule accepts a gain on molecules without library
    spectra, and `rule=deployment` one on a whole sample. `rule=no_worse` accepts a change that does no harm.

    \b
    casmi compare before after --note "what changed"
    casmi compare before after rule=deployment scenarios.shares.known=0.3
    casmi compare champion latest rule=no_worse --check --dry-run --format markdown
    """
    result = casmi_mlflow.compare(baseline, *_overrides(candidates), **options)
    is_refused = any(one["verdict"] != "accept" for one in result.get("candidates", [result]))
    _print(result, as_json, failed=check and is_refused)


@casmi.command(context_settings=_LENIENT)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[OLD NEW] [KEY=VALUE]...")
@click.option("--check", is_flag=True, help="Exit 1 unless the gain is confirmed.")
@click.option("--trust", is_flag=True, help="Let the runs' configs run code that is not built in.")
@click.option("--allow-unverified", is_flag=True, help="Let a method pass whose training is unknown.")
@_json
def confirm(arguments: Sequence[str], check: bool, as_json: bool, **options: Any) -> None:
    """Measure the champion's gain on sealed molecules, once.

    It fits the first old run and the champion again, scores both on molecules that no run has been asked,
    and records that in the ledger. The same molecules confirm nothing a second time.

    \b
    casmi confirm
    casmi confirm rule=deployment --trust
    casmi confirm first best test=new_standards.mgf
    """
    result = casmi_mlflow.confirm(*_overrides(arguments), **options)
    _print(result, as_json, failed=check and not result["confirmed"])


@casmi.command()
@click.argument("action", type=click.Choice(["verify", "merge", "acknowledge"]), required=False)
@click.argument("names", nargs=-1, metavar="[FILE | RUN...]")
@click.option("--html", type=click.Path(dir_okay=False), help="Also write the history as a page with a plot.")
@click.option("--full", is_flag=True, help="With verify: recompute even the verdicts that held before.")
@click.option("--note", default="", help="With acknowledge: what happened to the runs.")
@_json
def ledger(
    action: str | None, names: Sequence[str], html: str | None, full: bool, note: str, as_json: bool
) -> None:
    """Show the champion's history, or verify or mend the ledger.

    \b
    casmi ledger verify            checks it and recomputes its verdicts; exits 1 on a problem
    casmi ledger merge FILE        joins another branch's ledger to this one
    casmi ledger merge             settles a git conflict, and fetches missing entries from the store
    casmi ledger acknowledge RUN   records that a compared run is gone
    """
    if len(names) > {"merge": 1, "acknowledge": len(names)}.get(action or "", 0):
        raise click.UsageError(f"Got unexpected extra argument ({names[-1]})")
    actions = {"--html": (html, None), "--full": (full, "verify"), "--note": (note, "acknowledge")}
    if idle := [option for option, (given, own) in actions.items() if given and action != own]:
        click.echo(f"Warning: These options have no effect here: {', '.join(idle)}.", err=True)
    result: Mapping[str, Any]
    if action == "verify":
        result = casmi_mlflow.verify_ledger(full)
    elif action == "merge":
        result = casmi_mlflow.merge_ledger(*names)
    elif action == "acknowledge":
        result = casmi_mlflow.acknowledge_loss(*names, note=note)
    else:
        result = casmi_mlflow.ledger(html)
    _print(result, as_json, failed=not result.get("ok", True))


@casmi.command(context_settings=_LENIENT)
@click.argument("run")
@_settings
@click.option("--trust", is_flag=True, help="Run the code that the run logged. It can do anything you can.")
@_json
def reproduce(run: str, arguments: Sequence[str], trust: bool, as_json: bool) -> None:
    """Make a run again from what it logged, and say whether its rankings match. Exits 1 if not.

    \b
    casmi reproduce champion
    casmi reproduce RUN data.path=my/train.parquet --trust
    """
    result = casmi_mlflow.reproduce(run, _overrides(arguments), trust=trust)
    _print(result, as_json, failed=not result["reproduced"])


@casmi.command()
@click.argument(
    "arguments", nargs=-1, metavar="[prune | export-keys FILE | import-keys FILE] [cache_dir=DIR]"
)
@click.option(
    "--older-than",
    default=0.0,
    type=click.FloatRange(0),
    metavar="DAYS",
    help="Prune only what has been idle so long.",
)
@click.option("--all", "everything", is_flag=True, help="Prune keys and splits too, which are slow to make.")
@_json
def cache(arguments: Sequence[str], older_than: float, everything: bool, as_json: bool) -> None:
    """Show the cache's sizes, prune it, or hand its keys over as one file.

    \b
    casmi cache
    casmi cache prune --older-than 30
    casmi cache export-keys keys.parquet
    """
    rest, file = list(arguments), None
    for position, argument in enumerate(arguments[:-1]):
        if argument.endswith("-keys") and not arguments[position + 1].startswith("cache_dir="):
            file = rest.pop(position + 1)
            break
    _print(casmi_mlflow.cache(None, rest, file=file, older_than=older_than, everything=everything), as_json)


@casmi.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--format", type=click.Choice(["markdown", "latex", "csv"]), help="Print it in this form.")
@click.option("--out", type=click.Path(file_okay=False), help="A folder for every form, and for the figures.")
@_json
def table(runs: Sequence[str], format: str | None, out: str | None, as_json: bool) -> None:
    """Rank runs on one split or test set, with intervals and paired tests. No champion changes.

    \b
    casmi table                  every run on the latest one's split or test set
    casmi table A B C --format latex
    casmi table --out paper
    """
    _print(casmi_mlflow.table(*runs, format=format, out=out), as_json)


@casmi.command(context_settings=_LENIENT)
@click.argument("run")
@click.argument("molecule")
@_settings
@_json
def explain(run: str, molecule: str, arguments: Sequence[str], as_json: bool) -> None:
    """Draw one molecule of a run or a prediction, with its top candidates and a mirror plot.

    MOLECULE is an id from the report's list, or the truth's key, or the start of either.

    \b
    casmi explain champion m_3f2a out=miss.html
    """
    _print(casmi_mlflow.explain(run, molecule, _overrides(arguments)), as_json)


@casmi.command()
@_json
def sync(as_json: bool) -> None:
    """Log the results that were kept while the tracking store was down.

    Any other command that uses the store does so too. Runs whose process has died are marked KILLED.
    """
    _print(casmi_mlflow.sync(), as_json)


@casmi.command()
@click.argument("truth")
@click.argument("submission")
@click.option("--per-molecule", type=click.Path(dir_okay=False), help="Write each molecule's rank as CSV.")
@_json
def score(truth: str, submission: str, per_molecule: str | None, as_json: bool) -> None:
    """Compute the competition's MRR@25 of a submission, with its 95 % interval.

    SUBMISSION may also be a long table of scores, or another tool's results.
    """
    _print(casmi_mlflow.score(truth, submission, per_molecule), as_json)


@casmi.command()
@click.option("--port", type=click.IntRange(1, 65535), help="By default the last one, or 5000. Links use it.")
def ui(port: int | None) -> None:
    """Serve MLflow's UI for the runs of this folder."""
    from casmi_mlflow.comparison.ledger import Ledger
    from casmi_mlflow.config.schema import warn_of_idle
    from casmi_mlflow.tracking.ledger.mirror import Mirror
    from casmi_mlflow.tracking.runs.recovery import recovered_store
    from casmi_mlflow.tracking.views import KEEPING_COLUMNS, latest_table, refresh_views

    store, book = recovered_store(), Ledger.read()
    # A ledger that is broken or behind the store would mark the wrong champion.
    if not book.problems and not Mirror.of(store, book, whole=False).missing:
        refresh_views(store, book)
    click.echo(f"Runs: {latest_table(store, port)}")
    click.echo(KEEPING_COLUMNS, err=True)
    if not store.remote:
        store.serve(port or store.ui_port)
    elif port:
        warn_of_idle("ui on a remote store", ["--port"])


def _overrides(arguments: Sequence[str]) -> list[str]:
    """`mlflow run` passes an undeclared -P KEY=VALUE as --KEY VALUE."""
    overrides, rest = [], iter(arguments)
    for argument in rest:
        if _MULTIRUN.fullmatch(argument):
            raise click.UsageError(
                "Hydra's multirun is not supported: the best of several runs on the same molecules looks "
                f"better than it is. {_in_place_of_multirun(arguments)}"
            )
        if argument == "--trust":
            argument = "trust=true"
        if argument.startswith("--") and "=" not in argument:
            if (value := next(rest, None)) is None:
                raise click.UsageError(f"No such option: {argument}. Settings are written KEY=VALUE.")
            argument = value if argument.startswith(f"--{PACKED}") else f"{argument}={value}"
        overrides.append(argument.removeprefix("--"))
    secrets = json.loads(os.environ.get(SECRETS, "{}"))
    return [secrets.get(override, override) for override in overrides]


def _in_place_of_multirun(arguments: Sequence[str]) -> str:
    from casmi_mlflow.config.overrides import as_grid

    if grid := as_grid([argument for argument in arguments if not _MULTIRUN.fullmatch(argument)]):
        command = shlex.join(["casmi", "sweep", *grid])
        return f"This sweep tries the same values, and corrects for that:\n\n{command}"
    return (
        "To tune a scorer, use `casmi sweep`, which corrects for that. To try a few scorers, evaluate each "
        "and give them all to `casmi compare`."
    )


def _print(result: Mapping[str, Any], as_json: bool, text: str | None = None, failed: bool = False) -> None:
    shown = json.dumps(masked_tree(result), allow_nan=False) if as_json else printable(text or str(result))
    click.echo(shown)
    if failed:
        raise click.exceptions.Exit(1)


def _is_expected(error: Exception) -> bool:
    """Say whether an error tells of the input or the machine, and not of a bug here."""
    is_the_stores = type(error).__module__.startswith(("mlflow.", "sqlite3", "sqlalchemy."))
    return is_the_stores or isinstance(error, CasmiError | OSError | MemoryError)


def main() -> None:
    # The imports make millions of objects that never die. Walking them again and again took a fifth of a
    # command.
    gc.set_threshold(200_000, 20, 50)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the run is marked KILLED
    # Only our own result may reach stdout, whatever a scorer's workers or compiled code print.
    sys.stdout = open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")  # noqa: SIM115
    os.dup2(2, 1)
    sys.stderr = MaskedStream(sys.stderr)  # for what libraries log, and for tracebacks
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    try:
        return casmi.main(arguments, prog_name="casmi", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        click.echo(printable(shown.getvalue()), err=True, nl=False)
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted. Finished work is cached: the same command goes on from there.", err=True)
        return 130
    except Exception as error:
        fault = machine_fault(error)
        if os.environ.get("CASMI_DEBUG") or not (fault or _is_expected(error)):
            raise
        click.echo(printable(f"Error: {fault or error}"), err=True)
        return 2
