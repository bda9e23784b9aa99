"""Draw structures as molblocks in many ways, and compare the molfile kernel with RDKit on them."""

import math
import random
import re

from rdkit import Chem, rdBase
from rdkit.Chem import rdCoordGen, rdDepictor

from molclustdb.chem.fingerprints import describe_structure
from molclustdb.chem.molblock_converter import convert_molblocks
from molclustdb.chem.parsing import canonicalise_smiles, parse_smiles
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.errors import InputError

SEED_SMILES = [
    "C[C@H](N)C(=O)[O-]",
    "C/C=C/[N+](=O)[O-]",
    "F[C@]1(Cl)CC1=C",
    "c1cc[nH]c1[SiH3]",
    "CC=CS(=O)(=O)CCC(=O)[O-].[Na+]",
    "CS(F)(F)(F)(F)F",
]
ABSOLUTE_GROUP = "M  V30 BEGIN COLLECTION\nM  V30 MDLV30/STEABS ATOMS=(1 2)\nM  V30 END COLLECTION\nM  V30 END CTAB"


def add_random_stereo(molecule, generator):
    """Return `molecule` with a random configuration at each of its stereocentres and acyclic double bonds."""
    for element in Chem.FindPotentialStereo(molecule):
        if element.type == Chem.StereoType.Atom_Tetrahedral:
            tags = Chem.ChiralType.CHI_TETRAHEDRAL_CW, Chem.ChiralType.CHI_TETRAHEDRAL_CCW
            molecule.GetAtomWithIdx(element.centeredOn).SetChiralTag(generator.choice(tags))
        elif element.type == Chem.StereoType.Bond_Double and max(list(element.controllingAtoms)[::2]) < 1 << 16:
            bond = molecule.GetBondWithIdx(element.centeredOn)
            bond.SetStereoAtoms(element.controllingAtoms[0], element.controllingAtoms[2])
            bond.SetStereo(generator.choice([Chem.BondStereo.STEREOCIS, Chem.BondStereo.STEREOTRANS]))
    Chem.SetDoubleBondNeighborDirections(molecule)
    return Chem.MolFromSmiles(Chem.MolToSmiles(molecule))


def draw_molblock(molecule, generator, use_coordgen=False):
    """Return a V2000 or V3000 molblock with a random atom order, and with none, some or all of the hydrogen atoms."""
    atom_count = molecule.GetNumAtoms()
    if generator.random() < 0.3:
        molecule = Chem.AddHs(
            molecule, onlyOnAtoms=generator.sample(range(atom_count), generator.randint(1, atom_count))
        )
    molecule = Chem.RenumberAtoms(molecule, generator.sample(range(molecule.GetNumAtoms()), molecule.GetNumAtoms()))
    if use_coordgen:
        rdCoordGen.AddCoords(molecule)
    else:
        rdDepictor.Compute2DCoords(molecule)
    return Chem.MolToMolBlock(molecule, forceV3000=generator.random() < 0.25)


def distort_drawing(molblock, generator):
    """Return the V2000 `molblock` with its atoms moved, and some of its bonds reordered, reversed or restyled."""
    lines = molblock.split("\n")
    bonds_start = 4 + int(lines[3][:3])
    bonds_stop = bonds_start + int(lines[3][3:6])
    deviation, scale = generator.choice([0, 0.02, 0.2, 0.6]), generator.choice([1, 1, -0.5, 0.08, 30])
    angle = generator.uniform(0, 2 * math.pi)
    for index in range(4, bonds_start):
        x, y = (float(lines[index][start : start + 10]) + generator.gauss(0, deviation) for start in (0, 10))
        x, y = (
            scale * (x * math.cos(angle) - y * math.sin(angle)),
            abs(scale) * (x * math.sin(angle) + y * math.cos(angle)),
        )
        lines[index] = f"{x:10.4f}{y:10.4f}{lines[index][20:]}"
    bond_lines = generator.sample(lines[bonds_start:bonds_stop], bonds_stop - bonds_start)
    centres = {line[:3] for line in bond_lines if line[6:12] in ("  1  1", "  1  6")}
    for index, line in enumerate(bond_lines):
        begin, end, order = line[:3], line[3:6], line[6:9]
        if order == "  2" and generator.random() < 0.3:
            bond_lines[index] = f"{end}{begin}  2  {generator.choice('00000003')}"
        elif order == "  1" and generator.random() < (0.15 if centres & {begin, end} else 0.003):
            atoms = end + begin if end in centres else begin + end
            bond_lines[index] = f"{atoms}  1  {generator.choice('0011664')}"
    lines[bonds_start:bonds_stop] = bond_lines
    return "\n".join(lines)


def mutate_molblock(molblock, generator):
    """Return `molblock` with one character replaced, inserted or deleted, or with one line cut, repeated or deleted."""
    lines = molblock.split("\n")
    index = generator.randrange(len(lines) - 1)
    line = lines[index]
    column = generator.randrange(len(line) + 1)
    character = generator.choice("00112233456789    --..+NOHSCla$\t\r\0é")
    lines[index] = generator.choice(
        [
            *[line[:column] + character + line[column + 1 :]] * 8,
            line[:column] + character + line[column:],
            line[:column] + line[column + 1 :],
            line[:column],
            f"{line}\n{generator.choice(lines)}",
            None,
        ]
    )
    return "\n".join(line for line in lines if line is not None)


def create_ladder_molblock(rung_count):
    """Return two chains with `rung_count` bonds between them, whose SMILES has nearly as many open rings."""
    atom_count = 2 * rung_count
    bonds = [(number, number + 1) for number in range(1, atom_count)]
    bonds += [(number, atom_count + 1 - number) for number in range(1, rung_count)]
    lines = ["", "", "", f"{atom_count:3}{len(bonds):3}  0  0  0  0  0  0  0  0999 V2000"]
    lines += [f"{index:10.4f}{index % 2:10.4f}    0.0000 C   0  0" for index in range(atom_count)]
    return "\n".join([*lines, *(f"{begin:3}{end:3}  1  0" for begin, end in bonds), "M  END", ""])


def generate_damaged_molblocks(mutation_count):
    """Return mutated and truncated molblocks, and some at the limits on ring labels, bonds and atoms."""
    generator = random.Random(0)
    seeds = [draw_molblock(Chem.MolFromSmiles(smiles), generator) for smiles in SEED_SMILES * 8]
    seeds += [seed.replace("M  V30 END CTAB", ABSOLUTE_GROUP) for seed in seeds if "V3000" in seed]
    return [
        *(mutate_molblock(generator.choice(seeds), generator) for _ in range(mutation_count)),
        *(seed[:length] for seed in (seeds[0], seeds[-1]) for length in range(len(seed))),
        *map(create_ladder_molblock, (12, 61, 62, 85, 86, 128)),
        *(Chem.MolToMolBlock(Chem.MolFromSmiles("C" * atom_count)) for atom_count in (255, 256)),
    ]


def describe_canonically(structure, notation):
    """Return the description of `structure` with canonical SMILES, or the error message."""
    try:
        packed, smiles, parent_smiles, *other_fields = describe_structure(structure, notation, Fingerprint())
    except (InputError, RuntimeError) as error:
        return str(error)
    return packed, canonicalise_smiles(smiles), canonicalise_smiles(parent_smiles or smiles), other_fields


def has_redundant_stereo_marks(smiles):
    """Return whether `smiles` marks a centre that RDKit discards, or more than two bonds for each stereo bond."""
    if not re.search(r"[@/\\]", smiles):
        return False
    molecule = parse_smiles(smiles)
    centre_count = sum(atom.GetChiralTag() != Chem.ChiralType.CHI_UNSPECIFIED for atom in molecule.GetAtoms())
    stereo_bond_count = sum(bond.GetStereo() != Chem.BondStereo.STEREONONE for bond in molecule.GetBonds())
    return len(re.findall("@+", smiles)) > centre_count or len(re.findall(r"[/\\]", smiles)) > 2 * stereo_bond_count


def find_conversion_differences(molblocks):
    """Return the (SMILES, molblock) pairs that differ for RDKit or have redundant marks, and all converted SMILES."""
    smiles_by_row = convert_molblocks(molblocks)
    with rdBase.BlockLogs():
        differences = [
            (smiles, molblocks[row])
            for row, smiles in smiles_by_row.items()
            if describe_canonically(smiles, "smiles") != describe_canonically(molblocks[row], "molblock")
            or has_redundant_stereo_marks(smiles)
        ]
    return differences, list(smiles_by_row.values())
