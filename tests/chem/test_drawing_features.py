from pathlib import Path

import pytest
from rdkit import Chem

from molclustdb.chem import abbreviations
from molclustdb.chem.fingerprints import describe_structure
from molclustdb.chem.molblock_writer import generate_molblock
from molclustdb.chem.parsing import canonicalise_smiles, convert_molecule_to_smiles, parse_inchi, parse_smiles
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.libraries import get_library
from molclustdb.errors import InputError
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
from molclustdb.operations.compounds.register import register_compounds

REGRESSIONS = Path(__file__).parents[1] / "data" / "regressions"


def read_molblocks(name):
    records = (REGRESSIONS / name).read_text().split("$$$$\n")[:-1]
    return [record[: record.index("M  END")] + "M  END\n" for record in records]


def read_smiles_column(name, index):
    return [line.split("\t")[index] for line in (REGRESSIONS / name).read_text().splitlines()[1:]]


def convert_molblock(molblock):
    return canonicalise_smiles(describe_structure(molblock, "molblock", Fingerprint())[1])


def create_molblock(smiles, property_lines=""):
    return Chem.MolToMolBlock(Chem.MolFromSmiles(smiles)).replace("M  END", f"{property_lines}M  END")


FEATURE_MOLBLOCKS = {molblock.split("\n")[0]: molblock for molblock in read_molblocks("molfile_features.sdf")}


def test_alias_file_has_trifluoromethyl_and_methoxy_compounds():
    first, second = map(convert_molblock, read_molblocks("alias.sdf"))
    assert first.count("F") == 3
    assert second.startswith("COc1")


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("alias-OMe", "COc1ccccc1C(=O)O"),
        ("alias-CF3", "FC(F)(F)c1ccccc1C(=O)O"),
        ("alias-NHBoc", "CC(C)(C)OC(=O)Nc1ccccc1C(=O)O"),
        ("pseudo-OMe", "COc1ccccc1"),
        ("flag0", "C[C@H](N)c1ccccc1"),
        ("flag1", "C[C@H](N)c1ccccc1"),
        ("radical", "CC1(C)CCCC(C)(C)N1[O]"),
        ("doublet4", "[CH2]c1ccccc1"),
        ("massdiff", "[13CH3]c1ccccc1"),
        ("oldcharge", "C[N+](C)(C)C"),
        ("aromatic4", "Cc1ccccc1"),
    ],
)
def test_molfile_is_stored_as_drawn(title, expected):
    assert convert_molblock(FEATURE_MOLBLOCKS[title]) == canonicalise_smiles(expected)


def test_parities_without_coordinates_give_enantiomers():
    first, second = (convert_molblock(FEATURE_MOLBLOCKS[title]) for title in ("parity1", "parity2"))
    assert {first, second} == {"C[C@H](F)Cl", "C[C@@H](F)Cl"}


def test_blank_line_before_end_line_is_ignored():
    for molblock in read_molblocks("blank_before_mend.sdf"):
        assert convert_molblock(molblock) == convert_molblock(molblock.replace("\n\nM  END", "\nM  END"))


@pytest.mark.parametrize(
    ("label", "group"),
    [
        ("OMe", "OC"),
        ("CN", "C#N"),
        ("NO2", "[N+](=O)[O-]"),
        ("Ac", "C(C)=O"),
        ("Ts", "S(=O)(=O)c1ccc(C)cc1"),
        ("Ph", "c1ccccc1"),
        ("OH", "O"),
        ("H2N", "N"),
        ("Br", "Br"),
        ("BOC", "C(=O)OC(C)(C)C"),
        ("t-Bu", "C(C)(C)C"),
        ("EtO2C", "C(=O)OCC"),
        ("N3", "N=[N+]=[N-]"),
    ],
)
def test_label_is_expanded_in_every_notation_and_keeps_stereochemistry(label, group):
    expected = canonicalise_smiles(f"F/C=C/[C@](C)({group})Cl")
    molecule = Chem.MolFromSmiles("F/C=C/[C@](C)(I)Cl")
    v2000, v3000 = Chem.MolToMolBlock(molecule), Chem.MolToV3KMolBlock(molecule)
    # With carbon as the placeholder, the centre is a stereocentre only after the expansion.
    assert convert_molblock(v2000.replace(" I ", " C ").replace("M  END", f"A    6\n{label}\nM  END")) == expected
    assert convert_molblock(v2000.replace(" I  ", f" {label:3}")) == expected
    assert convert_molblock(v3000.replace(" I ", f" {label} ")) == expected
    for placeholder in "*C":
        cxsmiles = f"F/C=C/[C@](C)({placeholder})Cl |$;;;;;{label};$|"
        assert describe_structure(cxsmiles, "smiles", Fingerprint())[1:3] == (cxsmiles, expected)
    molecule.GetAtomWithIdx(5).SetProp("molFileAlias", label)
    assert canonicalise_smiles(convert_molecule_to_smiles(molecule)) == expected


def test_every_abbreviation_is_a_valid_group():
    for smiles, valence in {(smiles, key[1]) for key, smiles in abbreviations._index_abbreviations().items()}:
        assert Chem.MolFromSmiles(["", "C", "C="][valence] + smiles) is not None, smiles


@pytest.mark.parametrize(
    ("molblock", "cause"),
    [
        (FEATURE_MOLBLOCKS["mPEG-SRU"], "polymer brackets"),
        (FEATURE_MOLBLOCKS["querybond"], "query bond"),
        (FEATURE_MOLBLOCKS["atomlist"], "atom list"),
        (create_molblock("CCO", "A    1\nResin\n"), "unknown alias 'Resin'"),
        (create_molblock("CCO", "A    1\nAr\n"), "unknown alias 'Ar'"),
        (create_molblock("CCO", "A    2\nOMe\n"), "unknown alias 'OMe'"),
        (create_molblock("CCO", "A    1\nR1\n"), "R group"),
        (create_molblock("ICO", "M  RGP  1   1   1\n").replace(" I ", " R#"), "R group"),
        (create_molblock("ICO").replace(" I ", " Q "), "query atom"),
        (create_molblock("ICO").replace(" I  ", " Xyz"), "unknown alias 'Xyz'"),
        (create_molblock("CCO", "M  SUB  1   1   2\n"), "query atom"),
        (create_molblock("CCO", "M  APO  1   1   1\n"), "attachment point"),
        (Chem.MolToV3KMolBlock(Chem.MolFromSmiles("*Cl.c1ccccc1 |m:0:2.3.4|")), "variable attachment"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_indefinite_molfile_is_rejected_with_its_cause(molblock, cause):
    with pytest.raises(InputError, match=cause):
        convert_molblock(molblock)


@pytest.mark.parametrize(
    ("smiles", "cause"),
    [
        ("C~C", "query bond"),
        ("*CC* |Sg:n:1,2::ht|", "polymer brackets"),
        ("*Cl.c1ccccc1 |m:0:2.3.4|", "variable attachment"),
        ("OC1CCC1 |LN:1:1.3.2.4|", "link node"),
        ("*C |$_R1;$|", "R group"),
        ("*C |$Q_e;$|", "query atom"),
        ("*C |$Pol_p;$|", "unknown alias"),
        ("CC |rb:0:2|", "query atom"),
    ],
)
def test_indefinite_smiles_is_rejected_unless_it_is_stored(smiles, cause):
    with pytest.raises(InputError, match=cause):
        describe_structure(smiles, "smiles", Fingerprint())
    with pytest.raises(InputError, match=cause):
        convert_molecule_to_smiles(Chem.MolFromSmiles(smiles))
    assert any(describe_structure(smiles, "smiles", Fingerprint(), is_stored=True)[0])


def test_stored_polymer_gets_new_fingerprints(store, sql):
    register_compounds(store, {"polymer": "COCCO"}, library="x")
    sql("UPDATE molclust.compound SET smiles = 'COCCO |Sg:n:1,2,3::ht|'")
    with store.open_transaction() as session:
        library = get_library(session, "x")
    recipe_id = ensure_fingerprints(store, [library], Fingerprint("rdkit"))
    assert sql("SELECT popcount > 0 FROM molclust.fingerprint WHERE recipe_id = %s", recipe_id) == [(True,)]


@pytest.mark.parametrize("smiles", ["CCN |$C1;C2;N3$|", "CCN |$_AV:x;;$|", "CCN |(0,0,;1,0,;2,1,),lp:2:1,r|"])
def test_annotations_do_not_change_the_structure(smiles):
    assert Chem.MolToSmiles(parse_smiles(smiles, must_be_definite=True)) == "CCN"


def test_drawing_hints_are_ignored():
    for smiles in read_smiles_column("cx_bridge.tsv", 1):
        assert canonicalise_smiles(smiles) == canonicalise_smiles(smiles.split()[0])
    assert canonicalise_smiles("C[C@H](N)O |THB:0:1:3,&1:1|") == "C[C@H](N)O |&1:1|"


def test_relative_flag_means_a_racemate():
    lines = (REGRESSIONS / "relative_stereo.smi").read_text().splitlines()
    pure, relative, racemic = map(canonicalise_smiles, lines)
    assert pure != relative == racemic == canonicalise_smiles("C[C@H]1CCCC[C@@H]1N |r|")
    assert convert_molecule_to_smiles(Chem.MolFromSmiles(lines[1])) == racemic
    assert canonicalise_smiles("C[C@H](N)[C@H](O)F |a:1,r|") == canonicalise_smiles("C[C@H](N)[C@H](O)F |&1:3|")


def test_export_marks_absolute_centres_and_round_trips():
    structures = [*read_smiles_column("stereo_export.smi", 0), "C[C@H](N)[C@H](O)F |o1:3|", "*CC[1*]", "*[C@H](N)O |r|"]
    molblocks = [generate_molblock(smiles)[0] for smiles in structures]
    flags = [Chem.MolFromMolBlock(molblock).GetIntProp("_MolFileChiralFlag") for molblock in molblocks]
    assert flags == [1, 0, 0, 0, 0, 0, 0]
    assert ["STEABS" in molblock for molblock in molblocks[1:5]] == [False, False, True, True]
    assert list(map(convert_molblock, molblocks)) == list(map(canonicalise_smiles, structures))


@pytest.mark.parametrize(
    "smiles",
    [
        "CC(=O)Nc1ccc(O)cc1",
        "NC(=O)c1cccnc1",
        "CNC(=O)Nc1ccccc1",
        "CCOC(=O)N/C=C/C",
        "CC(=S)Nc1ccccc1",
        "CC(=O)NO",
        "O=c1cccc[nH]1",
        "O=c1cc[nH]cc1",
        "O=c1ccn([C@H]2C[C@H](O)[C@@H](CO)O2)c(=O)[nH]1",
        "Nc1nc2c(ncn2C)c(=O)[nH]1",
        "Nc1ncnc2c1ncn2C",
        "CC(=O)CC(=O)Nc1ccccn1",
        "N[C@@H](C)C(=O)" * 12 + "O",
    ],
)
def test_inchi_gives_the_usual_tautomer(smiles):
    assert parse_inchi(Chem.MolToInchi(Chem.MolFromSmiles(smiles)))[1] == canonicalise_smiles(smiles)


@pytest.mark.parametrize("smiles", ["Oc1ccccn1", "O=c1cccc[nH]1"])
def test_fixed_hydrogen_layer_of_an_inchi_is_kept(smiles):
    assert parse_inchi(Chem.MolToInchi(Chem.MolFromSmiles(smiles), "/FixedH"))[1] == canonicalise_smiles(smiles)


@pytest.mark.parametrize("smiles", ["C[C@H](N)[C@H](O)c1ccccc1", "CC(=O)[O-].[Na+]", "C[N+](C)(C)CC(=O)[O-]"])
def test_inchi_is_parsed_unless_it_is_cut_at_a_comma(smiles):
    inchi = Chem.MolToInchi(Chem.MolFromSmiles(smiles))
    assert parse_inchi(inchi)[1] == canonicalise_smiles(smiles)
    with pytest.raises(InputError, match=r"InChI|RDKit refuses"):
        parse_inchi(inchi.partition(",")[0])
