import hashlib
from pathlib import Path

import pytest
from rdkit import Chem

from molclustdb.chem.fingerprints import PROBE_SMILES, compute_probe_digest, describe_structure, fingerprint_structure
from molclustdb.chem.parsing import canonicalise_smiles
from molclustdb.config.fingerprints import Fingerprint

REGRESSIONS = Path(__file__).parents[1] / "data" / "regressions"

# Each entry lists drawings of one compound. The first is the parent.
DRAWINGS = [
    "[N-]=[N+]=NCc1ccccc1 N#[N+][N-]Cc1ccccc1 N#N=NCc1ccccc1",
    "[N-]=[N+]=CC(=O)OCC N#[N+][CH-]C(=O)OCC N#[N+]C=C([O-])OCC",
    "[N-]=[N+]=C1C=CC=CC1=O N#[N+]c1ccccc1[O-]",
    "Cn1ccccc1=O C[n+]1ccccc1[O-]",
    "Cn1ccc(=S)cc1 C[n+]1ccc([S-])cc1",
    "Cn1c2ccccc2c(=O)c2ccccc21 C[n+]1c2ccccc2c([O-])c2ccccc21",
    "O=c1ccocc1 [O-]c1cc[o+]cc1",
    "O=c1cccccc1 [O-][c+]1cccccc1",
    "CC(=O)N(C)C CC([O-])=[N+](C)C",
    "[O-]c1c[n+](C)no1 O=c1c[n+](C)[n-]o1 O=C1[CH-][N+](C)=NO1",
    "C[n+]1cccc([O-])c1 C[N+]1=CC(=O)[CH-]C=C1",
    "CC#[N+][O-] C[C-]=[N+]=O",
    "CC=[N+](C)[O-] C[CH-][N+](C)=O",
    "CC[N+](=O)[O-] C[CH-][N+](=O)[O-].[Na+] CC=[N+]([O-])[O-].[Na+]",
    "CP(C)(C)=CC(C)=O C[P+](C)(C)[CH-]C(C)=O C[P+](C)(C)C=C(C)[O-]",
    "CP(C)(C)=S C[P+](C)(C)[S-]",
    "CS(C)(=O)=NC C[S+](C)(=O)[N-]C C[S+2](C)([O-])[N-]C",
    "N=C(N)c1ccccc1 [H]/N=C(\\N)c1ccccc1 [H]/N=C(/N)c1ccccc1.Cl [NH2+]=C(N)c1ccccc1.[Cl-]",
    "N=C(C)/C=C/C [H]/N=C(C)/C=C/C",
    "C[N+](C)(C)C(CC(=O)O)CS(=O)(=O)[O-] C[N+](C)(C)C(CC(=O)[O-])CS(=O)(=O)O"
    " C[N+](C)(C)C(CC(=O)[O-])CS(=O)(=O)[O-].[Na+]",
    "C[N+](C)(C)CCOP(=O)([O-])OCCN C[N+](C)(C)CCOP(=O)([O-])OCC[NH3+].[Cl-]",
    "Oc1cccc[n+]1[O-] [O-]c1cccc[n+]1[O-].[Na+]",
    "O=c1cccc[nH]1 [O-]c1cccc[nH+]1",
    "CC(N)=O CC([O-])=[NH2+]",
    "CC[n+]1ccn(C)c1 CCn1cc[n+](C)c1.[Cl-]",
    "CN(C)c1cc[n+](C)cc1 CN1C=CC(=[N+](C)C)C=C1",
    "CN(C)c1ccc2nc3ccc(=[N+](C)C)cc-3sc2c1 CN(C)c1ccc2nc3ccc(N(C)C)cc3[s+]c2c1.[Cl-]",
    "CN(C)c1ccc(cc1)C(c1ccccc1)=C1C=CC(=[N+](C)C)C=C1 CN(C)c1ccc(cc1)[C+](c1ccccc1)c1ccc(N(C)C)cc1",
    "C[N+](C)(C)CC(=O)[O-] C[N+](C)(C)CC(=O)O.[Cl-] C[N+](C)(C)CC(=O)O",
]

# The drug, then the other fragments of a marketed salt or solvate.
MARKETED_SALTS = {
    "choline salicylate": "OC(=O)c1ccccc1O C[N+](C)(C)CCO",
    "trolamine salicylate": "OC(=O)c1ccccc1O OCCN(CCO)CCO",
    "ethanolamine oleate": "CCCCCCCC/C=C\\CCCCCCCC(=O)O NCCO",
    "choline bitartrate": "C[N+](C)(C)CCO OC(=O)C(O)C(O)C(=O)[O-]",
    "piperazine citrate": "C1CNCCN1 OC(=O)CC(O)(CC(=O)O)C(=O)O O",
    "lysine acetate": "NCCCC[C@H](N)C(=O)O CC(=O)O",
    "docusate sodium": "CCCCC(CC)COC(=O)CC(C(=O)OCC(CC)CCCC)S(=O)(=O)O [Na+]",
    "dimenhydrinate": "CN(C)CCOC(c1ccccc1)c1ccccc1 Cn1c(=O)c2[n-]c(Cl)nc2n(C)c1=O",
    "promethazine teoclate": "CC(CN1c2ccccc2Sc2ccccc21)N(C)C Cn1c([O-])c2nc(Cl)nc-2n(C)c1=O",
    "cloperastine fendizoate": "Clc1ccc(cc1)C(OCCN1CCCCC1)c1ccccc1 OC(=O)c1ccccc1C(=O)c1ccc(O)c(c1)-c1ccccc1",
    "tipepidine hibenzate": "CN1CCCC(C1)=C(c1cccs1)c1cccs1 OC(=O)c1ccccc1C(=O)c1ccc(O)cc1",
    "deanol acetamidobenzoate": "CN(C)CCO CC(=O)Nc1ccc(cc1)C(=O)O",
    "diminazene aceturate": "N=C(N)c1ccc(cc1)N=NNc1ccc(cc1)C(N)=N CC(=O)NCC(=O)O",
    "pyrantel pamoate": "CN1CCCN=C1/C=C/c1cccs1 OC(=O)c1cc2ccccc2c(Cc2c(O)c(C(=O)O)cc3ccccc23)c1O",
    "bephenium hydroxynaphthoate": "C[N+](C)(CCOc1ccccc1)Cc1ccccc1 [O-]C(=O)c1cc2ccccc2cc1O",
    "bretylium tosylate": "CC[N+](C)(C)Cc1ccccc1Br Cc1ccc(cc1)S(=O)(=O)[O-]",
    "fosfomycin trometamol": "C[C@@H]1O[C@@H]1P(=O)(O)O NC(CO)(CO)CO",
    "ibuprofen lysine": "CC(C)Cc1ccc(cc1)C(C)C(=O)O NCCCCC(N)C(=O)O",
    "ibuprofen arginine": "CC(C)Cc1ccc(cc1)C(C)C(=O)O NC(CCCN=C(N)N)C(=O)O",
    "etamsylate": "Oc1ccc(O)c(c1)S(=O)(=O)O CCNCC",
    "aminophylline": "Cn1c(=O)c2[nH]cnc2n(C)c1=O NCCN",
    "theophylline sodium glycinate": "Cn1c(=O)c2[nH]cnc2n(C)c1=O NCC(=O)[O-] [Na+]",
    "xantinol nicotinate": "CN(CCO)CC(O)Cn1cnc2c1c(=O)n(C)c(=O)n2C OC(=O)c1cccnc1",
    "methenamine hippurate": "C1N2CN3CN1CN(C2)C3 OC(=O)CNC(=O)c1ccccc1",
    "methenamine sulfosalicylate": "C1N2CN3CN1CN(C2)C3 OC(=O)c1cc(ccc1O)S(=O)(=O)O",
    "metformin pidolate": "CN(C)C(=N)NC(N)=N OC(=O)[C@@H]1CCC(=O)N1",
    "glyphosate isopropylamine": "OC(=O)CNCP(=O)(O)O CC(C)[NH3+]",
    "sodium valproate": "CCCC(CCC)C(=O)O CCCC(CCC)C(=O)[O-] [Na+]",
    "cysteamine bitartrate": "NCCS OC(=O)C(O)C(O)C(=O)O",
}


def get_parent(smiles):
    return canonicalise_smiles(describe_structure(smiles, "smiles", Fingerprint())[2] or smiles)


def shuffle_atoms(smiles, count=4):
    return Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), count, randomSeed=1)


@pytest.mark.parametrize("entry", DRAWINGS)
def test_drawings_of_one_compound_have_one_parent(entry):
    drawings = entry.split()
    expected_fingerprint = fingerprint_structure(drawings[0], "smiles", Fingerprint().with_options(as_drawn=True))
    for drawing in drawings:
        for smiles in drawing, *shuffle_atoms(drawing):
            assert get_parent(smiles) == canonicalise_smiles(drawings[0]), smiles
            assert fingerprint_structure(smiles, "smiles", Fingerprint()) == expected_fingerprint, smiles


def test_drawings_file_matches_its_queries():
    rows = [line.split("\t") for line in (REGRESSIONS / "drawings.tsv").read_text().splitlines()[1:]]
    queries = [line.split() for line in (REGRESSIONS / "drawings_queries.smi").read_text().splitlines()]
    assert {name: get_parent(smiles) for name, smiles in rows} == {name: get_parent(text) for text, name in queries}


def test_salts_file_has_the_drugs_as_parents():
    structures = [line.split("\t")[1] for line in (REGRESSIONS / "salts.tsv").read_text().splitlines()[1:]]
    expected = ["OC(=O)c1ccccc1O", "CN(C)CCc1ccccc1", "CN(C)CCc1ccccc1", "CC(N)Cc1ccccc1", "OC(=O)P(=O)(O)O"]
    assert list(map(get_parent, structures)) == list(map(canonicalise_smiles, expected))
    assert not any(describe_structure(smiles, "smiles", Fingerprint())[5] for smiles in structures)


@pytest.mark.parametrize("name", MARKETED_SALTS)
def test_parent_of_a_marketed_salt_is_the_drug(name):
    fragments = MARKETED_SALTS[name].split()
    for smiles in ".".join(fragments), ".".join(reversed(fragments)):
        assert get_parent(smiles) == canonicalise_smiles(fragments[0])
        assert not describe_structure(smiles, "smiles", Fingerprint())[6]


def test_unlisted_sulfonic_acid_is_the_counter_ion_of_an_amine():
    assert get_parent("CCCCCCCCCCCCCCS(=O)(=O)O.NCCc1ccccc1") == "NCCc1ccccc1"


@pytest.mark.parametrize(
    ("smiles", "expected"),
    [
        ("Cl.NCc1ccccc1Br", "NCc1ccccc1Br"),
        ("CC(=O)O[Na].C1=CC=CC=C1CN", "C1=CC=CC=C1CN"),
        ("[Cl-].C(C)[N+](C)(C)CC", "C(C)[N+](C)(C)CC"),
        ("[Cl-].C(C)[NH3+]", "CCN"),
        ("C1C.N1.Cl", "CCN"),
        ("C(C.Cl)N", "CCN"),
        ("C(C)N.Cl |f:0.1|", "CCN"),
    ],
)
def test_unchanged_fragment_keeps_its_text(smiles, expected):
    assert describe_structure(smiles, "smiles", Fingerprint())[2] == expected


def test_parents_of_drugs_are_stable_and_no_neutral_molecule_becomes_a_cation(shared):
    structures = [line.split()[0] for line in (shared / "wild" / "chembl_drugs.smi").read_text().splitlines()]
    for smiles in (smiles for smiles in structures if "+" in smiles):
        parent = get_parent(smiles)
        assert get_parent(parent) == parent == get_parent(shuffle_atoms(smiles, 1)[0])
        if "." not in smiles and Chem.GetFormalCharge(Chem.MolFromSmiles(smiles)) == 0:
            assert Chem.GetFormalCharge(Chem.MolFromSmiles(parent)) == 0


@pytest.mark.parametrize("smiles", ["CC1OC1", "NC1CC1c1ccccc1", "C1CC12CN2C", "C1C2CC12", "O=C1C=C1C", "C12C3C1C23C"])
def test_torsion_bits_do_not_depend_on_atom_order(smiles):
    fingerprint = Fingerprint().with_options("torsion")
    assert len({fingerprint_structure(text, "smiles", fingerprint) for text in shuffle_atoms(smiles, 30)}) == 1


@pytest.mark.parametrize(("kind", "as_drawn"), [("ecfp4", True), ("ecfp4", False), ("torsion", True), ("maccs", True)])
def test_only_changed_recipes_have_a_new_probe_digest(kind, as_drawn):
    fingerprint = Fingerprint().with_options(kind, as_drawn=as_drawn)
    released_bits = b"".join(fingerprint_structure(smiles, "smiles", fingerprint) for smiles in PROBE_SMILES)
    is_unchanged = compute_probe_digest(fingerprint)[1] == hashlib.sha256(released_bits).hexdigest()[:32]
    assert is_unchanged == (as_drawn and kind != "torsion")
