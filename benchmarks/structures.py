"""The real structures behind the competition-sized workload."""

import zipfile
from pathlib import Path

import pandas as pd

DRUG_LIKE = 230_000
NATURAL = 45_000
MASS_RANGE = (157, 700)


def drug_like(molsets_wheel: Path) -> list[str]:
    with zipfile.ZipFile(molsets_wheel) as wheel, wheel.open("moses/dataset/data/train.csv.gz") as file:
        return pd.read_csv(file, compression="gzip").SMILES.sample(DRUG_LIKE, random_state=0).tolist()


def natural_products(pool: Path) -> pd.DataFrame:
    table = pd.read_csv(pool)
    fits = table.exact_molecular_weight.between(*MASS_RANGE) & (table.formal_charge == 0)
    return table[fits].sample(NATURAL, random_state=0)
