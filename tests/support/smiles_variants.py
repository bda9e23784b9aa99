"""Other spellings and random mutations of SMILES, and a comparison of the SMILES kernel with the RDKit path."""

import re

import numpy as np
from rdkit import Chem, rdBase

from molclustdb.chem.fingerprints import describe_structure
from molclustdb.chem.graph_parser import compute_morgan_fingerprints, compute_skeleton_hashes, parse_graphs
from molclustdb.chem.parsing import parse_smiles
from molclustdb.chem.standardisation import find_parent
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.errors import InputError

TOKEN = re.compile(r"\[[^]]*]|Cl|Br|%\d\d|.", re.DOTALL)
ATOM_TOKENS = (  # noqa: SIM905
    "C C N N O S P B F Cl Br I c c n n o s [nH] [n+] [nH+] [n-] [N+] [NH+] [NH2+] [NH3+] [N-] [NH-] [O-] [O+] [OH+] "
    "[o+] [s+] [S+] [S-] [SH] [se] [Se] [Si] [SiH] [C-] [CH-] [C+] [CH] [CH2] [C] [c] [cH] [cH-] [n] [N] [O] [B-] [P+] "
    "[PH] [C@H] [C@@] [N@+] [S@] [H] [2H] [13C] [Na] C(=O) c(=O) c(=S) c(=N) c(=C) S(=O) S(=O)(=O) P(=O) n(C) [n+](C) "
    "[n+]([O-]) [N+]([O-]) [S+]([O-]) [N+](=O)[O-] N(=O)=O N=[N+]=[N-] [N-][N+]#N C=[N+]=[N-] C(=O)[O-] NC(C)C(=O)"
).split()
SYNTAX_TOKENS = [*"()=#-/\\:.1231[]%@+ *~", "()", "(C)", "(=O)", "%10", "=1", "\0", "é", "\n"]
COUNTER_IONS = (  # noqa: SIM905
    "Cl [Cl-] Br [I-] O [Na+] [K+] [Ca+2] [Fe+2] [NH4+] [H+] [Na] CC(=O)O CC(=O)[O-] OC(=O)C(F)(F)F CS(=O)(=O)[O-] "
    "Cc1ccc(S(=O)(=O)O)cc1 OC(=O)/C=C\\C(=O)O OS(=O)(=O)O CCN(CC)CC CO F[B-](F)(F)F O[Na] CCCCF C1 c1ccccc1"
).split()


def respell_smiles(smiles, generator):
    """Return the same molecule with its atoms in a random order, in aromatic or in Kekulé form."""
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
    if molecule is None or not molecule.GetNumAtoms():
        return smiles
    order = generator.sample(range(molecule.GetNumAtoms()), molecule.GetNumAtoms())
    options = {"kekuleSmiles": generator.random() < 0.5, "allHsExplicit": generator.random() < 0.1}
    return Chem.MolToSmiles(Chem.RenumberAtoms(molecule, order), canonical=False, **options)


def mutate_smiles(smiles, generator):
    """Return `smiles` after up to three random edits. About a sixth of the results are still valid."""
    tokens = TOKEN.findall(smiles)
    for _ in range(generator.choice((1, 1, 2, 3))):
        index, edit = generator.randrange(len(tokens)), generator.random()
        if edit < 0.35 and (tokens[index].isalpha() or tokens[index][:1] == "["):
            tokens[index] = generator.choice(ATOM_TOKENS)
        elif edit < 0.6:
            tokens.insert(index, generator.choice(ATOM_TOKENS))
        elif edit < 0.7:
            tokens.insert(index, generator.choice(SYNTAX_TOKENS))
        elif edit < 0.78:
            tokens[index] = ""
        elif edit < 0.82:
            tokens[index] = tokens[index].swapcase()
        elif edit < 0.92:
            label = generator.choice(("8", "9", "%11"))
            for position in (index, generator.randrange(len(tokens))):
                tokens[position] += label
        else:
            counter_ion = generator.choice(COUNTER_IONS)
            tokens = [*tokens, ".", counter_ion] if generator.random() < 0.7 else [counter_ion, ".", *tokens]
    return "".join(tokens)


def parse_texts(texts, as_drawn=False):
    """Run the kernel on a list of str or bytes."""
    encoded = [text.encode() if isinstance(text, str) else text for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)])
    return parse_graphs(np.frombuffer(b"".join(encoded), np.uint8), offsets, as_drawn)


def find_kernel_differences(smiles_list, fingerprint=None, compare_graphs=False):
    """Return the SMILES on which the kernel and the RDKit path differ, and how many the kernel parsed."""
    fingerprint = fingerprint or Fingerprint()
    graphs = parse_texts(smiles_list, fingerprint.as_drawn)
    packed = compute_morgan_fingerprints(graphs, fingerprint.kind, fingerprint.bits)
    skeleton_hashes = compute_skeleton_hashes(graphs)
    differences = []
    with rdBase.BlockLogs():
        for row in np.flatnonzero(graphs.is_parsed):
            smiles = smiles_list[row]
            try:
                expected_bits, _, *expected_description = describe_structure(smiles, "smiles", fingerprint)
            except InputError:
                differences.append(smiles)
                continue
            parent = smiles[graphs.parent_starts[row] : graphs.parent_stops[row]]
            description = [None if parent == smiles else parent, graphs.heavy_atom_counts[row], False, False, False]
            description.append(skeleton_hashes[row])
            if (
                packed[row].tobytes() != expected_bits
                or (graphs.is_described[row] and description != expected_description)
                or (compare_graphs and not _has_rdkit_graph(graphs, row, smiles, fingerprint.as_drawn))
            ):
                differences.append(smiles)
    return differences, int(graphs.is_parsed.sum())


def _has_rdkit_graph(graphs, row, smiles, as_drawn):
    molecule = parse_smiles(smiles) if as_drawn else find_parent(parse_smiles(smiles)).molecule
    rings = molecule.GetRingInfo()
    expected_atoms = [
        (
            *(atom.GetAtomicNum(), atom.GetFormalCharge(), atom.GetTotalNumHs(), atom.GetDegree()),
            *(atom.GetTotalValence(), atom.GetIsAromatic()),
            *(rings.NumAtomRings(atom.GetIdx()), rings.MinAtomRingSize(atom.GetIdx())),
        )
        for atom in molecule.GetAtoms()
    ]
    expected_bonds = [
        (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), int(bond.GetBondType()), bond.IsInRing())
        for bond in molecule.GetBonds()
    ]
    start = graphs.offsets[row]
    atoms = list(map(tuple, graphs.atoms[start : start + graphs.atom_counts[row]].tolist()))
    bonds = graphs.bonds[start : start + graphs.bond_counts[row]].tolist()

    def label_graph(atoms, bonds):
        labelled_bonds = [(*sorted((atoms[begin], atoms[end])), *fields) for begin, end, *fields in bonds]
        return sorted(atoms), sorted(labelled_bonds)

    return label_graph(atoms, bonds) == label_graph(expected_atoms, expected_bonds)
