"""Write a CSV or SD file such as a compound registry exports: with stereocentres, salts and ten property columns."""

import csv
import datetime
import random
from multiprocessing import Pool
from pathlib import Path

from rdkit import Chem

COUNTER_IONS = ("Cl", "Br", "O=C(O)C(F)(F)F", "CS(=O)(=O)O", "O=C(O)/C=C\\C(=O)O", "O=C(O)C(=O)O")
SALT_INTERVAL = 10  # one record in this many is a salt
HEADER = ("id", "smiles", "pIC50", "IC50_nM", "mw", "logp", "hbd", "amount_mg", "project", "date", "active", "comment")


def write_registry_csv(smiles_path: str, output_path: str) -> None:
    """Convert the file `smiles_path`, which has a SMILES and an id on each line. The result is reproducible."""
    with Path(smiles_path).open() as lines, Path(output_path).open("w", newline="") as file, Pool() as pool:
        writer = csv.writer(file)
        writer.writerow(HEADER)
        writer.writerows(pool.imap(_create_row, enumerate(lines), 1000))


def write_registry_sdf(csv_path: str, output_path: str) -> None:
    """Convert the result of `write_registry_csv` to V2000 records with RDKit's 2D coordinates and wedges."""
    with Path(csv_path).open(newline="") as lines, Path(output_path).open("w") as file, Pool() as pool:
        file.writelines(pool.imap(_format_sdf_record, csv.DictReader(lines), 1000))


def _format_sdf_record(row: dict[str, str]) -> str:
    molblock = Chem.MolToMolBlock(Chem.MolFromSmiles(row.pop("smiles")))
    fields = "".join(f">  <{name}>\n{value}\n\n" for name, value in row.items() if value)
    return f"{row['id']}{molblock}{fields}$$$$\n"


def _create_row(numbered_line: tuple[int, str]) -> tuple[object, ...]:
    index, line = numbered_line
    rng = random.Random(index)
    smiles, compound_id = line.split()
    smiles = _assign_stereocentres(smiles, rng)
    if index % SALT_INTERVAL == 0:
        smiles += f".{rng.choice(COUNTER_IONS)}"
    activity = rng.uniform(4, 9)
    return (
        compound_id,
        smiles,
        f"{activity:.2f}",
        f"{10 ** (9 - activity):.1f}" if activity > 5 else ">10000",
        f"{rng.uniform(200, 550):.3f}",
        rng.uniform(-1, 6),
        rng.randrange(6),
        rng.choice(["", rng.randrange(1, 500)]),
        rng.choice(["EGFR", "BRAF", "hERG", "CDK2"]),
        datetime.date(2015, 1, 1) + datetime.timedelta(rng.randrange(3650)),
        activity > 6.5,
        rng.choice(["", "", "", "resynthesis", "purity 95%, by LCMS"]),
    )


def _assign_stereocentres(smiles: str, rng: random.Random) -> str:
    """Give each possible tetrahedral stereocentre of `smiles` a random configuration."""
    molecule = Chem.MolFromSmiles(smiles)
    centres = Chem.FindMolChiralCenters(molecule, includeUnassigned=True, useLegacyImplementation=True)
    for atom_index, _ in centres:
        molecule.GetAtomWithIdx(atom_index).SetChiralTag(
            rng.choice([Chem.CHI_TETRAHEDRAL_CW, Chem.CHI_TETRAHEDRAL_CCW])
        )
    return Chem.MolToSmiles(molecule) if centres else smiles
