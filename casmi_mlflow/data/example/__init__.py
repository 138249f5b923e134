"""Real MassBank spectra and a natural-product pool that come with the package. See NOTICE.md beside them."""

from pathlib import Path

import pyarrow.parquet as pq

from casmi_mlflow.chem import key_cache
from casmi_mlflow.chem.key_cache import load_keys
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.messages import say

FOLDER = Path(__file__).parent
SPECTRA = FOLDER / "massbank.parquet"
POOL = FOLDER / "natural_products.csv.xz"
KEYS = FOLDER / "keys.parquet"


def cache_shipped_keys(resources: Resources) -> None:
    """Spare the first run its keying, or any run whose cache has lost them."""
    sample = pq.read_table(KEYS, columns=["written"])["written"][::1000].to_pylist()
    if len(resources.store(key_cache.KEYS).get(sample)) < len(sample) and not load_keys(KEYS, resources):
        say("The example's ready keys were made by another RDKit, so its structures are keyed afresh.")
