"""The competition's identity of a structure, and the one working form that goes with it."""

from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

from rdkit import Chem, rdBase
from rdkit.Chem import rdMolDescriptors, rdMolHash
from rdkit.Chem.MolStandardize import rdMolStandardize

PINNED_RDKIT = "2026.03.3"
RDKIT_VERSION: str = rdBase.rdkitVersion
OTHER_RDKIT = f"RDKit is {RDKIT_VERSION}, not {PINNED_RDKIT}: some keys may differ from the competition's."

# Above anything in the public libraries and COCONUT; past them RDKit can take minutes on one record.
MAX_SMILES_LENGTH = 4000
MAX_HEAVY_ATOMS = 500
_TAUTOMERS, _UNCHARGER = rdMolStandardize.TautomerEnumerator(), rdMolStandardize.Uncharger()
_CHARGED_OR_LABELLED = Chem.MolFromSmarts("[!+0,!0*]")
_NON_METALS = {1, 5, 6, 7, 8, 9, 14, 15, 16, 17, 34, 35, 53}


class Identity(NamedTuple):
    """``smiles``, ``mass`` and ``formula`` describe the working form. With no key, ``problem`` says why."""

    key: str = ""
    smiles: str = ""
    mass: float = 0.0
    formula: str = ""
    labelled: bool = False
    problem: str = ""


def parse(smiles: str) -> Any:
    """Return an RDKit molecule, or None for text that is no SMILES or is past the limits."""
    if not smiles or len(smiles) > MAX_SMILES_LENGTH:
        return None
    with rdBase.BlockLogs():
        mol = Chem.MolFromSmiles(smiles)
    return mol if mol is not None and 0 < mol.GetNumAtoms() <= MAX_HEAVY_ATOMS else None


def metric_key(smiles: str) -> str | None:
    """Return the first InChIKey block of the stereo-free canonical tautomer, or None if there is none.

    >>> metric_key("Oc1ccccn1") == metric_key("O=c1cccc[nH]1") == "UBQKCCHYAOITMY"
    True
    >>> metric_key("*CC") is None
    True
    """
    return (identify(smiles).key or None) if isinstance(smiles, str) else None


_key = lru_cache(maxsize=20_000)(metric_key)


def has_key(guess: str, key: str, truth: str) -> bool:
    """Tell whether a guess has the metric key ``key``, which the SMILES ``truth`` has.

    >>> [has_key(guess, "UBQKCCHYAOITMY", "O=c1cccc[nH]1") for guess in ("Oc1ccccn1", "Oc1cccnc1")]
    [True, False]
    """
    return _could_match(guess, truth) and _key(guess) == key


def is_same(guess: str, truth: str) -> bool:
    """Tell whether two SMILES have one metric key. Each is keyed only if it must be."""
    return guess == truth or (_could_match(guess, truth) and _key(guess) == _key(truth) and bool(_key(truth)))


def names_key_of(key: str, truth: str) -> bool:
    """Tell whether a key is the truth's ordinary InChIKey block or its metric key."""
    return key == plain_key(truth) or key == _key(truth)


def identify(smiles: str) -> Identity:
    with rdBase.BlockLogs():
        mol = parse(smiles)
        if mol is None:
            return Identity(problem=_why_unparsed(smiles))
        try:
            Chem.RemoveStereochemistry(mol)
            form = _TAUTOMERS.Canonicalize(mol)
            key = Chem.MolToInchiKey(form)[:14]
            if not key:
                return Identity(problem="no_key")
            labelled = False
            if "[" in smiles:  # charges, isotopes and atom maps can only be written in brackets
                labelled = any(atom.GetIsotope() for atom in mol.GetAtoms())
                plain = _plain(mol)
                if Chem.MolToSmiles(plain) != Chem.MolToSmiles(mol):
                    form = _TAUTOMERS.Canonicalize(plain)
        except (ValueError, RuntimeError):  # RDKit's sanitisation errors and invariant violations
            return Identity(problem="no_key")
    mass = round(rdMolDescriptors.CalcExactMolWt(form), 7)  # the sum's last bits depend on atom order
    return Identity(key, Chem.MolToSmiles(form), mass, rdMolDescriptors.CalcMolFormula(form), labelled)


def plain_key(smiles: str) -> str:
    """Return the first block of the ordinary InChIKey, as the structure is drawn. "" if there is none."""
    if (mol := parse(smiles)) is None:
        return ""
    with rdBase.BlockLogs():
        return Chem.MolToInchiKey(mol)[:14]


@lru_cache(maxsize=200_000)
def flattened(smiles: str) -> str:
    """Return the canonical, stereo-free SMILES of the tautomer as drawn, or "" if it cannot be read."""
    if (mol := parse(smiles)) is None:
        return ""
    Chem.RemoveStereochemistry(mol)
    return Chem.MolToSmiles(mol)


def working_mass(smiles: str) -> float:
    """Return the working form's mass without the cost of keying; NaN if the text cannot be read."""
    if not smiles or len(smiles) > MAX_SMILES_LENGTH:
        return float("nan")
    with rdBase.BlockLogs():
        mol = Chem.MolFromSmiles(smiles, sanitize=False)
        if mol is None:
            return float("nan")
        if "[" in smiles and mol.HasSubstructMatch(_CHARGED_OR_LABELLED):
            try:
                mol = _plain(Chem.MolFromSmiles(smiles))
            except (ValueError, RuntimeError, TypeError):
                return float("nan")
        mol.UpdatePropertyCache(strict=False)
        return rdMolDescriptors.CalcExactMolWt(mol)


@lru_cache(maxsize=20_000)
def skeleton(smiles: str) -> str:
    """Return the heavy-atom graph without bond orders. Tautomers share it, so it spares keying."""
    mol = parse(smiles)
    if mol is None:
        return ""
    with rdBase.BlockLogs():
        bare = Chem.RemoveAllHs(mol, sanitize=False)
        Chem.RemoveStereochemistry(bare)
        if "[" in smiles:
            _unlabel(bare)
        return rdMolHash.MolHash(bare, rdMolHash.HashFunction.ElementGraph)


def largest_fragment(mol: Any) -> Any:
    """Return the part that a salt is judged by."""
    if len(Chem.GetMolFrags(mol)) == 1:
        return mol
    pieces = Chem.GetMolFrags(mol, asMols=True)
    return max(pieces, key=lambda piece: (piece.GetNumHeavyAtoms(), Chem.MolToSmiles(piece)))


def largest_fragment_smiles(smiles: str) -> str:
    """Return the SMILES of the largest fragment, which is empty if the text cannot be read."""
    return "" if (mol := parse(smiles)) is None else Chem.MolToSmiles(largest_fragment(mol))


def _unlabel(mol: Any) -> None:
    for atom in mol.GetAtoms():
        atom.SetIsotope(0)
        atom.SetAtomMapNum(0)


def _plain(mol: Any) -> Any:
    plain = Chem.Mol(mol)
    _unlabel(plain)
    plain = _UNCHARGER.uncharge(Chem.RemoveAllHs(plain))
    Chem.SanitizeMol(plain)
    return plain


def _why_unparsed(smiles: str) -> str:
    if not smiles:
        return "no_structure"
    if len(smiles) > MAX_SMILES_LENGTH:
        return "smiles_too_long"
    mol = Chem.MolFromSmiles(smiles, sanitize=False)
    return "too_many_atoms" if mol is not None and mol.GetNumHeavyAtoms() > MAX_HEAVY_ATOMS else "bad_smiles"


def _could_match(guess: str, truth: str) -> bool:
    atoms = _heavy_atoms(guess)
    if atoms is None or atoms != _heavy_atoms(truth):
        return False
    # An InChI cuts the bonds to metals, so only without those does one key mean one skeleton.
    return not atoms.keys() <= _NON_METALS or skeleton(guess) == skeleton(truth)


@lru_cache(maxsize=20_000)
def _heavy_atoms(smiles: str) -> Counter[int] | None:
    if (mol := parse(smiles)) is None:
        return None
    numbers = (mol.GetAtomWithIdx(i).GetAtomicNum() for i in range(mol.GetNumAtoms()))
    return Counter(number for number in numbers if number > 1)
