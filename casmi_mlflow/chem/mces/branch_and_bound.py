"""Branch and bound over atom maps, with an assignment bound that is repaired from node to node.

The atoms of one molecule are rows and those of the other are columns, in one square block per element.
The gain of a cell bounds twice the bond weight that mapping that row to that column would match: in full for
bonds to mapped atoms, and half from each end for the rest (the atom's *star*).

All kernels that call each other are in this file, because numba's cache notices changes to one file only.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from casmi_mlflow.chem.fingerprints import popcount
from casmi_mlflow.chem.mces.graphs import Graphs

FAR, NEAR, OPEN = 0, 1, 2

_FREE, _DROPPED = -1, -2
_HUGE = 1 << 24

# What is fixed for a pair: an atom's element, its bonds, and the block of atoms on the other side.
_SITE = np.dtype([(name, np.uint32) for name in ("kind", "first", "last", "low", "high")], align=True)
_BOND = np.dtype([("to", np.uint32), ("weight", np.int32)], align=True)
# What changes from node to node. ``stamp`` is the depth at which an atom was mapped; for a free row, it is
# the depth before which its bonds to mapped atoms are known to be unmatched.
_ATOM = np.dtype(
    [("star", np.int64), ("spill", np.int32), ("dual", np.int32)]
    + [(name, np.int16) for name in ("mate", "image", "stamp", "stale")],
    align=True,
)
_COLUMN = np.dtype([(name, np.int32) for name in ("gain", "distance", "source", "done")], align=True)
_LEVEL = np.dtype([(name, np.int64) for name in ("slack", "row", "left")], align=True)

# A star is a word in which the k-th heaviest bond to each element sets as many bits as it weighs, so the
# overlap of two stars is one popcount. Weight that has no room here is the star's ``spill``.
_ROOM = {
    6: (6, 4, 3, 2),
    7: (6, 4, 3),
    8: (4, 4, 2, 2),
    9: (2, 2, 2),
    15: (2, 2),
    16: (4, 3),
    17: (2, 2),
    35: (2,),
}
_KIND = np.array([[*_ROOM].index(z) + 1 if z in _ROOM else 0 for z in range(256)], np.uint8)
_WIDTH = np.array([(*widths, *[0] * (8 - len(widths))) for widths in [(), *_ROOM.values()]]).ravel()
_SHIFT = np.cumsum(_WIDTH) - _WIDTH

# The inner kernels allocate nothing, so they can do without reference counting.
_kernel = njit(nogil=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Workspace(NamedTuple):
    sites: np.ndarray
    bonds: np.ndarray
    slots: np.ndarray
    columns: np.ndarray
    frames: np.ndarray
    levels: np.ndarray
    options: np.ndarray


def workspace(a: Graphs, b: Graphs) -> Workspace:
    """Scratch memory for any pair of one graph from ``a`` and one from ``b``."""
    atoms = sum(int(np.diff(g.first_atom).max(initial=0)) for g in (a, b))
    bonds = sum(int(np.diff(g.first_bond[g.first_atom]).max(initial=0)) for g in (a, b))
    return Workspace(
        np.empty(2 * atoms, _SITE),
        np.empty(bonds, _BOND),
        np.empty((2, atoms), np.int64),
        np.empty(2 * atoms, _COLUMN),
        np.empty((atoms + 1, 2 * atoms), _ATOM),
        np.empty(atoms + 1, _LEVEL),
        np.empty((atoms + 1, atoms), np.int64),
    )


@njit(cache=True, nogil=True, _nrt=False)
def search(
    a: Graphs, index: int, b: Graphs, others: np.ndarray, limit: int, nodes: int, work: Workspace
) -> int:
    """Try graph ``index`` of ``a`` against ``others`` of ``b``, with a budget of ``nodes`` for each pair.

    Returns -1 once a pair is within ``limit``. Otherwise the pairs that ran out of budget are moved to the
    front of ``others``, and their number is returned.
    """
    left = 0
    for other in others:
        weight_a, weight_b = _weight(a, index), _weight(b, other)
        # Rows come from the lighter molecule, which can afford to lose fewer bonds.
        size = (
            _lay_out(a, index, b, other, work) if weight_a <= weight_b else _lay_out(b, other, a, index, work)
        )
        needed = (weight_a + weight_b - limit + 1) // 2
        outcome, _ = _branch(work, size, 2 * needed, 2 * needed, nodes)
        if outcome == NEAR:
            return -1
        if outcome == OPEN:
            others[left] = other
            left += 1
    return left


@njit(cache=True, nogil=True, _nrt=False)
def nearest_within(pair: Graphs, floor: int, limit: int, nodes: int, work: Workspace) -> tuple[bool, int]:
    """The least distance of two graphs, which is known to be ``floor`` or more.

    Returns whether the search ended within its budget, and the best distance that it found: ``limit`` + 2
    if none is within ``limit``. ``floor`` and ``limit`` must be odd or even as the graphs' total weight is.
    """
    first, second = _weight(pair, 0), _weight(pair, 1)
    lighter = np.int64(first > second)
    size = _lay_out(pair, lighter, pair, 1 - lighter, work)
    total = first + second
    outcome, gain = _branch(work, size, total - limit, total - floor, nodes)
    return outcome != OPEN, total - gain


@_kernel
def _weight(g: Graphs, index: int) -> int:
    total = 0
    for bond in range(g.first_bond[g.first_atom[index]], g.first_bond[g.first_atom[index + 1]]):
        total += g.weight[bond]
    return total // 2


@_kernel
def _lay_out(a: Graphs, index_a: int, b: Graphs, index_b: int, work: Workspace) -> int:
    """Fill the first frame, padding each block with bondless atoms. Rows are even and columns odd."""
    sites, bonds, atoms = work.sites, work.bonds, work.frames[0]
    start_a, end_a = a.first_atom[index_a], a.first_atom[index_a + 1]
    start_b, end_b = b.first_atom[index_b], b.first_atom[index_b + 1]
    i, j, size = start_a, start_b, 0
    while i < end_a or j < end_b:
        element = min(a.element[i] if i < end_a else 255, b.element[j] if j < end_b else 255)
        rows = columns = size
        while i < end_a and a.element[i] == element:
            work.slots[0, i - start_a] = rows
            i, rows = i + 1, rows + 2
        while j < end_b and b.element[j] == element:
            work.slots[1, j - start_b] = columns + 1
            j, columns = j + 1, columns + 2
        end = max(rows, columns)
        for slot in range(size, end):
            site, atom = sites[slot], atoms[slot]
            site.kind, site.first, site.last, site.low, site.high = _KIND[element], 0, 0, size // 2, end // 2
            atom.dual, atom.mate, atom.image, atom.stamp, atom.stale = 0, _FREE, _FREE, 0, 1
        size = end
    count = 0
    for side, (g, start, end) in enumerate(((a, start_a, end_a), (b, start_b, end_b))):
        for i in range(start, end):
            site = sites[work.slots[side, i - start]]
            site.first = count
            for bond in range(g.first_bond[i], g.first_bond[i + 1]):
                bonds[count].to, bonds[count].weight = work.slots[side, g.neighbour[bond]], g.weight[bond]
                count += 1
            site.last = count
    for slot in range(size):
        _restar(sites, bonds, atoms, slot)
    return size


@_kernel
def _restar(sites: np.ndarray, bonds: np.ndarray, atoms: np.ndarray, slot: int) -> None:
    star = spill = ranks = 0  # ranks holds one 4-bit counter per kind
    for k in range(sites[slot].first, sites[slot].last):
        bond = bonds[k]
        if atoms[bond.to].image == _FREE:
            kind = np.int64(sites[bond.to].kind)
            place = kind * 8 + ((ranks >> (4 * kind)) & 7)
            bits = min(bond.weight, _WIDTH[place])
            star |= ((1 << bits) - 1) << _SHIFT[place]
            spill += bond.weight - bits
            ranks += (bits > 0) << (4 * kind)
    atoms[slot].star, atoms[slot].spill = star, spill


@_kernel
def _gains(sites: np.ndarray, bonds: np.ndarray, atoms: np.ndarray, columns: np.ndarray, row: int) -> None:
    """Work out one row of the gain matrix, which costs less than keeping the matrix up to date."""
    site, atom = sites[row], atoms[row]
    star, spill = atom.star, atom.spill
    for c in range(site.low, site.high):
        other = atoms[np.uint64(2 * c + 1)]
        columns[c].gain = popcount(star & other.star) + min(spill, other.spill)
    if atom.image == _DROPPED:
        return
    for k in range(site.first, site.last):
        anchor = atoms[bonds[k].to]
        if anchor.image >= 0:
            for m in range(sites[anchor.image].first, sites[anchor.image].last):
                c = bonds[m].to >> 1
                if site.low <= c < site.high:
                    if anchor.stamp < atom.stamp:
                        columns[c].gain = -_HUGE  # tried and refuted
                    else:
                        columns[c].gain += 2 * min(bonds[k].weight, bonds[m].weight)


@_kernel
def _repair(
    sites: np.ndarray, bonds: np.ndarray, atoms: np.ndarray, columns: np.ndarray, size: int, slack: int
) -> int:
    """Make the assignment optimal again, and return the bound's excess over the target: negative if none."""
    for row in range(0, size, 2):
        atom = atoms[row]
        if not atom.stale:
            continue
        atom.stale = 0
        _gains(sites, bonds, atoms, columns, row)
        best = -_HUGE
        for c in range(sites[row].low, sites[row].high):
            best = max(best, max(columns[c].gain, 0) - atoms[np.uint64(2 * c + 1)].dual)
        slack += best - atom.dual
        atom.dual = best
        if atom.mate >= 0 and max(columns[atom.mate >> 1].gain, 0) - atoms[atom.mate].dual < best:
            atoms[atom.mate].mate = _FREE
            atom.mate = _FREE
    for row in range(0, size, 2):
        if slack >= 0 and atoms[row].mate == _FREE:
            slack -= _augment(sites, bonds, atoms, columns, row, slack)
    return slack


@_kernel
def _augment(
    sites: np.ndarray, bonds: np.ndarray, atoms: np.ndarray, columns: np.ndarray, root: int, slack: int
) -> int:
    """Assign ``root`` by a shortest path, and return the fall in the bound. Gives up beyond ``slack``."""
    low, high = sites[root].low, sites[root].high
    for c in range(low, high):
        columns[c].distance, columns[c].done = _HUGE, 0
    row, reached = root, 0
    while True:
        _gains(sites, bonds, atoms, columns, row)
        base = reached + atoms[row].dual
        best = 1 << 62
        for c in range(low, high):
            column, other = columns[c], atoms[np.uint64(2 * c + 1)]
            distance = base + other.dual - max(column.gain, 0)
            column.source = row if distance < column.distance else column.source
            column.distance = min(distance, column.distance)
            # Nearest first, and among those an unassigned column, which ends the path.
            best = min(best, ((column.distance + column.done) << 17) | ((other.mate >= 0) << 16) | c)
        reached, end = best >> 17, best & 0xFFFF
        if reached > slack:
            return reached
        row = atoms[2 * end + 1].mate
        if row < 0:
            break
        columns[end].done = _HUGE
    atoms[root].dual -= reached
    for c in range(low, high):
        if columns[c].done:
            other = atoms[2 * c + 1]
            other.dual += reached - columns[c].distance
            atoms[other.mate].dual -= reached - columns[c].distance
    slot = 2 * end + 1
    while slot >= 0:
        row = columns[slot >> 1].source
        atoms[slot].mate = row
        atoms[row].mate, slot = slot, atoms[row].mate
    return reached


@_kernel
def _leave(sites: np.ndarray, bonds: np.ndarray, atoms: np.ndarray, slot: int) -> None:
    """Take an atom that is no longer free out of its neighbours' stars, and mark the rows this touches."""
    for k in range(sites[slot].first, sites[slot].last):
        near = np.int64(bonds[k].to)
        if atoms[near].image == _FREE:
            _restar(sites, bonds, atoms, near)
            row = atoms[near].mate if near & 1 else near
            if row >= 0:
                atoms[row].stale = 1


@_kernel
def _map(sites: np.ndarray, bonds: np.ndarray, atoms: np.ndarray, row: int, column: int, depth: int) -> int:
    """Map ``row`` to ``column``, and return the change in the bound before its repair."""
    atom, other = atoms[row], atoms[column]
    change = -atom.dual - other.dual
    for k in range(sites[row].first, sites[row].last):
        for m in range(sites[column].first, sites[column].last):
            if atoms[bonds[k].to].image == bonds[m].to:
                change += 2 * min(bonds[k].weight, bonds[m].weight)
    old_column, old_row = atoms[atom.mate], atoms[other.mate]
    old_column.mate, old_row.mate = _FREE, _FREE
    atom.mate, atom.image, atom.stamp = column, column, depth
    other.mate, other.image, other.dual = row, row, _HUGE  # a price that no other row will pay
    _leave(sites, bonds, atoms, row)
    _leave(sites, bonds, atoms, column)
    return change


@_kernel
def _anchored(sites: np.ndarray, bonds: np.ndarray, atoms: np.ndarray, row: int) -> bool:
    """Whether a bond from ``row`` to a mapped atom is still to be decided."""
    for k in range(sites[row].first, sites[row].last):
        anchor = atoms[bonds[k].to]
        if anchor.image >= 0 and anchor.stamp >= atoms[row].stamp:
            return True
    return False


@_kernel
def _options(work: Workspace, depth: int, row: int, anchored: bool) -> int:
    """List the columns that reduced costs leave for ``row``, best last, and return their number."""
    atoms, options = work.frames[depth], work.options[depth]
    atom, count = atoms[row], 0
    _gains(work.sites, work.bonds, atoms, work.columns, row)
    for c in range(work.sites[row].low, work.sites[row].high):
        other, gain = atoms[2 * c + 1], work.columns[c].gain
        cost = atom.dual + other.dual - gain
        floor = popcount(atom.star & other.star) + min(atom.spill, other.spill) if anchored else 0
        if gain > floor and cost <= work.levels[depth].slack:
            key = (cost << 32) | ((0xFFFF - min(gain, 0xFFFF)) << 16) | (2 * c + 1)
            at = count
            while at > 0 and options[at - 1] < key:
                options[at] = options[at - 1]
                at -= 1
            options[at] = key
            count += 1
    return count


@_kernel
def _choose(work: Workspace, size: int, depth: int, improving: bool) -> bool:
    """Pick the row to branch on. With none left the bound is exact, since no two free rows are bonded.

    A search that is ``improving`` on its best map takes the row that promises most, to meet good maps early.
    Any other takes the row with the fewest options.
    """
    sites, bonds, atoms = work.sites, work.bonds, work.frames[depth]
    best, chosen, grows = _HUGE, -1, False
    for stage in range(2):
        for row in range(0, size, 2):
            atom = atoms[row]
            if atom.image != _FREE or not (atom.star or atom.spill):
                continue
            if stage == 0 and not _anchored(sites, bonds, atoms, row):
                continue
            count = _options(work, depth, row, stage == 0)
            if improving:
                score = count - 4 * (atom.dual + atoms[atom.mate].dual)
            else:
                score = 16 * count - (popcount(atom.star) + atom.spill)
            if score < best:
                best, chosen, grows = score, row, stage == 0
        if chosen >= 0:
            level = work.levels[depth]
            level.row, level.left = chosen, _options(work, depth, chosen, grows)
            return True
    return False


@_kernel
def _branch(work: Workspace, size: int, target: int, enough: int, nodes: int) -> tuple[int, int]:
    """Search depth first for maps that gain ``target`` or more, each better than the last.

    Returns NEAR once one gains ``enough``, and the best gain: ``target`` - 2 if there was no map.
    ``depth`` is the number of mapped rows.
    """
    sites, bonds, columns, frames = work.sites, work.bonds, work.columns, work.frames
    depth, slack, best = 0, -target, target - 2
    for _ in range(nodes):
        slack = _repair(sites, bonds, frames[depth], columns, size, slack)
        work.levels[depth].slack = slack
        if slack >= 0 and not _choose(work, size, depth, enough > target):
            best += 2 + slack
            if best >= enough:
                return NEAR, best
            # The search goes on where it is, for a better map.
            for above in range(depth + 1):
                work.levels[above].slack -= 2 + slack
        while work.levels[depth].slack < 0:
            if depth == 0:
                return FAR, best
            depth -= 1
        level, atoms = work.levels[depth], frames[depth]
        row, slack = level.row, level.slack
        if level.left:
            level.left -= 1
            for slot in range(size):
                frames[depth + 1, slot] = atoms[slot]
            slack += _map(
                sites, bonds, frames[depth + 1], row, work.options[depth, level.left] & 0xFFFF, depth
            )
            depth += 1
            continue
        # Every option failed, so this frame goes on without them. An anchored row loses its bonds to the
        # mapped atoms, and where it goes instead is left for later. Any other row is left out altogether.
        atom = atoms[row]
        if _anchored(sites, bonds, atoms, row):
            atom.stamp = depth
        else:
            atom.image, atom.star, atom.spill = _DROPPED, 0, 0
            _leave(sites, bonds, atoms, row)
        atom.stale = 1
    return OPEN, best
