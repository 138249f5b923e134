"""Invented structures: a core with three substituents, grouped into families of isomers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from rdkit import Chem

from casmi_mlflow.chem.keys import working_mass

KETO, ENOL = "CC(C)=O", "C=C(C)O"  # tautomers that a plain InChIKey tells apart

NATURAL_CORES = {
    "O=c1c({0})c(-c2ccc({1})cc2)oc2cc({2})ccc12": "Shikimates and Phenylpropanoids/Flavonoids",
    "O=c1cc({0})c2cc({1})c({2})cc2o1": "Shikimates and Phenylpropanoids/Coumarins",
    "C1({0})OC(c2ccc({1})cc2)C2COC({2})C12": "Shikimates and Phenylpropanoids/Lignans",
    "CC12CCC({0})CC1CCC1C2C({1})CC2(C)C({2})CCC12": "Terpenoids/Steroids",
    "CC1(C)C({0})CCC2(C)C1CC({1})C(=C)C2CC({2})": "Terpenoids/Diterpenoids",
    "CC1CC({0})C2C(C)CC({1})C2C2OC(=O)C({2})C12": "Terpenoids/Sesquiterpenoids",
    "CC1(C)C2C({0})C({1})C1(C)C({2})C2": "Terpenoids/Monoterpenoids",
    "CN1CCc2c(n(C)c3ccc({0})c({1})c23)C1({2})": "Alkaloids/Tryptophan alkaloids",
    "CN1CCc2cc({0})c({1})cc2C1C({2})": "Alkaloids/Tyrosine alkaloids",
    "C1({0})CC2C({1})CC(C1({2}))N2C": "Alkaloids/Ornithine alkaloids",
    "C1({0})CCN2CC3CC(CN4CC({1})CCC34)C2C1({2})": "Alkaloids/Lysine alkaloids",
    "CC1CC({0})CCC=CC({1})CC({2})CC(=O)O1": "Polyketides/Macrolides",
    "O=c1c2cc({0})ccc2oc2cc({1})cc({2})c12": "Polyketides/Xanthones",
    "CCCC({0})C=CCC({1})CCCC({2})CC(=O)OC": "Fatty acids/Fatty esters",
    "C1({0})OC(C({1}))C(O)C({2})C1O": "Carbohydrates/Saccharides",
}
NATURAL_GROUPS = (
    "O", "OC", "C", "OC(C)=O", "CO", "CC=C(C)C", "OCC=C(C)C", "C(C)(C)O", "C(=O)OC", KETO, "OC(=O)C(C)=CC",
    "OC(=O)c7ccccc7", "OC(=O)C=Cc7ccccc7", "OC7OC(CO)C(O)C(O)C7O", "OC7OC(C)C(O)C(O)C7O", "OC7OCC(O)C(O)C7O",
    "CC=C(C)CCC=C(C)C", "c7ccoc7", "c7ccc8OCOc8c7", "Cc7ccc(OC)c(OC)c7", "N(C)C", "OC(=O)c7cccnc7",
    "OC(=O)CCCCCCC", "C7CCCN7C", "OC(=O)c7cc(OC)c(OC)c(OC)c7", "OC(=O)CC(C)(O)CC(=O)O",
)  # fmt: skip
SYNTHETIC_CORES = (
    "c1c({0})cc({1})cc1({2})", "n1c({0})cc({1})nc1({2})", "Cn1nc({0})c({1})c1({2})", "s1c({0})nc({1})c1({2})",
    "c1c({0})c({1})c2nc({2})sc2c1", "c1cc({0})c2nc({1})cc({2})c2c1", "O=C(c1ccc({0})cc1)N1CC({1})C({2})C1",
    "O=S(=O)(c1cc({0})cc({1})c1)N1CCC({2})CC1", "o1c({0})nnc1-c1cc({1})cc({2})c1",
    "c1c({0})n2cc({1})ccc2nc1=C({2})",
)  # fmt: skip
SYNTHETIC_GROUPS = (
    "F", "Cl", "C(F)(F)F", "C#N", "OC", "C7CC7", "N7CCOCC7", "N7CCN(C)CC7", "S(C)(=O)=O", "C(=O)N(C)C",
    "C(=O)N7CCCC7", "c7ccc(F)cc7", "c7ccccc7Cl", "c7cccs7", "c7ccncc7", "Oc7ccccc7", "S(=O)(=O)N7CCCCC7",
    "Cn7ccnc7", "C(C)(C)C", "OCC(F)(F)F", "N(C)Cc7ccccc7", "CN7CCCCC7", "c7nc(C)no7", "SCc7ccco7",
)  # fmt: skip


@dataclass(frozen=True)
class Design:
    core: str
    groups: tuple[str, ...]

    @property
    def smiles(self) -> str:
        return Chem.CanonSmiles(self.core.format(*self.groups))

    def with_group(self, old: str, new: str) -> "Design":
        place = self.groups.index(old)
        return Design(self.core, (*self.groups[:place], new, *self.groups[place + 1 :]))


def isomer_families(
    cores: list[str], groups: tuple[str, ...], count: int, size: int, random: np.random.Generator
) -> list[list[Design]]:
    """``count`` formulas between 250 and 600 Da, each with ``size`` different structures."""
    methyl = working_mass("CC") / 2
    core_mass = np.array([working_mass(core.format("C", "C", "C")) - 3 * methyl for core in cores])
    group_mass = np.array([working_mass("C" + group) - methyl for group in groups])
    combos = np.indices((len(cores), *[len(groups)] * 3)).reshape(4, -1).T
    mass = pd.Series(core_mass[combos[:, 0]] + group_mass[combos[:, 1:]].sum(axis=1)).round(4)
    buckets = [
        rows for m, rows in mass.groupby(mass).indices.items() if 250 < m < 600 and len(rows) >= 2 * size
    ]
    families = []
    for bucket in random.permutation(len(buckets))[:count]:
        isomers: dict[str, Design] = {}
        for core, *picked in combos[random.permutation(buckets[bucket])]:
            design = Design(cores[core], tuple(groups[i] for i in picked))
            isomers.setdefault(design.smiles, design)
            if len(isomers) == size:
                break
        families.append(list(isomers.values()))
    return families
