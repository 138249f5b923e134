"""Where results are cached and where the work runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from casmi_mlflow.runtime.cache import KeyValueStore
from casmi_mlflow.runtime.compute import Compute, on_each
from casmi_mlflow.runtime.digests import digest, path_digest
from casmi_mlflow.runtime.files import files_in


@dataclass(frozen=True)
class Resources:
    cache_dir: Path
    compute: Compute = field(default_factory=Compute)
    #: Where scorers keep their fits, if not in the cache.
    own_fits_dir: Path | None = None

    @property
    def fits_dir(self) -> Path:
        return self.own_fits_dir or self.cache_dir / "fits"

    def store(self, name: str) -> KeyValueStore:
        return KeyValueStore(self.cache_dir / f"{name}.sqlite")

    def remembered(
        self, name: str, work: Callable[[str], Any], texts: Sequence[str], description: str, chunk: int
    ) -> list[Any]:
        """Compute ``work`` of each text in parallel and saved chunk by chunk, so a kill loses little."""
        store = self.store(name)
        known = store.get(texts)
        new = sorted(set(texts) - known.keys())
        # Strided, because neighbours in sorted order are alike, and so all slow or all quick.
        count = -(-len(new) // chunk)
        chunks = [new[i::count] for i in range(count)]
        for i, results in self.compute.map(on_each, work, chunks, description, small=count < 4):
            items = list(zip(chunks[i], results, strict=True))
            store.put(items)
            known.update(items)
        return [known[text] for text in texts]

    def content_digest(self, path: Path) -> str:
        """Return `path_digest`, read again only when a file has been touched."""
        files = files_in(path) if path.is_dir() else [path]
        stamp = digest(str(path.resolve()), [_last_touched(file) for file in files])
        store = self.store("files")
        if not (known := store.get([stamp])):
            known[stamp] = path_digest(path)
            store.put(known.items())
        return known[stamp]


def _last_touched(file: Path) -> str:
    status = file.stat()
    return f"{file.name}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}"
