from pathlib import Path

import pytest
from rdkit import Chem, RDConfig, rdBase

import molclustdb


@pytest.fixture(scope="session")
def nci_compounds():
    """(id, SMILES) pairs of real compounds, with many close analogues among neighbouring rows."""
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()[:1500]
    with rdBase.BlockLogs():
        return [(f"N{name}", smiles) for smiles, name in map(str.split, lines) if Chem.MolFromSmiles(smiles)]


@pytest.fixture
def db(url):
    with molclustdb.connect(url) as connection:
        yield connection


@pytest.fixture
def clustered_db(db, nci_compounds):
    """`db`, with the first 600 of `nci_compounds` in a library and a clustering that are both called `lib`."""
    db.register(nci_compounds[:600], library="lib", threads=1)
    db.cluster("lib")
    return db


@pytest.fixture
def read_assignments(db):
    """A function that maps each compound id of a clustering to its `(cluster_id, subcluster_id)`."""

    def read_member_ids(name="lib", **options):
        return {row["compound"]: (row["cluster_id"], row["subcluster_id"]) for row in db.members(name, **options)}

    return read_member_ids
