"""Enumerate a large benchmark set by recombining fragments of real molecules.

    python benchmarks/enumerate_set.py diverse200k.smi.gz moses1m.smi.gz --out ten.smi.gz

Each molecule is cut into two fragments at its most central acyclic bond. Two fragments are joined only by a type of
bond that both were cut from, and only if the new bond is the unique most central one of the product. A product thus has
exactly one possible pair of fragments, so distinct pairs give distinct molecules, and RDKit need not parse any product.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem, rdBase
from xopen import xopen

FRAGMENT_ATOM_COUNTS = range(6, 23)
SEED = 7
JOIN_BLOCK_SIZE = 1 << 16
FIRST_ATOM_PATTERN = re.compile(r"(\[[^]]*]|Cl|Br|[A-Za-z])(?:[-=]?\d)*")  # with its ring closures
RING_CLOSURE_PATTERN = re.compile(r"\[[^]]*]|(\d)")  # group 1 matches only outside a bracket atom
ACYCLIC_BOND_QUERY = Chem.MolFromSmarts("*!@*")


class Fragment(NamedTuple):
    smiles: str  # canonical, and rooted at the atom of the cut bond
    root_type: str  # the type of that atom
    partner_type: str  # the type of the atom on the other side of the cut bond
    atom_count: int
    largest_branch_size: int  # the highest atom count beyond any of its acyclic bonds, as seen from the root


def _get_atom_type(atom: Chem.Atom) -> str:
    """Return a key of the element, charge, aromaticity and multiply bonded neighbours of `atom`."""
    neighbour_symbols = sorted(
        bond.GetOtherAtom(atom).GetSymbol() for bond in atom.GetBonds() if bond.GetBondTypeAsDouble() >= 2
    )
    return f"{atom.GetSymbol()}{atom.GetFormalCharge()}{atom.GetIsAromatic():d}{''.join(neighbour_symbols)}"


def split_molecule(smiles: str) -> list[Fragment]:
    """Cut `smiles` at its most central acyclic bond if that is single, and return the usable fragments."""
    with rdBase.BlockLogs():
        molecule = None if "." in smiles or "*" in smiles else Chem.MolFromSmiles(smiles)
    if molecule is None or not len(bond_atoms := np.array(molecule.GetSubstructMatches(ACYCLIC_BOND_QUERY))):
        return []
    distances = Chem.GetDistanceMatrix(molecule)
    first_side_masks = distances[bond_atoms[:, 0]] < distances[bond_atoms[:, 1]]
    side_masks = np.concatenate([first_side_masks, ~first_side_masks])  # (2 * bond_count, atom_count) bool
    side_sizes = side_masks.sum(axis=1)
    cut_index = int(np.abs(2 * side_sizes[: len(bond_atoms)] - len(distances)).argmin())
    bond = molecule.GetBondBetweenAtoms(*bond_atoms[cut_index].tolist())
    if bond.GetBondType() != Chem.BondType.SINGLE:
        return []
    atom_types = [_get_atom_type(molecule.GetAtomWithIdx(index)) for index in bond_atoms[cut_index].tolist()]
    cut_molecule = Chem.FragmentOnBonds(molecule, [bond.GetIdx()], dummyLabels=[(0, 0)])
    components = Chem.GetMolFrags(cut_molecule, asMols=True)
    fragments = []
    for component, atom_indices in zip(components, Chem.GetMolFrags(cut_molecule), strict=True):
        side = int(bond_atoms[cut_index, 1] in atom_indices)
        mask = side_masks[cut_index + side * len(bond_atoms)]
        atom_count = int(mask.sum())
        rooted_smiles = Chem.MolToSmiles(component, isomericSmiles=False, rootedAtAtom=len(atom_indices) - 1)
        # `join_fragments` adds 2 to each ring closure number, which must remain a single digit.
        if atom_count in FRAGMENT_ATOM_COUNTS and not re.search("[%89]", rooted_smiles):
            branch_sizes = side_sizes[~(side_masks & ~mask).any(axis=1) & (side_sizes < atom_count)]
            types = atom_types[side], atom_types[1 - side]
            fragments.append(Fragment(rooted_smiles.lstrip("*-"), *types, atom_count, int(branch_sizes.max(initial=0))))
    return fragments


def choose_pairs(fragments: list[Fragment], count: int) -> NDArray[np.int64]:
    """Return (count, 2) indices into `fragments`, as distinct pairs in random order.

    The first fragment of a pair is drawn from all, and the second from those with the complementary atom types.
    """
    indices_by_types = defaultdict(list)
    for index, fragment in enumerate(fragments):
        indices_by_types[fragment.root_type, fragment.partner_type].append(index)
    offset_by_types = dict(zip(indices_by_types, np.cumsum([0, *map(len, indices_by_types.values())]), strict=False))
    grouped_indices = np.concatenate(list(indices_by_types.values()))
    complementary_types = [(fragment.partner_type, fragment.root_type) for fragment in fragments]
    partner_offsets, partner_counts = np.array(
        [(offset_by_types.get(types, 0), len(indices_by_types.get(types, []))) for types in complementary_types]
    ).T
    atom_counts, branch_sizes = np.array([(item.atom_count, item.largest_branch_size) for item in fragments]).T
    smiles_ids = np.unique([fragment.smiles for fragment in fragments], return_inverse=True)[1]
    generator = np.random.default_rng(SEED)
    pairs = np.zeros((0, 2), np.int64)
    while len(pairs) < count:
        left = generator.choice(np.flatnonzero(partner_counts), 4 * count)
        right = grouped_indices[partner_offsets[left] + generator.integers(partner_counts[left])]
        is_central = (branch_sizes[left] < atom_counts[right]) & (branch_sizes[right] < atom_counts[left])
        previous_count = len(pairs)
        pairs = np.concatenate([pairs, np.stack([left[is_central], right[is_central]], axis=1)])
        pairs = pairs[np.unique(np.sort(smiles_ids[pairs]) @ [len(fragments), 1], return_index=True)[1]]
        if len(pairs) == previous_count:
            raise SystemExit(f"The sources give only {previous_count:,} products. Raise --each, or lower --count.")
    return pairs[generator.permutation(len(pairs))[:count]]


def join_fragments(fragments: list[Fragment], pairs: NDArray[np.int64]) -> Iterator[str]:
    """Yield a SMILES for each of the (count, 2) `pairs`, with the second fragment as a branch of the first's root.

    The ring closure numbers of the branch are increased by 2, so that they differ from those open at the root.
    """
    all_smiles = [fragment.smiles for fragment in fragments]
    roots = [match.group() for smiles in all_smiles if (match := FIRST_ATOM_PATTERN.match(smiles))]
    remainders = [smiles[len(root) :] for smiles, root in zip(all_smiles, roots, strict=True)]
    branches = [
        RING_CLOSURE_PATTERN.sub(lambda match: str(int(match[1]) + 2) if match[1] else match[0], smiles)
        for smiles in all_smiles
    ]
    for start in range(0, len(pairs), JOIN_BLOCK_SIZE):
        for left, right in pairs[start : start + JOIN_BLOCK_SIZE].tolist():
            yield f"{roots[left]}(-{branches[right]}){remainders[left]}"


def enumerate_set(source_smiles: Iterable[str], count: int) -> Iterator[str]:
    """Return the SMILES of `count` distinct molecules that are recombined from `source_smiles`."""
    fragments = sorted({fragment for smiles in source_smiles for fragment in split_molecule(smiles)})
    return join_fragments(fragments, choose_pairs(fragments, count))


def _read_smiles(paths: list[Path], count_per_file: int) -> Iterator[str]:
    for path in paths:
        with xopen(path, threads=0) as lines:
            yield from (line.split()[0] for line in islice(lines, count_per_file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="+", help="shuffled SMILES files with no header")
    parser.add_argument("--out", type=Path, required=True, help="the SMILES file to write")
    parser.add_argument("--count", type=int, default=10_000_000, help="the number of molecules to write")
    parser.add_argument("--each", type=int, default=50_000, help="the number of molecules to read from each source")
    arguments = parser.parse_args()
    products = enumerate_set(_read_smiles(arguments.sources, arguments.each), arguments.count)
    with xopen(arguments.out, "wt", threads=0) as output_file:
        output_file.writelines(f"{smiles} E{number:08d}\n" for number, smiles in enumerate(products, 1))


if __name__ == "__main__":
    main()
