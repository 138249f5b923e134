"""The earlier runs that a command names, and taking its config from one."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from casmi_mlflow.api.result import Result
from casmi_mlflow.config.composition import Request, as_overrides, configure
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.overrides import literal, unquoted
from casmi_mlflow.config.schema import EFFECTS, USES, is_setting, key_of, rule_in
from casmi_mlflow.config.stored import foreign_code, missing_secrets, stored_request
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.runtime.masking import masked_tree
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import Effect, effect_of, flatten, is_within
from casmi_mlflow.tracking.ledger.mirror import named_run
from casmi_mlflow.tracking.recipe import InputFile, import_folders, load_recipe
from casmi_mlflow.tracking.runs.loading import LoadedRun, load_run, runs_called
from casmi_mlflow.tracking.runs.recorder import Recorder
from casmi_mlflow.tracking.store import TrackingStore

Overrides = str | Sequence[str]
#: What shapes a fit outside a split: the library, the pool, and the rules of training lists.
_OF_A_FIT = ("data", "pool", "query", "purge", "split.seed", "scorer", "seeds", "training", "casemix")


def listed(arguments: Sequence[Overrides | Result]) -> list[str]:
    """Flatten a command's arguments to texts. A result stands for its run's id."""
    texts = [each.run_id if isinstance(each, Result) else each for each in arguments]
    return [text for each in texts for text in ([each] if isinstance(each, str) else each)]


def request_for(
    recorder: Recorder, command: str, overrides: list[str], settings: Mapping[str, Any]
) -> tuple[Request, LoadedRun | None]:
    """Configure a command, and return too the run that ``from_run`` took its config from."""
    named = [unquoted(text.partition("=")[2]) for text in overrides if text.startswith("from_run=")]
    name = settings.get("from_run") or next(reversed(named), None)
    if name is None:
        unused = {"strata", "scorer"} - set(USES[command])
        return configure(overrides, settings, unused), None
    if "from_run" not in USES[command]:
        raise CasmiError(
            "from_run is for predict, benchmark and register. To repeat a run, use `casmi reproduce`."
        )
    [name] = listed([name])
    typed = [*overrides, *as_overrides({**settings, "from_run": name})]
    run = named_run(recorder.store, name, rule_in(typed), for_other_spectra=True)
    source = load_run(recorder.store, run)
    request = request_of(recorder.store, source, typed)
    recorder.tags({"casmi.from_run": source.run_id})
    return request, source


def request_of(store: TrackingStore, source: LoadedRun, overrides: list[str], scorer: Any = None) -> Request:
    """Take a run's config, if it is safe to use. ``scorer`` is the object, for a run that was given one."""
    stored = source.evaluation.info.config
    if not source.evaluation.info.was_watched:  # false was then the default, and declared nothing
        stored = stored | {"pretrained": stored["pretrained"] or None}
    request = stored_request(stored | {"from_sweep": None}, with_its_cache(stored, overrides))
    foreign = foreign_code(request.config.scorer) if scorer is None else []
    if foreign and not request.config.trust:
        raise CasmiError(
            f"The config of {source.name} runs code that is not built in: {', '.join(foreign)}. If you trust "
            "it, add --trust. The code is imported from this machine."
        )
    if missing := " ".join(missing_secrets(request.config.scorer)):
        raise CasmiError(missing)
    if foreign:
        sys.path += [one for one in import_folders(store, source) if one not in sys.path]
    return replace(request, choices=request.choices | {"scorer": source.name}, scorer=scorer)


def with_its_cache(stored: Mapping[str, Any], overrides: list[str]) -> list[str]:
    """A run's own cache serves if it is on this machine, and the user names no other."""
    is_here = Path(stored["cache_dir"], "libraries").expanduser().is_dir()
    return [f"cache_dir={literal(stored['cache_dir'])}", *overrides] if is_here else overrides


def departures(store: TrackingStore, source: LoadedRun, inputs: Inputs, method: Method) -> list[str]:
    """List how the method differs from the ``source`` run's: in its settings, its code or its files."""
    info, recipe = source.evaluation.info, load_recipe(store, source)
    then = flatten(info.config)
    now = flatten(inputs.request.logged_tree() | {"scorer": masked_tree(method.config())})
    # A setting that one release lacks is no change.
    free_form = {key for key in (*then, *now) if is_within(key, ["scorer", "data.demo"])}
    differing = {key for key in then.keys() & now.keys() | free_form if then.get(key) != now.get(key)}
    if recipe:  # a file counts by its content, wherever it lies
        read = [(file.key, file.digest) for file in recipe.inputs]
        here = [(file.key, file.digest) for file in input_files(inputs)]
        differing -= {key for key, _ in read} - {"pool.tiers"}
        differing |= {key for key, _ in set(read) ^ set(here)}
    settings = [key for key in differing if is_within(key, _OF_A_FIT)]
    settings = [key for key in settings if effect_of(key, EFFECTS) != Effect.REPORT]
    return [*sorted(settings), *method.identity.changes_since(info.scorer_inputs or {})]


def input_files(inputs: Inputs) -> list[InputFile]:
    """Digest the named files that exist. A command need not read all that its config names."""
    return [
        InputFile(key=key, path=name, digest=inputs.resources.content_digest(path))
        for key, name in inputs.named_files()
        if (path := Path(name).expanduser()).exists()
    ]


def runs_and_settings(store: TrackingStore, texts: list[str]) -> tuple[list[str], list[str]]:
    """Tell runs from settings. A run may be called ``pool.ppm=5``, but not after a setting of the rule."""
    settings = [one for one in texts if is_setting(one) and (is_of_rule(one) or not runs_called(store, one))]
    return [text for text in texts if text not in settings], settings


def is_of_rule(setting: str) -> bool:
    return is_within(key_of(setting), ["rule", "scenarios"])
