"""The same decision as an integer programme, for the few pairs that exhaust the search's budget."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from casmi_mlflow.chem.mces.graphs import Graph
from casmi_mlflow.runtime.errors import CasmiError

_SOLVED, _INFEASIBLE = 0, 2


def within_by_ilp(a: Graph, b: Graph, limit: int) -> bool:
    """Whether the distance is at most ``limit``. There is no budget: this runs until it knows.

    A binary variable maps an atom to an atom. A continuous one lays a bond on a bond in one direction, and
    the ways to lay a bond, in either molecule, with one end on a given atom sum to at most that atom pair.
    """
    needed = -((limit - int(a.weight.sum() + b.weight.sum()) // 2) // 2)
    if needed <= 0:
        return True
    tail_a, tail_b = (np.repeat(np.arange(len(g.element)), np.diff(g.first_bond)) for g in (a, b))
    alike = a.element[:, None] == b.element
    atom_a, atom_b = np.nonzero(alike)
    atom_pair = np.cumsum(alike).reshape(alike.shape) - 1
    fits = alike[np.ix_(tail_a, tail_b)] & alike[np.ix_(a.neighbour, b.neighbour)]
    bond_a, bond_b = np.nonzero(fits & (tail_a < a.neighbour)[:, None])
    if not len(bond_a):
        return False
    atoms, bonds = len(atom_a), len(bond_a)

    def ones(rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        shape = (rows.max() + 1, atoms + bonds)
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)

    ends_a = np.stack([tail_a[bond_a], a.neighbour[bond_a]])
    ends_b = np.stack([tail_b[bond_b], b.neighbour[bond_b]])
    anchors = atom_pair[ends_a, ends_b].ravel()
    laid = np.tile(atoms + np.arange(bonds), 2)
    gain = np.append(np.zeros(atoms), np.minimum(a.weight[bond_a], b.weight[bond_b]))
    constraints = [LinearConstraint(gain, lb=needed)]
    for atom, ends in ((atom_a, ends_a), (atom_b, ends_b)):
        constraints.append(LinearConstraint(ones(atom, np.arange(atoms)), ub=1))
        far_ends = ends[::-1].ravel()
        sums, row = np.unique(np.stack([anchors, far_ends]), axis=1, return_inverse=True)
        excess = ones(row.ravel(), laid) - ones(np.arange(sums.shape[1]), sums[0])
        constraints.append(LinearConstraint(excess, ub=0))
    result = milp(
        -gain,
        constraints=constraints,
        integrality=np.arange(atoms + bonds) < atoms,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 1e9},  # any feasible map settles the question
    )
    if result.status not in (_SOLVED, _INFEASIBLE):
        raise CasmiError(f"The MCES solver failed ({result.message}). Turn resolve_undecided off.")
    return result.status == _SOLVED
