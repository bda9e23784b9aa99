"""Seeded random substructure queries, and RDKit's hits as the reference."""

import random

from rdkit import Chem, rdBase

from molclustdb.chem.parsing import parse_smiles
from molclustdb.chem.standardisation import find_parent

# Structures that the SMILES kernel declines, or that are at the limits of the atom codes.
UNUSUAL_SMILES = [
    "N.N.Cl[Pt]Cl",
    "[NH3]->[Pt](<-[NH3])(Cl)Cl",
    "C1CN->[Cu]<-N1",
    "[Fe+2].c1cc[cH-]c1.c1cc[cH-]c1",
    "CC(=O)O[Na]",
    "[Na+].[O-]C(=O)c1ccccc1O",
    "C[NH3+].Cc1ccc(cc1)S(=O)(=O)[O-]",
    "[2H]C([2H])([2H])Oc1ccc(/C=C/C#N)cc1[N+](=O)[O-]",
    "[13CH3][C@H](N)C(=O)O",
    "C[C@@H](N)C(=O)O",
    "C/C=C\\CO",
    "[H]/N=C(\\N)c1ccccc1",
    "[H][H]",
    "[CH2]CC1CC1",
    "CC1(C)CCCC(C)(C)N1[O]",
    "*c1ccccc1",
    "C12C3C4C1C5C2C3C45",
    "c1ccc2cccc2cc1",
    "c1ccccc#1",
    "[Mo]$[Mo]",
    "[Os+9]",
    "C1" + "C" * 300 + "1",
    "NCC(=O)" * 40 + "O",
]
_ATOM_TESTS = (
    *("C", "c", "N", "n", "O", "S", "Cl", "#6", "#7", "#8", "#1", "Pt", "a", "A", "*", "+", "-", "+0", "+2", "2", "13"),
    *("H", "H0", "H1", "H2", "h", "h0", "h1", "D", "D2", "D3", "X2", "X3", "X4", "v3", "v4", "d2", "^2", "z1", "k6"),
    *("R", "R0", "R1", "R2", "r", "r0", "r5", "r6", "x", "x0", "x2", "x3"),
    *("D{2-3}", "D{3-}", "X{-3}", "r{5-6}", "r{-5}", "r{6-}", "R{1-2}", "R{2-}", "x{-2}", "h{1-2}", "v{4-}", "+{1-2}"),
)
_BOND_TESTS = ("", "", "", "-", "=", "#", ":", "~", "~", "@", "!@", "!:", "!-", "-,=", "-;!@", "=,:;@", "/", "->", "!~")


def generate_smarts(generator, depth=0):
    """Return a random SMARTS with logical operators, recursions, branches and sometimes a ring or two components."""

    def generate_test():
        is_recursive = depth < 2 and generator.random() < 0.15
        test = f"$({generate_smarts(generator, depth + 1)})" if is_recursive else generator.choice(_ATOM_TESTS)
        return generator.choice(("", "", "!")) + test

    def generate_atom():
        operators = generator.choices("&,,;", k=generator.choice((0, 0, 1, 2, 3)))
        return f"[{generate_test()}{''.join(operator + generate_test() for operator in operators)}]"

    if generator.random() < 0.1:
        return f"{generate_atom()}1{'~*' * generator.randint(2, 5)}{generator.choice(_BOND_TESTS)}1"
    smarts = generate_atom()
    for _ in range(generator.randrange(4)):
        extension = generator.choice(_BOND_TESTS) + generate_atom()
        smarts += generator.choices((extension, f"({extension})", f".{generate_atom()}"), (6, 2, depth == 0))[0]
    return smarts


def generate_fragment(generator, molecule):
    """Return the SMILES of a random connected part of `molecule`, with its stereochemistry. It may be invalid."""
    atoms = [generator.randrange(molecule.GetNumAtoms())]
    for _ in range(generator.randint(1, 25)):
        neighbours = molecule.GetAtomWithIdx(generator.choice(atoms)).GetNeighbors()
        atoms = sorted({*atoms, *(atom.GetIdx() for atom in neighbours)})
    return Chem.MolFragmentToSmiles(molecule, atoms, kekuleSmiles=False)


def generate_queries(seed, molecules, count):
    """Return `count` valid SMARTS, and `count` valid SMILES of parts of `molecules`, as (kind, text) pairs."""
    generator = random.Random(seed)
    smarts, fragments = set(), set()
    with rdBase.BlockLogs():
        while len(smarts) < count:
            if Chem.MolFromSmarts(text := generate_smarts(generator)):
                smarts.add(text)
        while len(fragments) < count:
            text = generate_fragment(generator, generator.choice(molecules))
            if "*" not in text and "[H]" not in text and Chem.MolFromSmiles(text):
                fragments.add(text)
    return [*(("smarts", text) for text in sorted(smarts)), *(("substructure", text) for text in sorted(fragments))]


def read_target(smiles, as_drawn):
    """Return the molecule that a search matches for the compound `smiles`."""
    molecule = parse_smiles(smiles)
    return molecule if as_drawn else parse_smiles(find_parent(molecule).smiles or smiles)
