"""The abbreviations that chemists write in place of atoms, as SMILES whose first atom replaces the label."""

import re
from functools import cache

# Groups that also combine with each of `_LINKERS`. Synonyms are separated by spaces.
_SUBSTITUENTS = {
    "Me CH3 H3C": "C",
    "CD3 D3C": "C([2H])([2H])[2H]",
    "Et C2H5 CH2CH3 CH3CH2": "CC",
    "Pr nPr C3H7 nC3H7": "CCC",
    "iPr iC3H7": "C(C)C",
    "cPr": "C1CC1",
    "Bu nBu C4H9 nC4H9": "CCCC",
    "iBu": "CC(C)C",
    "sBu secBu": "C(C)CC",
    "tBu tertBu CMe3 C(CH3)3": "C(C)(C)C",
    "nPent C5H11": "CCCCC",
    "iPent": "CCC(C)C",
    "nHex C6H13": "CCCCCC",
    "nHept C7H15": "CCCCCCC",
    "nOct C8H17": "CCCCCCCC",
    "nNon C9H19": "CCCCCCCCC",
    "nDec C10H21": "CCCCCCCCCC",
    "Cy cHex": "C1CCCCC1",
    "Allyl": "CC=C",
    "Ph C6H5": "c1ccccc1",
    "C6F5": "c1c(F)c(F)c(F)c(F)c1F",
    "pTol": "c1ccc(C)cc1",
    "Bn Bzl CH2Ph PhCH2": "Cc1ccccc1",
    "PMB": "Cc1ccc(OC)cc1",
    "Tr Trt CPh3 Ph3C": "C(c1ccccc1)(c1ccccc1)c1ccccc1",
    "CF3 F3C": "C(F)(F)F",
    "CHF2 CF2H F2HC HF2C": "C(F)F",
    "CH2F FH2C": "CF",
    "CH2CF3": "CC(F)(F)F",
    "C2F5": "C(F)(F)C(F)(F)F",
    "CCl3 Cl3C": "C(Cl)(Cl)Cl",
    "Ac": "C(C)=O",
    "Bz": "C(=O)c1ccccc1",
    "Piv": "C(=O)C(C)(C)C",
    "Boc tBoc": "C(=O)OC(C)(C)C",
    "Cbz": "C(=O)OCc1ccccc1",
    "Fmoc": "C(=O)OCC1c2ccccc2-c2ccccc12",
    "Alloc": "C(=O)OCC=C",
    "Troc": "C(=O)OCC(Cl)(Cl)Cl",
    "Ms": "S(C)(=O)=O",
    "Ts Tos": "S(=O)(=O)c1ccc(C)cc1",
    "Tf": "S(=O)(=O)C(F)(F)F",
    "TMS SiMe3 Me3Si": "[Si](C)(C)C",
    "TES SiEt3 Et3Si": "[Si](CC)(CC)CC",
    "TBS TBDMS": "[Si](C)(C)C(C)(C)C",
    "TIPS": "[Si](C(C)C)(C(C)C)C(C)C",
    "TBDPS": "[Si](c1ccccc1)(c1ccccc1)C(C)(C)C",
    "THP": "C1CCCCO1",
    "MOM": "COC",
    "SEM": "COCC[Si](C)(C)C",
}
# Each linker as it is written to the right and to the left of its bond.
_LINKERS = {
    "O{0} {0}O": "O{0}",
    "S{0} {0}S": "S{0}",
    "NH{0} {0}NH {0}HN": "N{0}",
    "N{0}2 N({0})2 {0}2N ({0})2N": "N({0}){0}",
    "CO{0} C(O){0}": "C(=O){0}",
    "CO2{0} COO{0} C(O)O{0} {0}O2C {0}OOC": "C(=O)O{0}",
    "CONH{0} {0}HNOC": "C(=O)N{0}",
    "SO2{0} {0}O2S {0}SO2": "S(=O)(=O){0}",
    "CH2O{0}": "CO{0}",
}
# SCN, NCS, OCN and NCO are omitted: which atom is bonded depends on the direction of the drawing.
_TERMINAL_GROUPS = {
    "D": "[2H]",
    "CN NC": "C#N",
    "NO2 O2N": "[N+](=O)[O-]",
    "NO ON": "N=O",
    "N3": "N=[N+]=[N-]",
    "CHO OHC": "C=O",
    "COOH CO2H HOOC HO2C": "C(=O)O",
    "COO- CO2- -OOC": "C(=O)[O-]",
    "COONa CO2Na NaOOC NaO2C": "C(=O)O[Na]",
    "COCl": "C(=O)Cl",
    "CONH2 H2NOC H2NCO": "C(N)=O",
    "CONMe2 Me2NOC": "C(=O)N(C)C",
    "CONHOH": "C(=O)NO",
    "CH2OH HOH2C HOCH2": "CO",
    "CH2NH2": "CN",
    "CH2CN": "CC#N",
    "CH2Cl": "CCl",
    "CH2Br": "CBr",
    "NHOH HOHN": "NO",
    "NHNH2 H2NHN": "NN",
    "SO3H HO3S": "S(=O)(=O)O",
    "SO3-": "S(=O)(=O)[O-]",
    "SO3Na NaO3S": "S(=O)(=O)O[Na]",
    "OSO3H HO3SO": "OS(=O)(=O)O",
    "SO2NH2 H2NO2S H2NSO2": "S(N)(=O)=O",
    "SO2Cl ClO2S": "S(=O)(=O)Cl",
    "SO2F": "S(=O)(=O)F",
    "SF5 F5S": "S(F)(F)(F)(F)F",
    "PO3H2 H2O3P": "P(=O)(O)O",
    "OPO3H2 H2O3PO": "OP(=O)(O)O",
    "PPh2 Ph2P": "P(c1ccccc1)c1ccccc1",
    "B(OH)2 (HO)2B": "B(O)O",
    "Bpin pinB": "B1OC(C)(C)C(C)(C)O1",
    "NPhth PhthN": "N1C(=O)c2ccccc2C1=O",
}
_BRIDGING_GROUPS = {"CO": "C=O", "CF2": "C(F)F", "SO": "S=O", "SO2 O2S": "S(=O)=O"}
_MOLECULES = {
    "TFA CF3COOH CF3CO2H": "OC(=O)C(F)(F)F",
    "AcOH HOAc CH3COOH": "OC(C)=O",
    "HCOOH HCO2H": "OC=O",
    "MsOH": "OS(C)(=O)=O",
    "TsOH": "OS(=O)(=O)c1ccc(C)cc1",
    "H2SO4": "OS(=O)(=O)O",
    "H3PO4": "OP(=O)(O)O",
    "HNO3": "O[N+](=O)[O-]",
}
# ISIS font escapes, the marker of the bonded atom, and a hyphen such as that of "t-Bu".
_FORMATTING = re.compile(r"\\[Ssn]|[\^\s]|(?<=.)-(?=.)")


def normalise_label(label: str) -> str:
    """Return `label` without its formatting."""
    return _FORMATTING.sub("", label)


def find_abbreviation(label: str, valence: int) -> str | None:
    """Return the SMILES of the normalised `label`, given `valence`, the sum of the orders of the bonds to it."""
    return _index_abbreviations().get((label, valence))


@cache
def _index_abbreviations() -> dict[tuple[str, int], str]:
    """Return the SMILES by label and valence. If two groups have one label, the earlier one is used."""
    tables = (_MOLECULES, _SUBSTITUENTS | _TERMINAL_GROUPS, _BRIDGING_GROUPS)
    groups = [(labels, valence, smiles) for valence, table in enumerate(tables) for labels, smiles in table.items()]
    for synonyms, smiles in _SUBSTITUENTS.items():
        for name in synonyms.split():
            groups.append((f"N{name} {name}N", 2, f"N{smiles}"))
            groups += [(labels.format(name), 1, linker.format(smiles)) for labels, linker in _LINKERS.items()]
    index = {(label, valence): smiles for labels, valence, smiles in reversed(groups) for label in labels.split()}
    # Accept "BOC" and "OME", but no upper-case form that two groups share.
    upper_case: dict[tuple[str, int], set[str]] = {}
    for (label, valence), smiles in index.items():
        if len(label) > 2:
            upper_case.setdefault((label.upper(), valence), set()).add(smiles)
    return {key: matches.pop() for key, matches in upper_case.items() if len(matches) == 1} | index
