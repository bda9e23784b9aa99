"""Compute the fingerprint of a structure, and the other values that are stored with a compound."""

import hashlib
from collections.abc import Callable
from functools import cache

from rdkit import Chem, DataStructs, rdBase
from rdkit.Chem import rdFingerprintGenerator as generators
from rdkit.Chem.rdMolDescriptors import GetAtomPairAtomCode, GetMACCSKeysFingerprint

from molclustdb.chem.parsing import parse_inchi, parse_molblock, parse_smiles, parse_smiles_without_stereo, write_smiles
from molclustdb.chem.skeleton_hash import compute_skeleton_hash
from molclustdb.chem.standardisation import Parent, find_parent, is_inorganic, is_peptide, is_plain_smiles
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.errors import InputError
from molclustdb.formats.molblocks import ConvertedMolblock
from molclustdb.formats.records import StructureDescription, parse_hex_fingerprint

_THREE_RING_ATOM = Chem.MolFromSmarts("[r3]")
_KINDS_NEEDING_HYBRIDISATION = ("atompair", "torsion")  # their atom codes count pi electrons

# The fingerprints of these structures identify the behaviour of an RDKit release. They cover aromaticity, charges,
# isotopes, metals and each standardisation step. Changing them causes all stored fingerprints to be recomputed.
PROBE_SMILES = (
    "C",
    "CC(=O)Oc1ccccc1C(=O)O",
    "COc1cc2ncnc(Nc3ccc(F)c(Cl)c3)c2cc1OCCCN1CCOCC1",
    "Cn1c(=O)c2c(ncn2C)n(C)c1=O",
    "CN1CC[C@]23c4c5ccc(O)c4O[C@H]2[C@@H](O)C=C[C@H]3[C@H]1C5",
    "COc1ccc2[n-]c([S+]([O-])Cc3ncc(C)c(OC)c3C)nc2c1.[Na+]",
    "C[NH3+].Cc1ccc(cc1)S(=O)(=O)[O-]",
    "C[N+](C)(C)CC(=O)[O-]",
    "[2H]C([2H])([2H])Oc1ccc(/C=C/C#N)cc1[N+](=O)[O-]",
    "CCCC(=O)O[K]",
    "N.N.Cl[Pt]Cl",
    "OB(O)c1csc(n1)P(=O)(O)C12CC(Br)(C1)C2",
    "O=C1CCCCCCCCCCC(I)N1c1cc2cccccc2c1",
)
# Only the recipes that use the parent have these probes, one for each rule that the list above does not cover.
STANDARDISATION_PROBE_SMILES = (
    "N#[N+][N-]Cc1ccccc1",
    "C[n+]1ccccc1[O-]",
    "O=c1c[n+](C)[n-]o1",
    "C[P+](C)(C)[CH-]C(C)=O",
    "[H]/N=C(\\N)c1ccccc1",
    "C[N+](C)(C)CCO.[O-]C(=O)c1ccccc1O",
    "CN(C)CCc1ccccc1.Cn1c2nc(Cl)[nH]c2c(=O)n(C)c1=O",
    "[Na+].[O-]C(=O)P(=O)(O)O",
)
TORSION_PROBE_SMILES = ("C1CC1C1OC1C",)


def fingerprint_structure(structure: str, notation: str, fingerprint: Fingerprint) -> bytes:
    """Run `compute_fingerprint` in this process, with RDKit's log disabled. Raise `InputError` for any failure."""
    try:
        with rdBase.BlockLogs():
            return compute_fingerprint(structure, notation, fingerprint)
    except (InputError, ValueError, RuntimeError) as error:
        label = repr(structure[:80]) if notation == "smiles" else "the structure"
        raise InputError(f"Cannot use {label}: {' '.join(str(error).split())}.") from None


def compute_fingerprint(structure: str, notation: str, fingerprint: Fingerprint, is_stored: bool = False) -> bytes:
    """Return the packed fingerprint of `structure`, in the bit order of `DataStructs.BitVectToBinaryText`.

    `notation` is "smiles", "molblock", "inchi" or "hex". The parent is used unless `fingerprint.as_drawn` is set.
    `is_stored` accepts a SMILES with query features, polymer brackets or unknown labels, which a library may have.
    """
    if notation == "hex":
        return parse_hex_fingerprint(structure, fingerprint)
    generate = _get_generator(fingerprint.kind, fingerprint.bits)
    if notation == "smiles" and fingerprint.as_drawn:
        needs_hybridisation = fingerprint.kind in _KINDS_NEEDING_HYBRIDISATION
        return generate(parse_smiles_without_stereo(structure, needs_hybridisation, not is_stored))
    _, molecule, parent = _parse_and_standardise(structure, notation, fingerprint.kind, is_stored)
    return generate(molecule if fingerprint.as_drawn else parent.molecule)


def describe_structure(
    structure: str, notation: str, fingerprint: Fingerprint, is_stored: bool = False
) -> StructureDescription:
    """Return the fingerprint, SMILES, parent SMILES, heavy atom count, flags and skeleton hash of `structure`."""
    smiles, molecule, (parent, parent_smiles, is_mixture) = _parse_and_standardise(
        structure, notation, fingerprint.kind, is_stored
    )
    standardised_smiles = parent_smiles or smiles
    return (
        _get_generator(fingerprint.kind, fingerprint.bits)(molecule if fingerprint.as_drawn else parent),
        smiles,
        parent_smiles,
        parent.GetNumHeavyAtoms(),
        is_peptide(parent, standardised_smiles),
        is_inorganic(parent, standardised_smiles.partition(" ")[0]),  # without a CXSMILES block
        is_mixture,
        compute_skeleton_hash(parent),
    )


def compute_probe_digest(fingerprint: Fingerprint) -> tuple[str, str]:
    """Return RDKit's name and version, and a digest that differs between releases with incompatible fingerprints."""
    probes: list[str] = [*PROBE_SMILES]
    if not fingerprint.as_drawn:
        probes += STANDARDISATION_PROBE_SMILES
    if fingerprint.kind == "torsion":
        probes += TORSION_PROBE_SMILES
    digest = hashlib.sha256(b"".join(compute_fingerprint(smiles, "smiles", fingerprint) for smiles in probes))
    return f"RDKit/{rdBase.rdkitVersion}", digest.hexdigest()[:32]


def _parse_and_standardise(
    structure: str, notation: str, kind: str, is_stored: bool = False
) -> tuple[str, Chem.Mol, Parent]:
    """Return the SMILES to store, the molecule as drawn, and its parent, prepared for the fingerprint `kind`."""
    if isinstance(structure, ConvertedMolblock):
        structure, notation = str(structure), "smiles"
    if notation == "molblock":
        molecule, smiles = parse_molblock(structure)
        if is_plain_smiles(smiles):
            return smiles, molecule, Parent(molecule, None, False)
        # Later fingerprints are computed from the stored SMILES, so reparse any other structure from it now too.
    else:
        smiles = parse_inchi(structure)[1] if notation == "inchi" else structure
        if is_plain_smiles(smiles):
            molecule = parse_smiles_without_stereo(smiles, kind in _KINDS_NEEDING_HYBRIDISATION)
            return smiles, molecule, Parent(molecule, None, False)
    molecule = parse_smiles(smiles, must_be_definite=notation != "molblock" and not is_stored)
    parent = find_parent(molecule, smiles)
    if parent.smiles is None and "|" in smiles and "$" in smiles:
        parent = parent._replace(smiles=write_smiles(molecule))  # other programs do not expand the labels
    return smiles, molecule, parent


def _sort_three_ring_atoms(molecule: Chem.Mol) -> Chem.Mol:
    """Renumber `molecule` so that the atoms of three-membered rings are in descending order of their atom codes.

    RDKit counts such a ring as one torsion, which starts and ends at the atom with the lowest index.
    """
    ring_indices = {index for (index,) in molecule.GetSubstructMatches(_THREE_RING_ATOM, maxMatches=1 << 20)}
    if not ring_indices:
        return molecule
    order = sorted(ring_indices, key=lambda index: -GetAtomPairAtomCode(molecule.GetAtomWithIdx(index)))
    order += [index for index in range(molecule.GetNumAtoms()) if index not in ring_indices]
    return Chem.RenumberAtoms(molecule, order)


@cache
def _get_generator(kind: str, bits: int) -> Callable[[Chem.Mol], bytes]:
    """Return a function that computes the packed fingerprint of this `kind` and number of `bits`."""
    match kind:
        case "ecfp4" | "ecfp6":
            generate = generators.GetMorganGenerator(radius=int(kind[-1]) // 2, fpSize=bits).GetFingerprint
        case "fcfp4":
            invariants = generators.GetMorganFeatureAtomInvGen()
            generator = generators.GetMorganGenerator(radius=2, fpSize=bits, atomInvariantsGenerator=invariants)
            generate = generator.GetFingerprint
        case "rdkit" | "rdkit5":
            generate = generators.GetRDKitFPGenerator(maxPath=5 if kind == "rdkit5" else 7, fpSize=bits).GetFingerprint
        case "atompair":
            generate = generators.GetAtomPairGenerator(fpSize=bits).GetFingerprint
        case "torsion":
            generate_torsions = generators.GetTopologicalTorsionGenerator(fpSize=bits).GetFingerprint
            return lambda molecule: DataStructs.BitVectToBinaryText(generate_torsions(_sort_three_ring_atoms(molecule)))
        case "maccs":
            generate = GetMACCSKeysFingerprint
        case _:
            raise InputError(f"{kind} fingerprints came from an FPS file and cannot be computed, so search by id")
    to_bytes = DataStructs.BitVectToBinaryText
    return lambda molecule: to_bytes(generate(molecule))
