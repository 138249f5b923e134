"""What a model needs in a fresh environment: a wheel of this package, which no index has, and pins."""

import base64
import hashlib
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from casmi_mlflow.runtime.files import files_in
from casmi_mlflow.tracking.reproduction.provenance import PACKAGE

_NAME = "casmi-mlflow"
_WHEEL = "Wheel-Version: 1.0\nGenerator: casmi-mlflow\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def wheel_in_model() -> str:
    """Where MLflow itself keeps a model's wheels. It runs pip in the model's folder."""
    return f"wheels/{PACKAGE.name}-{metadata.version(_NAME)}-py3-none-any.whl"


def requirements(modules: Iterable[str]) -> list[str]:
    """Our dependencies and the packages of these modules, at the installed versions."""
    providers = metadata.packages_distributions()
    names = {name for module in modules for name in providers.get(module.partition(".")[0], [])}
    extra = "ms2ds" if "ms2deepscore" in names else ""
    ours = map(Requirement, metadata.requires(_NAME) or [])
    names |= {one.name for one in ours if not one.marker or one.marker.evaluate({"extra": extra})}
    # A build such as torch's +cpu is in no default index.
    pins = [
        f"{name}=={Version(metadata.version(name)).public}"
        for name in sorted(set(map(canonicalize_name, names)) - {_NAME})
    ]
    return [*pins, wheel_in_model()]


def write_wheel(model: Path) -> None:
    """From the installed files, as building one would need the checkout and a build tool."""
    path, about = model / wheel_in_model(), f"{PACKAGE.name}-{metadata.version(_NAME)}.dist-info"
    files = {name: file.read_bytes() for name, file in _package_files()}
    for name in ("METADATA", "entry_points.txt"):
        files[f"{about}/{name}"] = (metadata.distribution(_NAME).read_text(name) or "").encode()
    files[f"{about}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_hash(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def _package_files() -> Iterator[tuple[str, Path]]:
    yield from ((file.relative_to(PACKAGE.parent).as_posix(), file) for file in files_in(PACKAGE))
    if not (PACKAGE / "conf").is_dir():  # a checkout has it beside the package
        for file in files_in(PACKAGE.parent / "conf"):
            yield f"{PACKAGE.name}/{file.relative_to(PACKAGE.parent).as_posix()}", file


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
