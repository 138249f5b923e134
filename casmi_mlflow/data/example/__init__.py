"""Real MassBank spectra and a natural-product pool that come with the package. See NOTICE.md beside them."""

from pathlib import Path

from casmi_mlflow.chem.key_cache import TAG, load_keys
from casmi_mlflow.runtime.files import built_once
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.runtime.resources import Resources

FOLDER = Path(__file__).parent
SPECTRA = FOLDER / "massbank.parquet"
POOL = FOLDER / "natural_products.csv.xz"
KEYS = FOLDER / "keys.parquet"


def cache_shipped_keys(resources: Resources) -> None:
    """Spare the first run its keying. Done once for each cache."""

    def load(_marker: Path) -> None:
        if not load_keys(KEYS, resources):
            say("The example's ready keys were made by another RDKit, so its structures are keyed afresh.")

    built_once(resources.cache_dir / "example" / f"{resources.content_digest(KEYS)}-{TAG}", load)
