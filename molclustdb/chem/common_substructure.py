"""The maximum connected substructure that is common to most molecules of a sample.

RDKit's FindMCS adds one bond at a time, and times out on the many partial rings in a series such as kinase inhibitors.
This search adds one unit (a whole ring, or one chain atom) at a time, and uses RDKit only for matching.
"""

import math
import time
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from operator import or_

from rdkit import Chem

from molclustdb.chem.parsing import parse_smiles, parse_smiles_without_stereo

MIN_MATCH_FRACTION = 0.75
MIN_ATOM_COUNT = 3
MAX_ATOM_COUNT = 250
# The step limit gives the same result on every machine. The CPU time limit is for cases where single steps are slow.
MAX_STEP_COUNT = 4_000
TIMEOUT_SECONDS = 4
_BOND_SYMBOLS = {"SINGLE": "-", "DOUBLE": "=", "TRIPLE": "#", "AROMATIC": ":"}


def find_common_substructure(sample: list[str], max_step_count: int = MAX_STEP_COUNT) -> tuple[str | None, int, bool]:
    """Find the substructure with the most atoms that at least `MIN_MATCH_FRACTION` of the SMILES in `sample` match.

    Elements, bond orders and ring membership must agree. Returns the SMARTS (None below `MIN_ATOM_COUNT` atoms), its
    atom count, and whether the search timed out. After a timeout, the result is the largest found so far.
    """
    search = _SubstructureSearch(max_step_count)
    search.search_sample(map(parse_smiles, sample))
    if search.best_atom_count < MIN_ATOM_COUNT:
        return None, 0, search.timed_out
    return Chem.MolToSmarts(search.best_pattern), search.best_atom_count, search.timed_out


def has_common_substructure(sample: list[str], min_atom_count: int) -> bool:
    """Return whether `find_common_substructure(sample)` has at least `min_atom_count` atoms, in much less time."""
    search = _SubstructureSearch(MAX_STEP_COUNT, min_atom_count, stops_at_first=True)
    search.search_sample(parse_smiles_without_stereo(smiles, needs_hybridisation=False) for smiles in sample)
    return search.best_pattern is not None


class _SubstructureSearch:
    """Branch and bound over the connected sets of a molecule's units.

    All sets are integer bit masks: `atoms` over atom indices, `frontier` and `allowed` over units, and `matches` over
    the target molecules.
    """

    def __init__(self, max_step_count: int, min_atom_count: int = MIN_ATOM_COUNT, stops_at_first: bool = False) -> None:
        self.stops_at_first = stops_at_first
        self.remaining_step_count = max_step_count
        self.deadline = time.process_time() + TIMEOUT_SECONDS
        self.best_pattern: Chem.Mol | None = None
        self.best_atom_count = min_atom_count - 1
        self.timed_out = False

    def search_sample(self, sample: Iterable[Chem.Mol]) -> None:
        """Find the best pattern that `MIN_MATCH_FRACTION` of `sample` match."""
        molecules = sorted(sample, key=Chem.Mol.GetNumAtoms)
        self.min_match_count = math.ceil(MIN_MATCH_FRACTION * len(molecules))
        # The first molecule that contains the result is in this range, and all its other matches come after it.
        for index in range(len(molecules) - self.min_match_count + 1):
            self._search_molecule(molecules[index], molecules[index + 1 :])

    def _search_molecule(self, molecule: Chem.Mol, targets: list[Chem.Mol]) -> None:
        """Update the best pattern with the substructures of `molecule` that enough of `targets` match."""
        if molecule.GetNumAtoms() > MAX_ATOM_COUNT:
            self.timed_out = True
        if self.timed_out or molecule.GetNumAtoms() <= self.best_atom_count:
            return
        self.query = _convert_to_query(molecule)
        self.targets = targets
        self.bond_atoms = [_build_mask((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx())) for bond in molecule.GetBonds()]
        self.unit_atoms = [_build_mask(ring) for ring in molecule.GetRingInfo().AtomRings()]
        self.unit_atoms += [1 << atom.GetIdx() for atom in molecule.GetAtoms() if not atom.IsInRing()]
        neighbourhoods = [reduce(or_, (bond for bond in self.bond_atoms if bond & unit), 0) for unit in self.unit_atoms]
        self.adjacent_units = [
            _build_mask(index for index, unit in enumerate(self.unit_atoms) if unit & neighbourhood)
            for neighbourhood in neighbourhoods
        ]
        self.matches_by_atoms: dict[int, int] = {}
        self._extend_substructure(0, 0, (1 << len(self.unit_atoms)) - 1, (1 << len(targets)) - 1)

    def _extend_substructure(self, atoms: int, frontier: int, allowed: int, matches: int) -> None:
        """Try every connected extension of `atoms` by `allowed` units.

        `frontier` holds the units adjacent to `atoms`, and `matches` the targets that contain `atoms`.
        """
        if atoms.bit_count() > self.best_atom_count:
            self.best_pattern = self._build_pattern(atoms)
            # No branch can exceed MAX_ATOM_COUNT, so that bound ends the search.
            self.best_atom_count = MAX_ATOM_COUNT if self.stops_at_first else atoms.bit_count()
        frontier = frontier & allowed if atoms else allowed
        if self._count_reachable_atoms(atoms, frontier, allowed) <= self.best_atom_count:
            return
        branches = []
        for unit_index in _iterate_set_bits(frontier):
            unit_bit = 1 << unit_index
            branch_matches = self._filter_matches(atoms | self.unit_atoms[unit_index], matches)
            if self._has_too_few_matches(branch_matches):
                allowed &= ~unit_bit
            else:
                reachable_count = self._count_reachable_atoms(0, unit_bit, (allowed & ~frontier) | unit_bit)
                branches.append((reachable_count, branch_matches, unit_index))
        # The unit that reaches the most atoms goes first, because excluding it afterwards tightens the bound most.
        branches.sort(key=lambda branch: (-branch[0], -branch[1].bit_count()))
        inherited_frontier = frontier if atoms else 0
        for _, branch_matches, unit_index in branches:
            if self.timed_out or self._count_reachable_atoms(atoms, frontier, allowed) <= self.best_atom_count:
                return
            allowed &= ~(1 << unit_index)
            branch_frontier = self.adjacent_units[unit_index] | inherited_frontier
            self._extend_substructure(atoms | self.unit_atoms[unit_index], branch_frontier, allowed, branch_matches)

    def _count_reachable_atoms(self, atoms: int, frontier: int, allowed: int) -> int:
        """Return the upper bound: the size of `atoms` plus all `allowed` units that are connected to `frontier`."""
        while frontier := frontier & allowed:
            allowed &= ~frontier
            for unit_index in _iterate_set_bits(frontier):
                atoms |= self.unit_atoms[unit_index]
                frontier |= self.adjacent_units[unit_index]
        return atoms.bit_count()

    def _filter_matches(self, atoms: int, matches: int) -> int:
        """Return the targets in `matches` that contain `atoms`. It stops early once too few remain."""
        if atoms.bit_count() < 2:
            return matches
        if atoms not in self.matches_by_atoms:
            self.remaining_step_count -= 1
            self.timed_out |= self.remaining_step_count < 0 or time.process_time() > self.deadline
            if self.timed_out:
                return 0
            pattern = self._build_pattern(atoms)
            for target_index in _iterate_set_bits(matches):
                if not self.targets[target_index].HasSubstructMatch(pattern):
                    matches ^= 1 << target_index
                    if self._has_too_few_matches(matches):
                        break
            self.matches_by_atoms[atoms] = matches
        return self.matches_by_atoms[atoms]

    def _has_too_few_matches(self, matches: int) -> bool:
        return matches.bit_count() + 1 < self.min_match_count  # the searched molecule is a match too

    def _build_pattern(self, atoms: int) -> Chem.Mol:
        bond_indices = [index for index, bond in enumerate(self.bond_atoms) if bond & atoms == bond]
        return Chem.PathToSubmol(self.query, bond_indices)


def _convert_to_query(molecule: Chem.Mol) -> Chem.Mol:
    """Return a copy of `molecule` whose atoms and bonds match on element, bond order and ring membership."""
    query = Chem.RWMol(molecule)
    for atom in molecule.GetAtoms():
        query.ReplaceAtom(atom.GetIdx(), _get_atom_query(atom.GetAtomicNum(), atom.IsInRing()))
    for bond in molecule.GetBonds():
        query.ReplaceBond(bond.GetIdx(), _get_bond_query(bond.GetBondType().name, bond.IsInRing()))
    return query


@cache
def _get_atom_query(atomic_number: int, is_in_ring: bool) -> Chem.Atom:
    return Chem.AtomFromSmarts(f"[#{atomic_number}&{'R' if is_in_ring else '!R'}]")


@cache
def _get_bond_query(bond_type: str, is_in_ring: bool) -> Chem.Bond:
    ring_query = "@" if is_in_ring else "!@"
    return Chem.BondFromSmarts(f"{_BOND_SYMBOLS[bond_type]}&{ring_query}" if bond_type in _BOND_SYMBOLS else ring_query)


def _build_mask(indices: Iterable[int]) -> int:
    return sum(1 << index for index in indices)


def _iterate_set_bits(mask: int) -> Iterator[int]:
    """Yield the indices of the set bits of `mask` in ascending order."""
    while mask:
        lowest_bit = mask & -mask
        yield lowest_bit.bit_length() - 1
        mask ^= lowest_bit
