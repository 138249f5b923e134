"""Whether a guess is the truth. Keying is slow, so a guess that cannot be is never keyed."""

from collections import Counter
from functools import lru_cache

from casmi_mlflow.chem.keys import metric_key, parse, plain_key, skeleton

_NON_METALS = {1, 5, 6, 7, 8, 9, 14, 15, 16, 17, 34, 35, 53}


def has_key(guess: str, key: str, truth: str) -> bool:
    """``truth`` is a SMILES that has the metric key ``key``.

    >>> [has_key(guess, "UBQKCCHYAOITMY", "O=c1cccc[nH]1") for guess in ("Oc1ccccn1", "Oc1cccnc1")]
    [True, False]
    """
    return _could_match(guess, truth) and _key(guess) == key


def is_same(guess: str, truth: str) -> bool:
    """As `has_key`, where the truth too is keyed only if it must be."""
    return guess == truth or (_could_match(guess, truth) and _key(guess) == _key(truth) and bool(_key(truth)))


def names_key_of(key: str, truth: str) -> bool:
    """By its ordinary InChIKey or by its metric key."""
    return key == plain_key(truth) or key == _key(truth)


def _could_match(guess: str, truth: str) -> bool:
    atoms = _heavy_atoms(guess)
    if atoms is None or atoms != _heavy_atoms(truth):
        return False
    # An InChI cuts the bonds to metals, so only without those does one key mean one skeleton.
    return not atoms.keys() <= _NON_METALS or _skeleton(guess) == _skeleton(truth)


@lru_cache(maxsize=20_000)
def _heavy_atoms(smiles: str) -> Counter[int] | None:
    if (mol := parse(smiles)) is None:
        return None
    numbers = (mol.GetAtomWithIdx(i).GetAtomicNum() for i in range(mol.GetNumAtoms()))
    return Counter(number for number in numbers if number > 1)


_skeleton = lru_cache(maxsize=20_000)(skeleton)
_key = lru_cache(maxsize=20_000)(metric_key)
