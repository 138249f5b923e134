"""A fitted method in a folder of its own, from which it answers with no library, pool file or cache."""

import pickle
import shutil
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import cloudpickle

from casmi_mlflow import __version__
from casmi_mlflow.chem.key_cache import KEYS, load_keys, save_keys
from casmi_mlflow.evaluation.prediction.predictor import Predictor
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.files import read_json, require_format, write_json
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.command import Command
from casmi_mlflow.scorers.framework.code_digests import is_users
from casmi_mlflow.scorers.framework.fit_cache import Memo
from casmi_mlflow.scorers.framework.training import TrainingView

FORMAT = 4
_PACKAGE = "casmi_mlflow."
_ABOUT, _FITTED, _KEYS = "casmi.json", "predictor.pickle", "keys.parquet"
#: Where the modules and the single names are now that the models of earlier releases refer to.
_MOVED = {
    "chem.fingerprints.unpack": "chem.fingerprints.unpack_fingerprints",
    "chem.tanimoto": "chem.fingerprints",
    "evaluation.library_matches": "evaluation.first_guesses",
    "evaluation.predicting": "evaluation.prediction.predictor",
    "evaluation.saving": "evaluation.prediction.saving",
    "runtime.errors": "runtime.messages",
    "runtime.resources": "runtime.cache",
    "scorers.framework.by_scores": "scorers.framework.answering",
    "scorers.framework.contract._Borrowed": "scorers.framework.contract.Borrowed",
    "scorers.framework.contract.Spectrum": "scorers.framework.values.Spectrum",
    "scorers.framework.composite": "scorers.framework.contract",
    "scorers.framework.task": "scorers.framework.questions",
    "scorers.framework.training.Fold": "scorers.framework.folds.Fold",
    "scorers.framework.training.Memo": "scorers.framework.fit_cache.Memo",
    "scorers.framework.training._ListUse": "scorers.framework.fit_cache.ListUse",
    "scorers.framework.traits": "scorers.framework.contract",
    "scorers.ms2ds_weights": "scorers.ms2ds_network",
    "scorers.propagation": "scorers.analog",
    "splits.pool_settings": "splits.catalogue",
    "splits.shortlist": "splits.catalogue",
}


def save_predictor(predictor: Predictor, modules: Iterable[str], folder: Path) -> set[str]:
    """Return the modules that loading it imports.

    ``modules`` are the scorer's. The user's own are saved with it, so that it needs no source file.
    """
    own = [sys.modules[name] for name in (sys.modules.keys() & modules) - {"__main__"} if is_users(name)]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        with (folder / _FITTED).open("wb") as file:
            (pickler := _Pickler(file)).dump(predictor.detached())
    except (TypeError, pickle.PicklingError) as error:
        raise CasmiError(f"The fitted scorer cannot be saved, as it cannot be pickled: {error}") from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    for store in predictor.catalogue.stores:
        shutil.copyfile(store, _copy_of(folder, store))
    resources = predictor.catalogue.resources
    keyed = set(resources.store(KEYS).names())
    save_keys(folder / _KEYS, resources, [text for text in predictor.catalogue.all_smiles() if text in keyed])
    write_json(folder / _ABOUT, {"format": FORMAT, "release": __version__})
    return pickler.modules


def load_predictor(folder: Path, resources: Resources) -> Predictor:
    """It is a pickle, and runs whatever code its maker put in it."""
    require_format(read_json(folder / _ABOUT)["format"], FORMAT, "This model")
    with (folder / _FITTED).open("rb") as file:
        predictor = _Unpickler(file).load()
    predictor.catalogue.use(resources, partial(_copy_of, folder))
    load_keys(folder / _KEYS, resources)
    return predictor


def _copy_of(folder: Path, store: Path) -> Path:
    return folder / f"pool-{store.parent.name[:16]}.parquet"


def _restored_view(state: dict[str, Any]) -> TrainingView:
    view = TrainingView.__new__(TrainingView)
    vars(view).update(state)
    return view


class _Pickler(cloudpickle.Pickler):
    """This cuts each tie to this machine's files that a scorer has kept, and notes the modules needed."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, protocol=5)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif callable(value):
            self.modules.add(str(getattr(value, "__module__", "")))
        if isinstance(value, TrainingView):
            return _restored_view, (vars(value.detached()),)
        if isinstance(value, Command):
            raise CasmiError(
                "A model cannot carry a program's environment, so scorer=command cannot be registered. Use "
                "`casmi predict`."
            )
        if isinstance(value, Memo):
            return Memo, (None,)
        if isinstance(value, Resources):
            return Resources, (Path(),)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_PACKAGE):
            old = module.removeprefix(_PACKAGE)
            new = _MOVED.get(f"{old}.{name}", "").rpartition(".")
            module, name = _PACKAGE + (new[0] or _MOVED.get(old, old)), new[2] or name
        return super().find_class(module, name)
