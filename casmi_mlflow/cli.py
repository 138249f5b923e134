"""The `casmi` command. Imports wait until a command runs, so that --help answers at once."""

import json
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

import casmi_mlflow
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.tracking.runner import PACKED

_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
_RULE_SETTING = re.compile(r"\+*(rule|scenarios)(\.[\w.]+)?=")
_HELP = {
    "evaluate": """Evaluate a scorer on the three strata, and log the run.

    \b
    casmi evaluate data=example scorer=analog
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
    "sweep": """Tune a scorer on s_np_tims, cross-fitted.

    The same command resumes a sweep, or adds a worker to a running one.

    \b
    casmi sweep scorer=analog sweep.trials=50
    casmi sweep scorer=my_scorer.yaml sweep/space=my_space.yaml""",
    "audit": """Find what in a library would make a validation lie.

    \b
    casmi audit data=casmi data.path=train.parquet audit.test=test.parquet pool.path=coconut.zip""",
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

    Settings are Hydra overrides, KEY=VALUE. With none, commands run on a simulated demo;
    data=example gives real spectra, with no download. Set CASMI_DEBUG=1 for tracebacks.
    """


def _configured(verb: str) -> None:
    @casmi.command(verb, help=_HELP[verb], context_settings={"ignore_unknown_options": True})
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[KEY=VALUE]...")
    @click.option("--config", "show", is_flag=True, help="Print the resolved config and stop.")
    @_json
    def command(arguments: Sequence[str], show: bool, as_json: bool) -> None:
        overrides = _overrides(arguments)
        if show:
            from casmi_mlflow.config import as_yaml, configure

            tree = configure(overrides, unused=["scorer", "strata"]).tree()
            _print(tree, as_json, as_yaml(tree))
        else:
            _print(getattr(casmi_mlflow, verb)(overrides), as_json)


for _verb in _HELP:
    _configured(_verb)


@casmi.command(context_settings={"ignore_unknown_options": True})
@click.argument("baseline")
@click.argument("candidates", nargs=-1, required=True, metavar="CANDIDATE... [KEY=VALUE]...")
@click.option("--note", default="", help="Why you made this change; it goes in the ledger.")
@click.option("--check", is_flag=True, help="Exit 1 unless every candidate is accepted.")
@click.option(
    "--allow-unverified", is_flag=True, help="Let a run pass whose training or swapped check is missing."
)
@click.option("--allow-swept", is_flag=True, help="Compare a run that moves a parameter after a sweep of it.")
@_json
def compare(baseline: str, candidates: Sequence[str], check: bool, as_json: bool, **options: Any) -> None:
    """Accept or reject a change, and record that in the ledger.

    A run is named by its id, an id prefix, its name, `latest` or `champion`. The default rule asks for a
    gain on novel molecules, and rule=deployment for one on a mixture of known, novel and unlisted ones.

    \b
    casmi compare before after --note "what changed"
    casmi compare before after rule=deployment scenarios.shares.known=0.3
    """
    names, overrides = _runs_and_settings(candidates)
    result = casmi_mlflow.compare(baseline, *names, overrides=overrides, **options)
    _print(result, as_json)
    if check and any(one["verdict"] != "accept" for one in result.get("candidates", [result])):
        raise click.exceptions.Exit(1)


@casmi.command()
@click.argument("action", type=click.Choice(["verify"]), required=False)
@click.option("--html", type=click.Path(dir_okay=False), help="Also write the history as a page with a plot.")
@_json
def ledger(action: str | None, html: str | None, as_json: bool) -> None:
    """Show the champion's history, or verify the ledger.

    `verify` checks the chain, recomputes every verdict, and exits 1 on a problem.
    """
    result = casmi_mlflow.verify_ledger() if action else casmi_mlflow.ledger(html)
    _print(result, as_json)
    if not result.get("ok", True):
        raise click.exceptions.Exit(1)


@casmi.command()
@click.argument("truth")
@click.argument("submission")
@_json
def score(truth: str, submission: str, as_json: bool) -> None:
    """The competition's MRR@25 of a submission file."""
    from casmi_mlflow.data.submissions import score_files
    from casmi_mlflow.runtime.files import existing_file
    from casmi_mlflow.runtime.progress import warn

    scored = score_files(existing_file(truth, "truth file"), existing_file(submission, "submission"))
    if scored["missing"]:
        warn(
            f"{scored['missing']} of the {scored['molecules']} molecules are not in the submission, and "
            "score 0."
        )
    if unknown := scored["unknown_ids"]:
        warn(f"{len(unknown)} ids are not in the truth file and are ignored, such as {unknown[0]!r}.")
    _print(scored, as_json, f"MRR@25 {scored['mrr']:.6f} on {scored['molecules']} molecules")


@casmi.command()
@click.option("--port", default=5000, show_default=True, type=click.IntRange(1, 65535))
def ui(port: int) -> None:
    """Serve MLflow's UI for the runs of this folder."""
    from casmi_mlflow.tracking.store import open_store

    store = open_store()
    click.echo(f"Runs: {store.link(store.experiment_id, port=port)}")
    if not store.remote:
        store.serve(port)


def _runs_and_settings(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """A run's name may hold an equals sign too, so settings are known by their keys."""
    options = next((i for i, argument in enumerate(arguments) if argument.startswith("--")), len(arguments))
    settings = [text for text in arguments[:options] if _RULE_SETTING.match(text)]
    names = [text for text in arguments[:options] if text not in settings]
    return names, settings + _overrides(arguments[options:])


def _overrides(arguments: Sequence[str]) -> list[str]:
    """`mlflow run` passes an undeclared -P KEY=VALUE as --KEY VALUE."""
    overrides, rest = [], iter(arguments)
    for argument in rest:
        if argument in ("-m", "--multirun") or argument.startswith("hydra.mode="):
            raise click.UsageError(
                "Hydra's multirun is not supported: the best of several runs on the same molecules looks "
                "better than it is. To tune a scorer, use `casmi sweep`, which corrects for that. To try a "
                "few scorers, evaluate each and give them all to `casmi compare`."
            )
        if argument.startswith("--") and "=" not in argument:
            if (value := next(rest, None)) is None:
                raise click.UsageError(f"No such option: {argument}. Settings are written KEY=VALUE.")
            argument = value if argument.startswith(f"--{PACKED}") else f"{argument}={value}"
        overrides.append(argument.removeprefix("--"))
    return overrides


def _print(result: Mapping[str, Any], as_json: bool, text: str | None = None) -> None:
    click.echo(json.dumps(result, allow_nan=False) if as_json else text or str(result))


def _expected(error: Exception) -> bool:
    """Whether it tells of the input or the machine, and not of a bug here."""
    return isinstance(error, CasmiError | OSError | MemoryError) or type(error).__module__.startswith(
        ("mlflow.", "sqlite3")
    )


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the run is marked KILLED
    # Only our own result may reach stdout, whatever a scorer's workers or compiled code print.
    sys.stdout = open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")  # noqa: SIM115
    os.dup2(2, 1)
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    try:
        return casmi.main(arguments, prog_name="casmi", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted. Finished work is cached: the same command goes on from there.", err=True)
        return 130
    except Exception as error:
        if os.environ.get("CASMI_DEBUG") or not _expected(error):
            raise
        click.echo(f"Error: {error}", err=True)
        return 2
