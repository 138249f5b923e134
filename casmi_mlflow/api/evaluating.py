"""`evaluate`, and its quick form, which logs nothing and so need not wait for MLflow's import."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from casmi_mlflow.api.result import EvaluationResult, SmokeResult
from casmi_mlflow.config.composition import Request, configure
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.config.schema import key_of, used_by
from casmi_mlflow.evaluation.validation.smoke import smoke_test
from casmi_mlflow.report.evaluation import smoke_page
from casmi_mlflow.runtime.cache import in_use
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.journal import Journal, keeping
from casmi_mlflow.runtime.processes import environment, running_a_scorer


def evaluate(
    *overrides: str | Sequence[str],
    scorer: Any = None,
    data: str | Mapping[str, Any] | None = None,
    run_name: str | None = None,
    seeds: Sequence[int] | None = None,
    smoke: bool | None = None,
    **settings: Any,
) -> EvaluationResult:
    """Score a method on the held-out molecules, beside the blind controls, and log the run.

    Args:
        overrides: Settings as on the command line, such as ``"scorer.power=4"``, or lists of them.
        scorer: A built-in's name, a YAML file, a class, an instance, or a function ``(query, candidates)``
            that returns one number for each candidate. The default is ``analog``.
        data: ``"example"`` (real spectra, no download), ``"casmi"``, ``"massbank"`` or ``"library"``; or
            values of ``data.*`` as a dict. The default is the example of real spectra.
        run_name: What `compare` and MLflow will know the run by.
        seeds: One fit is made for each.
        smoke: True only tries the method, with one fit and 40 molecules that decide nothing, and logs no run.
        settings: Any other config key. A section is a dict, as in ``pool={"ppm": 5}``.

    Raises:
        CasmiError: For bad input. The run is then marked FAILED.

    Example::

        def mass_error(query, candidates):
            return -abs(candidates.masses - query.neutral_mass)

        result = evaluate(data="example", scorer=mass_error, run_name="mass-error")
        result["strata"]["s_np_tims"]["mrr"]
    """
    named = {"data": data, "scorer": scorer, "run_name": run_name, "seeds": seeds, "smoke": smoke}
    settings = {name: value for name, value in named.items() if value is not None} | settings
    typed = [text for each in overrides for text in ([each] if isinstance(each, str) else each)]
    if (smoke or "smoke" in map(key_of, typed)) and (request := configure(typed, settings)).config.smoke:
        return _tried(request)
    from casmi_mlflow.api.evaluation_runs import logged_evaluation

    return logged_evaluation(typed, settings)


def _tried(request: Request) -> SmokeResult:
    used_by("evaluate smoke=true", [*request.overrides, *(["run_name="] if request.config.run_name else [])])
    inputs = Inputs(request)
    with running_a_scorer(), _unlogged(), keeping(Journal()), in_use(inputs.resources.cache_dir):
        tried = smoke_test(inputs.method(), inputs.prepared(), inputs.config.scenarios)
    page = smoke_page(tried, request.choices["scorer"], inputs.simulated)
    values = {"run_id": None, "simulated": inputs.simulated, **vars(tried)}
    return SmokeResult(values, page.brief(), page=page)


@contextmanager
def _unlogged() -> Iterator[None]:
    """Send what a scorer logs to a store that is thrown away, unless the caller has a run of its own open."""

    def has_open_run() -> bool:
        return "mlflow" in sys.modules and sys.modules["mlflow"].active_run() is not None

    is_the_callers = has_open_run()
    with scratch_folder() as folder:
        store = {"MLFLOW_TRACKING_URI": (folder / "runs").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
        experiment = {"MLFLOW_EXPERIMENT_ID": "0", "MLFLOW_EXPERIMENT_NAME": "Default"}
        with environment({} if is_the_callers else store | experiment):
            try:
                yield
            finally:
                while not is_the_callers and has_open_run():
                    sys.modules["mlflow"].end_run()
