import random
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem

from casmi_mlflow.chem.analogs import MAX_NODES
from casmi_mlflow.chem.keys import parse
from casmi_mlflow.chem.mces.branch_and_bound import FAR, NEAR, OPEN
from casmi_mlflow.chem.mces.decision import Batch, decide, within_by_ilp
from casmi_mlflow.chem.mces.graphs import graph

ODD = [
    "C", "[Na+]", "C#N", "C=C=C", "FS(F)(F)(F)(F)F", "ClC(Cl)(Cl)Cl", "BrC(Br)I", "N->[Pt](<-N)(Cl)Cl",
    "[Mo]$[Mo]", "C~C", "*CC", "[2H]C([2H])O", "O=[Os](=O)(=O)=O", "C[Si](C)(C)C", "c1cc[se]c1", "CC.OC",
]  # fmt: skip


def outcome(a, b, threshold, max_nodes=MAX_NODES):
    return decide(Batch.of([graph(a)]), Batch.of([graph(b)]), threshold, max_nodes, resolve=False)[0]


def assert_distance(a, b, distance):
    """Distances are multiples of a half, so two thresholds pin one down."""
    names = Chem.MolToSmiles(a), Chem.MolToSmiles(b), distance
    for pair in ((a, b), (b, a)):
        assert outcome(*pair, distance + 0.5) == NEAR, names
        assert distance == 0 or outcome(*pair, distance) == FAR, names


def random_molecule(rng, size, elements):
    """A random tree with a few rings. Valence is ignored, which also tries unusually crowded atoms."""
    mol = Chem.RWMol()
    kinds = [Chem.BondType.SINGLE] * 4 + [Chem.BondType.AROMATIC, Chem.BondType.DOUBLE, Chem.BondType.TRIPLE]
    for i in range(size):
        mol.AddAtom(Chem.Atom(rng.choice(elements)))
        if i:
            mol.AddBond(i, rng.randrange(i), rng.choice(kinds))
    for _ in range(rng.randrange(4)):
        i, j = rng.randrange(size), rng.randrange(size)
        if i != j and mol.GetBondBetweenAtoms(i, j) is None:
            mol.AddBond(i, j, rng.choice(kinds))
    return mol


def brute_force(a, b):
    """The distance by its definition. Mapping more atoms never hurts, so only maximal maps are tried."""
    bonds_a, bonds_b = (
        {frozenset((x.GetBeginAtomIdx(), x.GetEndAtomIdx())): x.GetBondTypeAsDouble() for x in m.GetBonds()}
        for m in (a, b)
    )
    choices = []
    for element in {atom.GetSymbol() for atom in a.GetAtoms()}:
        left, right = ([x.GetIdx() for x in m.GetAtoms() if x.GetSymbol() == element] for m in (a, b))
        if len(left) <= len(right):
            choices.append([list(zip(left, p, strict=True)) for p in permutations(right, len(left))])
        else:
            choices.append([list(zip(p, right, strict=True)) for p in permutations(left, len(right))])
    matched = 0
    for parts in product(*choices):
        image = {i: j for part in parts for i, j in part}
        laid = (min(w, bonds_b.get(frozenset(map(image.get, bond)), 0)) for bond, w in bonds_a.items())
        matched = max(matched, sum(laid))
    return sum(bonds_a.values()) + sum(bonds_b.values()) - 2 * matched


def myopic_distance(a, b):
    from myopic_mces import MCES

    copies = Chem.Mol(a), Chem.Mol(b)  # the package numbers the atoms it is given
    return MCES(*copies, threshold=-1, solver="PULP_CBC_CMD", solver_options={"msg": False})[1]


@pytest.mark.parametrize("elements", [[6], [6, 6, 7, 8], [6, 9, 16, 17], [6, 14, 35, 53]])
def test_search_agrees_with_brute_force(elements):
    rng = random.Random(str(elements))
    largest = 6 if elements == [6] else 8
    for _ in range(120):
        a, b = (random_molecule(rng, rng.randint(1, largest), elements) for _ in "ab")
        assert_distance(a, b, brute_force(a, b))


def test_unusual_atoms_and_bonds_agree_with_brute_force():
    for a, b in product(map(parse, ODD), repeat=2):
        assert_distance(a, b, brute_force(a, b))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_search_agrees_with_the_package():
    rng = random.Random(1)
    pairs = [[random_molecule(rng, rng.randint(8, 13), [6, 6, 6, 7, 8]) for _ in "ab"] for _ in range(20)]
    pairs += [(parse("N->[Pt](<-N)(Cl)Cl"), parse("CN[Pt]Cl")), (parse("[2H]C([2H])O"), parse("CCO"))]
    for a, b in pairs:
        assert_distance(a, b, myopic_distance(a, b))


def test_integer_programme_agrees_with_brute_force():
    rng = random.Random(2)
    pairs = [[random_molecule(rng, rng.randint(2, 7), [6, 6, 7, 8]) for _ in "ab"] for _ in range(40)]
    pairs += [(parse(rng.choice(ODD)), parse(text)) for text in ODD]
    for a, b in pairs:
        limit = int(2 * brute_force(a, b))
        assert within_by_ilp(graph(a), graph(b), limit)
        assert not within_by_ilp(graph(a), graph(b), limit - 1)


def test_a_small_budget_is_open_but_never_wrong():
    rng = random.Random(3)
    seen = set()
    for _ in range(60):
        a, b = (random_molecule(rng, 7, [6, 6, 8]) for _ in "ab")
        truth = NEAR if brute_force(a, b) < 9 else FAR
        for max_nodes in (1, 3, 10):
            found = outcome(a, b, 9, max_nodes)
            assert found in (truth, OPEN)
            seen.add(found)
    assert seen == {FAR, NEAR, OPEN}


def test_the_largest_molecules():
    chain = parse("C" * 500)
    assert_distance(chain, parse("C" * 495), 5)
    assert_distance(chain, parse("C" * 250 + "O" + "C" * 249), 4)
    assert outcome(chain, parse("O"), 1e300) == NEAR


@pytest.mark.parametrize("threshold", [3, 7.5, 10, 12])
def test_reference_pairs(real_data, threshold):
    table = pd.read_csv(real_data / "vectors" / "mces_pairs.tsv", sep="\t")
    pairs = zip(table.smiles_a, table.smiles_b, strict=True)
    found = np.array([outcome(parse(a), parse(b), threshold) for a, b in pairs])
    np.testing.assert_array_equal(found, np.where(table.distance < threshold, NEAR, FAR))
