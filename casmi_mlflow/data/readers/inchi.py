"""The structure of a record that may give a SMILES, an InChI, both or neither."""

import re
from functools import lru_cache

from rdkit import Chem, rdBase

from casmi_mlflow.chem.keys import MAX_HEAVY_ATOMS, MAX_SMILES_LENGTH, parse
from casmi_mlflow.data.readers.values import is_missing

INCHI = ("inchi", "standard_inchi", "compound_inchi", "structure_inchi", "inchi_string", "inchi_code")

# An InChI takes up to about three times the characters of its SMILES.
_MAX_INCHI_LENGTH = 3 * MAX_SMILES_LENGTH


def smiles_or_inchi(smiles: str, inchi: str = "") -> str:
    """The SMILES as written, else the InChI as a SMILES, else "".

    >>> smiles_or_inchi("N/A", '"InChI=1S/C2H6O/c1-2-3/h3H,2H2,1H3"')
    'CCO'
    """
    smiles = smiles.strip("\"' ")
    if smiles.startswith("InChI="):
        return _from_inchi(smiles)
    return _from_inchi(inchi.strip("\"' ")) if is_missing(smiles) else smiles


@lru_cache(maxsize=1024)  # a library lists a compound's spectra together
def _from_inchi(inchi: str) -> str:
    if is_missing(inchi) or len(inchi) > _MAX_INCHI_LENGTH or not inchi.isascii():
        return ""
    # GNPS has the prefix once, twice or not at all, and now and then a SMILES after it.
    body = inchi.rpartition("InChI=")[2]
    if not body.startswith("1"):
        return body if parse(body) else ""
    # A few characters can state thousands of molecules, on which RDKit spends many seconds.
    copies = re.findall(r"[/.](\d+)[A-Z]", body)
    if sum(map(float, copies)) > MAX_HEAVY_ATOMS:
        return ""
    with rdBase.BlockLogs():
        mol = Chem.MolFromInchi(f"InChI={body}", logLevel=None)
        return "" if mol is None else Chem.MolToSmiles(mol)
