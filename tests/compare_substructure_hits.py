"""Compare the hits of every query in ../shared/data/queries with RDKit's, on a sample of real compounds.

    python -m tests.compare_substructure_hits                      50,000 of diverse200k, and the files in wild/
    python -m tests.compare_substructure_hits --compounds 5000     fewer of diverse200k
    python -m tests.compare_substructure_hits --every 10           a tenth of the queries

Each query runs on the cached index, with its screen. The reference is `HasSubstructMatch` on each molecule, with no
screen. The files in wild/ are searched as parents and as drawn. The libraries are in a temporary embedded database.
"""

import argparse
import gzip
import logging
import sys
from itertools import islice

from rdkit import Chem, RDLogger
from rdkit.Chem import rdSubstructLibrary

import molclustdb
from molclustdb.chem.neutralisation import neutralise_fragment
from molclustdb.db.embedded.server import EmbeddedServer
from molclustdb.errors import InputError
from molclustdb.operations.matching.streaming import prepare_kernels
from tests.conftest import SHARED_DATA_DIRECTORY, create_server_directory
from tests.support.substructure_samples import read_target

QUERY_FILES = {"zinc_fragments.smi": "substructure", "zinc_leads.smi": "substructure", "ehrlich_rarey.smarts": "smarts"}


def read_queries(data_directory, step):
    """Return every `step`th query of each file, as (kind, text)."""
    return [
        (kind, line.split()[0])
        for file_name, kind in QUERY_FILES.items()
        for line in (data_directory / "queries" / file_name).read_text().splitlines()[::step]
    ]


def read_molecule_query(smiles, as_drawn):
    """Return the query for `smiles`: neutral unless `as_drawn`, with each hydrogen atom merged by RDKit."""
    if not as_drawn:
        smiles = smiles.replace("[H]/[O+]", "[OH+]")  # this hydrogen is the proton that neutralisation removes
    molecule = Chem.MolFromSmiles(smiles.replace("[H]", "[3H]"))  # neutralisation removes unlabelled hydrogen atoms
    molecule = molecule if as_drawn else neutralise_fragment(molecule)
    for atom in molecule.GetAtoms():
        if (atom.GetAtomicNum(), atom.GetIsotope()) == (1, 3):
            atom.SetIsotope(0)
    return Chem.MergeQueryHs(molecule) if "[H]" in smiles else molecule


def list_differences(db, library, queries, as_drawn, use_chirality=False):
    """Return a description of each of `queries` whose hits in `library` are not RDKit's, and the number of hits."""
    compounds = db.sql(
        f"SELECT compound, smiles FROM molclust.compounds WHERE library = '{library}' ORDER BY compound_key"
    )
    compound_ids = compounds["compound"]
    # Without a fingerprint holder, this calls RDKit's matcher on every molecule.
    reference = rdSubstructLibrary.SubstructLibrary(rdSubstructLibrary.MolHolder())
    for smiles in compounds["smiles"]:
        reference.AddMol(read_target(smiles, as_drawn))
    differences, hit_count = [], 0
    for kind, text in queries:
        molecule = Chem.MolFromSmarts(text) if kind == "smarts" else read_molecule_query(text, as_drawn)
        expected = None
        if molecule is not None:
            rows = reference.GetMatches(molecule, useChirality=use_chirality, maxResults=-1)
            expected = [compound_ids[row] for row in sorted(rows)]
            hit_count += len(expected)
        try:
            options = {kind: text, "as_drawn": as_drawn, "use_chirality": use_chirality}
            actual = db.search_substructure(library=library, **options)["compound"]
        except InputError:
            actual = None
        if actual != expected:
            differences.append(f"{library}, {options}: {sorted(set(actual or ()) ^ set(expected or ()))[:5]}")
    return differences, hit_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compounds", type=int, default=50_000, help="the number of compounds from diverse200k")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use every Nth query")
    arguments = parser.parse_args()
    RDLogger.DisableLog("rdApp.*")
    logging.disable(logging.WARNING)
    prepare_kernels()  # otherwise a small library would be left to RDKit
    queries = read_queries(SHARED_DATA_DIRECTORY, arguments.every)
    is_equal = True
    with create_server_directory() as directory, molclustdb.connect(EmbeddedServer(directory).start()) as db:
        with gzip.open(SHARED_DATA_DIRECTORY / "diverse200k.smi.gz", "rt") as lines:
            sample = islice(lines, 0, None, max(1, 200_000 // arguments.compounds))
            db.register([line.split()[0] for line in islice(sample, arguments.compounds)], library="diverse")
        wild_smiles = set()
        for path in sorted((SHARED_DATA_DIRECTORY / "wild").iterdir()):
            if path.suffix != ".fps" and path.name != "manifest.tsv":
                options = {"smiles_column": "registration_SMILES"} if path.name == "moonshot_three_smiles.csv" else {}
                db.import_files(path, library=path.name, **options)
                wild_smiles.update(
                    db.sql(f"SELECT smiles FROM molclust.compounds WHERE library = '{path.name}'")["smiles"]
                )
        db.register({f"wild{row}": smiles for row, smiles in enumerate(sorted(wild_smiles))}, library="wild")
        for library, as_drawn in ("diverse", False), ("wild", False), ("wild", True):
            differences, hit_count = list_differences(db, library, queries, as_drawn)
            compound_count = db.search_substructure(smarts="*", library=library, count=True)
            print(f"{library}, as_drawn={as_drawn}: {compound_count:,} compounds, {len(queries):,} queries, ", end="")
            print(f"{hit_count:,} hits, {len(differences)} queries differ", *differences, sep="\n", flush=True)
            is_equal &= not differences
    sys.exit(0 if is_equal else 1)


if __name__ == "__main__":
    main()
