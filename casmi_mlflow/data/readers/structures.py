"""Lists of structures: candidate pools, and the training sets that models declare."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
from rdkit import Chem, rdBase

from casmi_mlflow.chem.keys import MAX_HEAVY_ATOMS, parse
from casmi_mlflow.data.readers.inchi import INCHI, smiles_or_inchi
from casmi_mlflow.data.readers.opening import PARQUET, extension, open_text
from casmi_mlflow.data.readers.tables import SMILES, is_inchikey, plain, read_table, shown
from casmi_mlflow.data.readers.values import is_missing
from casmi_mlflow.runtime.errors import CasmiError

_LEVELS = ("pathway", "superclass")
_CLASSES = {
    "pathway": (
        "np_classifier_pathway",
        "npc_pathway",
        "np_pathway",
        "structure_taxonomy_npclassifier_01pathway",
        "structure_tax_npc_01pat",
        "pathway",
    ),
    "superclass": (
        "np_classifier_superclass",
        "npc_superclass",
        "np_superclass",
        "structure_taxonomy_npclassifier_02superclass",
        "structure_tax_npc_02sup",
        "superclass",
    ),
}
_SD_FIELD = re.compile(r"^>[^<\n]*<([^>\n]+)>.*\n(.*)", re.MULTILINE)


def read_structures(path: Path, what: str = "pool") -> pd.DataFrame:
    """One row per record: ``smiles``, ``pathway`` and ``superclass``, each "" where the record has none."""
    kind = extension(path, what)
    if kind in (".sdf", ".sd", ".mol"):
        table = pd.DataFrame(_sdf_records(path, what))
    elif kind in (".smi", ".smiles", ".ism", ".cxsmiles") or _is_bare_list(path, kind, what):
        table = pd.DataFrame({"smiles": list(_smi_records(path, what))})
    else:
        table = read_table(path, what, {"smiles": SMILES, "inchi": INCHI, **_CLASSES}, ["smiles|inchi"])
    table = table.reindex(columns=["smiles", "inchi", *_LEVELS]).astype(object).fillna("")
    given = [text for text in table["smiles"].mask(table["smiles"] == "", table["inchi"]) if text]
    keys = [text for text in given if is_inchikey(text)]
    if 2 * len(keys) > len(given):
        raise CasmiError(
            f"The {what} {path} holds InChIKeys, such as {shown(keys[0])}, where structures are expected. "
            "A key cannot be turned back into a structure: give SMILES or InChI."
        )
    smiles = list(map(smiles_or_inchi, table["smiles"], table["inchi"]))
    if not any(smiles):
        raise CasmiError(f"The {what} {path} holds no structures. Give each record a SMILES or an InChI.")
    return pd.DataFrame({"smiles": smiles, **{level: table[level].map(_label).tolist() for level in _LEVELS}})


def _is_bare_list(path: Path, kind: str, what: str) -> bool:
    """Whether its lines start with structures, and none of the first names a column of them."""
    if kind in PARQUET:
        return False
    with open_text(path, what) as file:
        top = [re.split(r"[,;|\t]", line.strip()) for line in islice(file, 50) if line.strip()]
    has_header = any(plain(word) in map(plain, (*SMILES, *INCHI)) for words in top for word in words)
    starts = ["".join(words[0].split()[:1]) for words in top]
    return not has_header and 2 * sum(
        bool(text.startswith("InChI=") or parse(text)) for text in starts
    ) > len(starts)


def _label(text: str) -> str:
    return (
        "" if is_missing(text) or text == "notClassified" else " ".join(text.split())
    )  # a no-break space must not make a new class


def _smi_records(path: Path, what: str) -> Iterator[str]:
    """A SMILES, then anything; a header line may put the SMILES in another place."""
    names = {plain(name) for name in SMILES}
    position = None
    with open_text(path, what) as file:
        for line in map(str.strip, file):
            if not line or line.startswith("#"):
                continue
            words = re.split(r"\s*\t\s*" if position and "\t" in line else r"[,;]\s*|\s+", line)
            if position is None:
                named = [i for i, word in enumerate(words) if plain(word) in names]
                position = named[0] if named else 0
                if named:
                    continue
            yield line if line.startswith("InChI=") else "".join(words[position : position + 1])


def _sdf_records(path: Path, what: str) -> Iterator[dict[str, str]]:
    # Split here, because RDKit's supplier can swallow the record after a broken one.
    with open_text(path, what) as file:
        lines: list[str] = []
        for line in file:
            if line.startswith("$$$$"):
                yield _sdf_record("".join(lines))
                lines = []
            else:
                lines.append(line)
        if "".join(lines).strip():
            yield _sdf_record("".join(lines))


def _sdf_record(text: str) -> dict[str, str]:
    fields = {plain(name): value.strip() for name, value in _SD_FIELD.findall(text)}
    record = {
        ours: next((fields[name] for name in map(plain, aliases) if name in fields), "")
        for ours, aliases in {"smiles": SMILES, "inchi": INCHI, **_CLASSES}.items()
    }
    if is_missing(record["smiles"]):
        if "M  END" not in text:
            text = re.split(r"^>", text, maxsplit=1, flags=re.MULTILINE)[0].rstrip() + "\nM  END\n"
        with rdBase.BlockLogs():
            mol = Chem.MolFromMolBlock(text, sanitize=False)
            # Well past the limit, even writing the SMILES is slow.
            if mol is not None and mol.GetNumHeavyAtoms() <= 2 * MAX_HEAVY_ATOMS:
                mol = Chem.MolFromMolBlock(text)
                record["smiles"] = "" if mol is None else Chem.MolToSmiles(mol)
    return record
