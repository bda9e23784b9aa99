"""Write the test data of tests/db/test_released_data.py: a SQL dump, and the rows of each view in it.

The committed files come from release 0.1.0 (commit 931faa9) on PostgreSQL 15. Never regenerate them with a later
release, because they represent the data that users have stored. With that release installed, run:

    python write_released_database.py URL_OF_AN_EMPTY_DATABASE PATH_OF_PG_DUMP
"""

import json
import lzma
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
from rdkit import RDConfig

import molclustdb

OUTPUT_DIRECTORY = Path(__file__).parent
SALTS = {
    "sodium_benzoate": "[Na+].[O-]C(=O)c1ccccc1",
    "benzoic_acid": "OC(=O)c1ccccc1",
    "propranolol_hcl": "CC(C)NCC(O)COc1cccc2ccccc12.Cl",
    "diclofenac_potassium": "[K+].[O-]C(=O)Cc1ccccc1Nc1c(Cl)cccc1Cl",
    "choline_chloride": "C[N+](C)(C)CCO.[Cl-]",
    "sodium_chloride": "[Na+].[Cl-]",
}
# These two describe the installation and the connected processes, not the stored data.
EXCLUDED_VIEWS = ["schema_version", "workers"]


def read_nci_compounds():
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    return [(f"NCI{number}", smiles) for smiles, number in map(str.split, lines)]


def import_csv(db, compounds):
    """Import `compounds` with properties, an invalid SMILES, and a second record of the first compound."""
    records = [*compounds, ("unclosed_ring", "C1CC"), compounds[0]]
    lines = ["id,smiles,potency,note"]
    for index, (name, smiles) in enumerate(records):
        potency = ">10000" if index % 9 == 0 else index * 37 % 101 / 10
        lines.append(f"{name},{smiles},{potency},{'β-form' if index % 5 == 0 else ''}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "stock.csv")
        path.write_text("\n".join(lines), encoding="utf-8")
        db.import_files(path, library="stock", threads=1)


def populate_database(db):
    nci_compounds = read_nci_compounds()
    import_csv(db, [*nci_compounds[:240], *SALTS.items()])
    db.sql("CREATE TABLE public.vendor (id text, smiles text, price integer)")
    for price, (name, smiles) in enumerate(nci_compounds[300:330]):
        db.sql("INSERT INTO public.vendor VALUES (%s, %s, %s)", [name, smiles, price])
    db.link("vendor", query="TABLE public.vendor")

    db.cluster("stock")
    db.cluster("classic", library="stock", classic=True, similarity=0.3)
    db.cluster("butina", library=["stock", "vendor"], method="butina", similarity=0.4, where="heavy_atoms > 5")
    db.cluster("jarvis_patrick", library="stock", method="jarvis-patrick", fingerprint="maccs")
    db.pick("plate", clustering="stock", count=24)
    db.split("folds", clustering="stock")

    db.register(nci_compounds[240:270], library="stock")
    db.register({nci_compounds[1][0]: "CCCCCCCCN"}, library="stock", replace=True)
    db.withdraw("stock", nci_compounds[2][0])
    db.cluster("stock")
    db.cluster("butina")
    db.register(nci_compounds[270:300], library="stock")
    db.cluster("stock", refresh=True)
    db.chemotypes("stock", top=5)

    db.schedule("stock", cron="0 2 * * *", after=100, refresh_cron="@weekly", timezone="Europe/Zurich")
    db.sql("""SELECT molclust.register('stock', 'queued', 'CC(=O)Nc1ccc(O)cc1', '{"potency": 7}')""")
    db.sql("SELECT molclust.withdraw('stock', 'choline_chloride'), molclust.request_run('butina')")


def fetch_view_rows(url):
    """Return the rows of each view, and of `members_at` for each run, by their FROM expression."""
    with psycopg.connect(url, options="-c timezone=UTC") as connection:
        view_query = "SELECT viewname FROM pg_views WHERE schemaname = 'molclust' AND viewname <> ALL(%s) ORDER BY 1"
        relations = [name for (name,) in connection.execute(view_query, [EXCLUDED_VIEWS])]
        for clustering, run_id in connection.execute("SELECT clustering, run_id FROM molclust.runs ORDER BY 2"):
            relations.append(f"members_at('{clustering}', {run_id})")
        return {
            relation: [row for (row,) in connection.execute(f"SELECT to_json(r) FROM molclust.{relation} r")]
            for relation in relations
        }


def dump_database(url, pg_dump):
    """Return a dump that any driver can execute: it has no COPY and no psql meta-command."""
    command = [pg_dump, "--no-owner", "--no-acl", "--rows-per-insert=1000", url]
    return re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", subprocess.check_output(command))


def main(url, pg_dump):
    with molclustdb.connect(url) as db:
        populate_database(db)
    (OUTPUT_DIRECTORY / "released_database.sql.xz").write_bytes(lzma.compress(dump_database(url, pg_dump)))
    (OUTPUT_DIRECTORY / "released_views.json.xz").write_bytes(lzma.compress(json.dumps(fetch_view_rows(url)).encode()))


if __name__ == "__main__":
    main(*sys.argv[1:])
