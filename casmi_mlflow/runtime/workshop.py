"""Where results are cached and where the work runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.digests import file_digest
from casmi_mlflow.runtime.store import Store


@dataclass(frozen=True)
class Workshop:
    cache_dir: Path
    compute: Compute = field(default_factory=Compute)

    def remembered(
        self, name: str, work: Callable[[str], Any], texts: Sequence[str], description: str, chunk: int
    ) -> list[Any]:
        """``work`` of each text, computed in parallel and saved chunk by chunk, so a kill loses little."""
        store = Store(self.cache_dir / f"{name}.sqlite")
        known = store.get(texts)
        new = sorted(set(texts) - known.keys())
        # Strided, because neighbours in sorted order are alike, and so all slow or all quick.
        count = -(-len(new) // chunk)
        chunks = [new[i::count] for i in range(count)]
        for i, found in self.compute.map(_each, work, chunks, description, small=count < 4):
            items = list(zip(chunks[i], found, strict=True))
            store.put(items)
            known.update(items)
        return [known[text] for text in texts]

    def content_digest(self, path: Path) -> str:
        """The digest of a file's bytes, read again only when the file has been touched."""
        status = path.stat()
        stamp = f"{path.resolve()}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}"
        store = Store(self.cache_dir / "files.sqlite")
        if not (known := store.get([stamp])):
            known[stamp] = file_digest(path)
            store.put(known.items())
        return known[stamp]


def _each(work: Callable[[str], Any], chunk: list[str]) -> list[Any]:
    return [work(text) for text in chunk]
