"""Which settings each command reads. One that it does not is never refused, and never ignored in silence."""

import re
from collections.abc import Sequence

from casmi_mlflow.config.schema import Config
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.runtime.trees import is_within
from casmi_mlflow.stats.rule import STRATA_RULE

_DATA = "cache_dir compute data pool.path pool.reference"
_SPLIT = f"{_DATA} strata query purge split preset"
_POOL = "pool.tiers pool.extra pool.fill_only pool.ppm pool.seed pool.priors pool.shortlist"
_METHOD = f"{_POOL} pool.max_proposals scorer seeds training casemix"
_SCORED = f"{_METHOD} from_sweep trained_on pretrained bootstrap"
_FITTED = f"run_name {_DATA} {_METHOD} query purge split.seed from_run trust predict.adducts predict.polarity"
_EVALUATION = f"run_name {_SPLIT} {_SCORED} pool scenarios structures_seen checks diagnostics"
_STORED_RUN = f"{_SPLIT} {_POOL} rule.name test benchmark predict.adducts predict.polarity"
_RULE = "rule scenarios.shares scenarios.unlisted_discount"
_FILES = "pool.tiers pool.extra strata.avoid casemix.path trained_on structures_seen"
USES = {
    command: keys.split()
    for command, keys in {
        "evaluate": _EVALUATION,
        "sweep": f"{_EVALUATION} sweep",
        "split": f"run_name {_SPLIT}",
        "export": f"run_name {_SPLIT} {_POOL} pool.extra_coverage export out",
        "ladder": f"run_name {_SPLIT} {_SCORED} pool.extra_coverage scenarios structures_seen ladder",
        "transfer": f"run_name {_DATA} {_SCORED} query purge split preset transfer "
        "strata.s_np_tims.instrument strata.s_np.instrument",
        "audit": f"run_name {_DATA} audit test casemix.rare transfer.target strata.s_np_tims.instrument",
        "benchmark": f"{_FITTED} {_SCORED} split.swaps preset test benchmark checks diagnostics",
        "predict": f"{_FITTED} from_sweep predict test out scenarios.shares diagnostics.top_candidates",
        "register": f"{_FITTED} from_sweep predict.top predict.chunk predict.standards "
        "predict.model_name scenarios.shares",
        "reproduce": (
            f"{_STORED_RUN} {_SCORED} pool scenarios.known scenarios.min_known trust structures_seen"
        ),
        "explain": f"{_STORED_RUN} diagnostics.top_candidates out",
        "compare": _RULE,
        "confirm": f"{_RULE} {_DATA} {_FILES} scorer trust test predict.adducts predict.polarity "
        "benchmark.purge benchmark.candidates benchmark.identity benchmark.unit",
        "table": "rule.name",
        "cache": "cache_dir",
    }.items()
}


def key_of(override: str) -> str:
    """
    >>> key_of("+scorer@scorer.base=library"), key_of("sweep/space=mine.yaml")
    ('scorer', 'sweep.space')
    """
    return re.split("[=@]", override.lstrip("+~"))[0].replace("/", ".")


def is_setting(text: str) -> bool:
    return "=" in text and is_within(key_of(text), [*Config.model_fields, "preset", "hydra"])


def used_by(command: str, overrides: Sequence[str]) -> list[str]:
    """Those that are not known to have no effect. One line names the others."""
    keys = list(map(key_of, overrides))
    read = [*USES[command], "hydra", *(["rule.name"] if "from_run" in keys else [])]
    if "from_run" not in keys and command not in ("reproduce", "confirm"):
        read = [key for key in read if key != "trust"]
    # Choosing a group sets the keys within it.
    idle = [
        text
        for text, key in zip(overrides, keys, strict=True)
        if is_setting(text) and not is_within(key, read) and not any(is_within(one, [key]) for one in read)
    ]
    warn_of_idle(command, list(map(key_of, idle)))
    return [text for text in overrides if text not in idle]


def warn_of_idle(command: str, names: Sequence[str]) -> None:
    if names:
        warn(f"These settings have no effect on `casmi {command}`: {', '.join(dict.fromkeys(names))}.")


def rule_in(overrides: Sequence[str]) -> str:
    """The rule whose champion is meant."""
    named = [
        text.partition("=")[2].strip("'\"") for text in overrides if key_of(text) in ("rule", "rule.name")
    ]
    return named[-1] if named else STRATA_RULE
