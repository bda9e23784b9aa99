"""Large imports: the columnar path, the id filter, background writes, and the retry without the SMILES kernel."""

import random
import threading

import psycopg
import pytest

from molclustdb.chem.batch_fingerprints import BatchFingerprinter, KernelMismatchError
from molclustdb.db.background_writer import BackgroundWriter
from molclustdb.errors import DatabaseError
from molclustdb.formats import record_batches, row_readers, streams
from molclustdb.operations.compounds import id_filter
from molclustdb.operations.compounds.import_files import import_files
from molclustdb.operations.compounds.link import link_library
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.compounds.register import register_compounds


def fetch_library_content(sql, library):
    return [
        sql(query, library)
        for query in (
            """SELECT compound_key & 65535, c.name, smiles, parent_smiles, properties::text, heavy_atoms, is_mixture,
                      withdrawn_revision, bits
               FROM molclust.compound c JOIN molclust.library l USING (library_id)
               JOIN molclust.fingerprint USING (compound_key) WHERE l.name = %s ORDER BY 1""",
            """SELECT source, record, compound, properties::text, load_number FROM molclust.records
               WHERE library = %s ORDER BY 1, 2""",
            "SELECT source, record, compound, text, reason FROM molclust.rejects WHERE library = %s ORDER BY 1, 2",
        )
    ]


@pytest.mark.parametrize("filter_index_bits", [8, 27])
def test_columnar_import_with_id_filter_equals_row_wise_import(store, sql, write_file, monkeypatch, filter_index_bits):
    rng = random.Random(filter_index_bits)
    structures = [*["CCO"] * 10, "OCC", "CCN.Cl", "C1C", ""]
    paths = []
    for name in "one.csv", "two.csv":
        ids = [rng.choice(["", "x" * 501]) if rng.random() < 0.05 else f"id{rng.randrange(900)}" for _ in range(600)]
        rows = (f"{compound_id},{rng.choice(structures)},{rng.choice(['', 1, 2.50, 'a'])}" for compound_id in ids)
        paths.append(write_file(name, "id,smiles,value", *rows))
    expected_summary = import_files(store, paths, library="row_wise")

    monkeypatch.setattr(record_batches, "MAX_CHUNK_RECORDS", 50)
    monkeypatch.setattr(record_batches, "MIN_VALUES_FOR_COLUMNAR_READER", 0)
    monkeypatch.setattr(row_readers, "BLOCK_LINES", 40)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(id_filter, "SCAN_PAGE_ROWS", 100)
    monkeypatch.setattr(id_filter, "INDEX_BITS", filter_index_bits)
    summary = import_files(store, paths, library="columnar")

    summary.library = expected_summary.library
    assert summary == expected_summary
    assert min(summary.added, summary.repeats, summary.updated, summary.rejected, summary.derived_ids) > 0
    assert fetch_library_content(sql, "columnar") == fetch_library_content(sql, "row_wise")


def test_failed_background_write_is_reported_and_rolled_back(store, sql, monkeypatch):
    monkeypatch.setattr(record_batches, "MAX_CHUNK_RECORDS", 2)
    register_compounds(store, {"a": "CCO"}, library="x")
    sql("ALTER TABLE molclust.compound ADD CONSTRAINT not_id5 CHECK (name <> 'id5')")
    with pytest.raises(DatabaseError, match="not_id5"):
        register_compounds(store, {f"id{number}": "CCO" for number in range(30)}, library="x")
    assert sql("SELECT count(*) FROM molclust.fingerprint") == [(1,)]


def test_interrupt_cancels_a_blocked_background_write(store, sql, url, monkeypatch):
    def interrupt_after_first_batch(transaction_writer, write):
        submit_write(transaction_writer, write)
        raise KeyboardInterrupt

    submit_write = BackgroundWriter.submit_write
    register_compounds(store, {"a": "CCO"}, library="x")
    monkeypatch.setattr(BackgroundWriter, "submit_write", interrupt_after_first_batch)
    with psycopg.connect(url) as other_client:
        other_client.execute("LOCK molclust.fingerprint IN SHARE MODE")
        with pytest.raises(KeyboardInterrupt):
            register_compounds(store, {"b": "CCN"}, library="x")
    assert sql("SELECT compound FROM molclust.compounds") == [("a",)]


def test_kernel_mismatch_repeats_the_job_if_its_input_can_be_read_again(store, sql, write_file, monkeypatch):
    monkeypatch.setattr("molclustdb.chem.batch_fingerprints.kernel_disabled", threading.Event())
    map_batches = BatchFingerprinter.map_batches
    pending_errors = []

    def fail_after_the_last_batch(*arguments, **options):
        yield from map_batches(*arguments, **options)
        if pending_errors:
            raise pending_errors.pop()

    monkeypatch.setattr(BatchFingerprinter, "map_batches", fail_after_the_last_batch)
    sql("SELECT molclust.register('queue', 'a', 'CCO')")
    for job in (
        lambda: import_files(store, write_file("file.smi", "CCO a")),
        lambda: register_compounds(store, ["CCO"], library="list"),
        lambda: apply_pending_changes(store, "queue"),
        lambda: link_library(store, "link", query="SELECT 'a', 'CCO' AS smiles"),
    ):
        pending_errors.append(KernelMismatchError("mismatch"))
        job()
        assert not pending_errors
    pending_errors.append(KernelMismatchError("mismatch"))
    with pytest.raises(KernelMismatchError):
        register_compounds(store, iter(["CCO"]), library="iterator")
    assert sql("SELECT library FROM molclust.records ORDER BY 1") == [("file",), ("link",), ("list",), ("queue",)]
