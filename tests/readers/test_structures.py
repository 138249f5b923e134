import gzip

import pytest
from rdkit import Chem

from casmi_mlflow.data.readers.structures import read_structures
from casmi_mlflow.runtime.messages import CasmiError

ETHANOL = "InChI=1S/C2H6O/c1-2-3/h3H,2H2,1H3"


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return read_structures(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "SMILES\nOCC\nC1CC\n", ["OCC", "C1CC"]),
        ("a.tsv", "id\tcompound_smiles\n1\tOCC\n2\tN/A\n3\t\n", ["OCC", "", ""]),
        ("a.csv", f'id,InChI\n1,"{ETHANOL}"\n2,InChI=1S/junk\n', ["CCO", ""]),
        ("a.csv", f'smiles,standard_inchi\nCN,"{ETHANOL}"\n,"{ETHANOL}"\n', ["CN", "CCO"]),
        ("a.csv", "inchi\nInChI=1S/CH4/h1H4\nInChI=1S/30000CH4/h30000*1H4\n", ["C", ""]),
        ("a.smi", "\ufeff# mine\r\nOCC ethyl alcohol\r\n\r\nCC#N\tx\r\nCO", ["OCC", "CC#N", "CO"]),
        ("a.smi.gz", "smiles name\nOCC ethanol\n", ["OCC"]),
        ("a.smi", "Name\tSMILES\nethyl alcohol\tOCC\n", ["OCC"]),
    ],
)
def test_one_row_per_record(tmp_path, name, text, expected):
    table = read(tmp_path, name, text)
    assert table.to_numpy().tolist() == [[smiles, "", ""] for smiles in expected]


def test_class_labels(tmp_path):
    table = read(tmp_path, "a.csv", "smiles,np_classifier_pathway,NPC superclass\nC,Fatty\xa0acids,nan\n")
    assert table.to_dict("records") == [{"smiles": "C", "pathway": "Fatty acids", "superclass": ""}]


def test_sdf_keeps_its_place_after_a_broken_record(tmp_path):
    first, last = (Chem.MolToMolBlock(Chem.MolFromSmiles(smiles)) for smiles in ("CCO", "CCN"))
    labelled = first + ">  <np_classifier_pathway>  (1)\nAlkaloids\n\n"
    table = read(tmp_path, "a.sdf.gz", "$$$$\n".join([labelled, "broken\n", last, ""]).replace("\n", "\r\n"))
    assert table["smiles"].tolist() == ["CCO", "", "CCN"]
    assert table["pathway"].tolist() == ["Alkaloids", "", ""]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "smiles\nLFQSCWFLJHTTHZ-UHFFFAOYSA-N\n", "holds InChIKeys"),
        ("a.smi", "LFQSCWFLJHTTHZ\n", "holds InChIKeys"),
        ("a.csv", "id,inchikey\n1,LFQSCWFLJHTTHZ\n", "no smiles or inchi column"),
        ("a.csv", "id,smiles\n1,\n", "no structures"),
        ("a.sdf", "", "no structures"),
        ("a.smi", "\n", "no structures"),
    ],
)
def test_files_without_structures(tmp_path, name, text, message):
    with pytest.raises(CasmiError, match=message):
        read(tmp_path, name, text)


def test_the_real_pool(real_data):
    assert len(read_structures(real_data / "pool" / "natural_products.csv.zip")) == 223_355
