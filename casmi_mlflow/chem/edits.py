"""Changes that biosynthesis commonly makes to a structure, each one step."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from rdkit import Chem, rdBase
from rdkit.Chem import rdChemReactions

from casmi_mlflow.chem.cleavage import HYDROGEN
from casmi_mlflow.chem.keys import parse, working_mass

_HYDROXYL, _RING_CARBON = "O;H1", "c;H1"
#: Each group: where it goes on, its SMILES from the attaching atom, and its SMARTS as a whole substituent.
_GROUPS = {
    "methyl": ("O,N,#6;!H0", "C", "[CH3]"),
    "hydroxyl": ("#6;!H0", "O", "[OH]"),
    "methoxy": (_RING_CARBON, "OC", "O[CH3]"),
    "acetyl": ("O,N;!H0", "C(C)=O", "C([CH3])=O"),
    "malonyl": (_HYDROXYL, "C(=O)CC(=O)O", "C(=O)[CH2]C(=O)[OH]"),
    "prenyl": ("O,c;H1", "CC=C(C)C", "[CH2][CH]=C([CH3])[CH3]"),
    "sulfate": (_HYDROXYL, "S(=O)(=O)O", "S(=O)(=O)[OH]"),
    "hexose": ("O,c;H1", "C1OC(CO)C(O)C(O)C1O", "[CH]1O[CH]([CH2][OH])[CH]([OH])[CH]([OH])[CH]1[OH]"),
    "deoxyhexose": (_HYDROXYL, "C1OC(C)C(O)C(O)C1O", "[CH]1O[CH]([CH3])[CH]([OH])[CH]([OH])[CH]1[OH]"),
    "pentose": (_HYDROXYL, "C1OCC(O)C(O)C1O", "[CH]1O[CH2][CH]([OH])[CH]([OH])[CH]1[OH]"),
    "glucuronyl": (
        _HYDROXYL,
        "C1OC(C(=O)O)C(O)C(O)C1O",
        "[CH]1O[CH](C(=O)[OH])[CH]([OH])[CH]([OH])[CH]1[OH]",
    ),
}
DOUBLE_BOND = "double_bond"
NAMES = (*_GROUPS, DOUBLE_BOND)


@dataclass(frozen=True)
class Edit:
    """``shift`` is the mass that it adds."""

    name: str
    smarts: str
    shift: float

    @cached_property
    def _reaction(self) -> Any:
        with rdBase.BlockLogs():
            return rdChemReactions.ReactionFromSmarts(self.smarts)

    def products(self, smiles: str) -> Iterator[str]:
        """Yield the SMILES for each place where it applies. Symmetry makes some the same.

        >>> sorted({text for edit in edits_of("hydroxyl") for text in edit.products("CCO")})
        ['CC', 'CC(O)O', 'OCCO']
        """
        if (mol := parse(smiles)) is None:
            return
        with rdBase.BlockLogs():
            made = [product for (product,) in self._reaction.RunReactants([mol])]
            valid = [product for product in made if not Chem.SanitizeMol(product, catchErrors=True)]
        yield from map(Chem.MolToSmiles, valid)


@cache
def edits_of(name: str) -> tuple[Edit, Edit]:
    """Return the edit that puts a group on, and the one that takes it off."""
    if name == DOUBLE_BOND:
        return (
            Edit(name, "[CX4;!H0:1]-[C,O,N;!H0;!$(*=*):2]>>[*:1]=[*:2]", -2 * HYDROGEN),
            Edit(name, "[C:1]=[C,O,N:2]>>[*:1]-[*:2]", 2 * HYDROGEN),
        )
    site, smiles, smarts = _GROUPS[name]
    shift = working_mass(f"C{smiles}") - working_mass("C")
    return Edit(name, f"[{site}:1]>>[*:1]-{smiles}", shift), Edit(name, f"[#6,O,N:1]-{smarts}>>[*:1]", -shift)
