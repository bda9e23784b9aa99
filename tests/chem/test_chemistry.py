import csv
import gzip
from itertools import islice

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import MACCSkeys
from rdkit.Chem import rdFingerprintGenerator as generators

from molclustdb.chem import salts, standardisation
from molclustdb.chem.fingerprints import PROBE_SMILES, _sort_three_ring_atoms, describe_structure, fingerprint_structure
from molclustdb.chem.parsing import MAX_ATOMS, canonicalise_smiles, write_smiles
from molclustdb.config.fingerprints import KIND_DEFAULTS, Fingerprint
from molclustdb.errors import InputError
from molclustdb.formats.detection import open_record_source

REFERENCE_GENERATORS = {
    "ecfp4": generators.GetMorganGenerator(radius=2).GetFingerprint,
    "ecfp6": generators.GetMorganGenerator(radius=3).GetFingerprint,
    "fcfp4": generators.GetMorganGenerator(
        radius=2, atomInvariantsGenerator=generators.GetMorganFeatureAtomInvGen()
    ).GetFingerprint,
    "rdkit": Chem.RDKFingerprint,
    "rdkit5": generators.GetRDKitFPGenerator(maxPath=5).GetFingerprint,
    "atompair": generators.GetAtomPairGenerator().GetFingerprint,
    "torsion": generators.GetTopologicalTorsionGenerator().GetFingerprint,
    "maccs": MACCSkeys.GenMACCSKeys,
}
EDGE_CASE_SMILES = [
    "CN(=O)=O",
    "C1=CC=CC=C1",
    "C[C@H]C",
    "[H]OC([H])=O",
    "[H]/N=C(/C)O",
    "C/C=C/C",
    "CN=N#N",
    "C[O]",
    "*CC",
]


def compute_reference_fingerprint(kind, molecule):
    if kind == "torsion":
        molecule = _sort_three_ring_atoms(molecule)
    bits = np.frombuffer(REFERENCE_GENERATORS[kind](molecule).ToBitString().encode(), np.uint8) - ord("0")
    return np.packbits(bits, bitorder="little").tobytes()


def create_fingerprint(kind, as_drawn=False):
    return Fingerprint().with_options(kind, as_drawn=as_drawn)


def assert_matches_reference(structure, notation, kind):
    molecule = (Chem.MolFromSmiles if notation == "smiles" else Chem.MolFromMolBlock)(structure)
    parent = standardisation.find_parent(molecule).molecule
    packed, smiles, parent_smiles, heavy_atoms, is_peptide, is_inorganic, *_ = describe_structure(
        structure, notation, create_fingerprint(kind)
    )
    assert packed == compute_reference_fingerprint(kind, parent), smiles
    as_drawn = create_fingerprint(kind, as_drawn=True)
    assert packed == fingerprint_structure(parent_smiles or smiles, "smiles", as_drawn), smiles
    assert fingerprint_structure(structure, notation, as_drawn) == compute_reference_fingerprint(kind, molecule), smiles
    assert heavy_atoms == parent.GetNumHeavyAtoms()
    assert is_peptide == parent.HasSubstructMatch(standardisation._TRIPEPTIDE), smiles
    assert is_inorganic != parent.HasSubstructMatch(standardisation._ORGANIC_CARBON), smiles
    if notation == "molblock":
        assert canonicalise_smiles(smiles) == canonicalise_smiles(write_smiles(molecule))


@pytest.mark.parametrize("kind", KIND_DEFAULTS)
def test_each_fingerprint_kind_matches_rdkit(kind):
    for smiles in [*PROBE_SMILES, *EDGE_CASE_SMILES]:
        assert_matches_reference(smiles, "smiles", kind)
        assert_matches_reference(Chem.MolToMolBlock(Chem.MolFromSmiles(smiles)), "molblock", kind)


def test_fast_paths_match_reference_on_real_data_sets(shared):
    with (shared / "egfr.csv").open() as egfr, gzip.open(shared / "diverse200k.smi.gz", "rt") as diverse:
        cases = [(row["smiles"], "smiles") for row in islice(csv.DictReader(egfr), 0, None, 4)]
        cases += [(line.split()[0], "smiles") for line in islice(diverse, 1, 1000)]
    for name in "aqsoldb_metals.csv", "chembl_drugs.smi", "pubchem_aid743122.csv", *(shared / "wild").glob("*.sdf"):
        with open_record_source(shared / "wild" / name) as source:
            cases += [(record.structure, source.notation) for record in source.records]
    for index, case in enumerate(cases):
        assert_matches_reference(*case, ("ecfp4", "torsion", "ecfp4", "fcfp4", "atompair")[index % 5])


@pytest.mark.parametrize(
    ("input_smiles", "expected_parent"),
    [
        ("CCN.Cl", "CCN"),
        ("CC[NH3+].Cc1ccc(cc1)S(=O)(=O)[O-]", "CCN"),
        ("CCN(CC)CC.Cc1ccc(cc1)S(=O)(=O)O", "CCN(CC)CC"),
        ("CC(=O)[O-].[Na+]", "CC(=O)O"),
        ("CC(=O)O[Na]", "CC(=O)O"),
        ("O.O.CCCCC(=O)O[Ca]OC(=O)CCCC", "CCCCC(=O)O"),
        ("CCCC(=O)[O-].CCCC(=O)[O-].[Zn+2]", "CCCC(=O)O"),
        ("COc1ccc2[n-]c([S+]([O-])Cc3ccccn3)nc2c1.[Na+]", "COc1ccc2[nH]c(S(=O)Cc3ccccn3)nc2c1"),
        ("COc1ccc2n([Na])c(S(=O)Cc3ccccn3)nc2c1", "COc1ccc2[nH]c(S(=O)Cc3ccccn3)nc2c1"),
        ("C[S+2]([O-])([O-])[O-].[K+]", "CS(=O)(=O)O"),
        ("C[N+](C)(C)CC(=O)[O-]", "C[N+](C)(C)CC(=O)[O-]"),
        ("C[N+](C)(C)CC(=O)O.[Cl-]", "C[N+](C)(C)CC(=O)[O-]"),
        ("[NH3+][C@@H](C)C(=O)[O-]", "N[C@@H](C)C(=O)O"),
        ("[O-]c1ccccc1[N+](=O)[O-].[Li+]", "Oc1ccccc1[N+](=O)[O-]"),
        ("NCc1ccccc1.OC(=O)/C=C\\C(=O)O.CCO", "NCc1ccccc1"),
        ("CN[C@@H](C)[C@H](O)c1ccccc1.Cl |&1:2,4|", "CN[C@@H](C)[C@H](O)c1ccccc1 |&1:2,4|"),
        ("C[C@H](N)CC(F)=O.Cl |a:1|", "C[C@H](N)CC(F)=O"),
        ("N.N.Cl[Pt]Cl", "N.N.Cl[Pt]Cl"),
        ("[NH3]->[Pt](<-[NH3])(Cl)Cl", "[NH3]->[Pt](<-[NH3])(Cl)Cl"),
        ("C[Mg]Br", "C[Mg]Br"),
        ("[Na]Cl", "[Na+].[Cl-]"),
        ("[Na+].[Cl-]", "[Na+].[Cl-]"),
    ],
)
def test_parent_has_no_salts_solvents_or_removable_charges(input_smiles, expected_parent):
    packed, smiles, parent_smiles, *_, is_mixture, _ = describe_structure(input_smiles, "smiles", Fingerprint())
    assert (smiles, is_mixture) == (input_smiles, False)
    assert canonicalise_smiles(parent_smiles or smiles) == canonicalise_smiles(expected_parent)
    assert (
        packed
        == fingerprint_structure(expected_parent, "smiles", Fingerprint())
        == compute_reference_fingerprint("ecfp4", Chem.MolFromSmiles(expected_parent))
    )


def test_every_listed_salt_is_stripped():
    for smiles in salts.get_listed_smiles():
        _, _, parent_smiles, *_, is_mixture, _ = describe_structure(f"{smiles}.NCC#C", "smiles", Fingerprint())
        assert (parent_smiles, is_mixture) == ("NCC#C", False), smiles


@pytest.mark.parametrize(
    ("smiles", "is_peptide", "is_inorganic", "is_mixture"),
    [
        (Chem.MolToSmiles(Chem.MolFromSequence("YGGFL")) + ".Cl", True, False, False),
        ("COC(=O)C(Cc1ccccc1)NC(=O)C(N)CC(=O)O", False, False, False),
        ("[Na+].[Na+].[O-]C([O-])=O", False, True, False),
        ("[K+].[C-]#N", False, True, False),
        ("NC(N)=O", False, False, False),
        ("CC(=O)Nc1ccc(O)cc1.Cn1c(=O)c2c(ncn2C)n(C)c1=O", False, False, True),
    ],
)
def test_peptide_inorganic_and_mixture_flags(smiles, is_peptide, is_inorganic, is_mixture):
    assert describe_structure(smiles, "smiles", Fingerprint())[4:7] == (is_peptide, is_inorganic, is_mixture)


@pytest.mark.parametrize(
    "smiles", ["Cc1cccc(Cl)c1-c1c(F)cccc1O |wU:7.6|", "C[C@H](O)[C@H](C)F |o1:1,3|", "C/C=C/[C@H](C)F"]
)
def test_molblock_stereochemistry_is_preserved(smiles):
    molecule = Chem.MolFromSmiles(smiles)
    for molblock in Chem.MolToMolBlock(molecule), Chem.MolToV3KMolBlock(molecule):
        stored_smiles = describe_structure(molblock, "molblock", Fingerprint())[1]
        assert (
            canonicalise_smiles(stored_smiles)
            == canonicalise_smiles(smiles)
            != Chem.MolToSmiles(molecule, isomericSmiles=False)
        )


@pytest.mark.parametrize(
    ("smiles", "cause"),
    [
        ("", "empty"),
        ("C1CC", "unclosed ring"),
        ("CC(C", "parentheses"),
        ("c1cccc1", "kekulize"),
        ("C(C)(C)(C)(C)C", "valence"),
        ("CC O", "space"),
        ("CC\nO", "space"),
        ("CCÖ", "character"),
        ("CC\0O", "character"),
        ("CCO |&1:", "CXSMILES"),
        ("InChI=1S/CH4/h1H4", "InChI"),
        ("aspirin", "not valid SMILES"),
        pytest.param("C" * (MAX_ATOMS + 1), "2,001 heavy atoms", id="atoms"),
        pytest.param("C" * 60_000, "characters", id="characters"),
    ],
)
def test_invalid_smiles_raises_with_cause_and_prints_nothing(smiles, cause, capfd):
    with pytest.raises(InputError, match=cause):
        fingerprint_structure(smiles, "smiles", Fingerprint())
    assert capfd.readouterr().err == ""
