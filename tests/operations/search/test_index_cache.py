"""The index cache: its memory limit, eviction order and thread safety, alone and under searches."""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from molclustdb.operations.search.cluster_assigner import ClusterAssigner
from molclustdb.operations.search.fingerprint_index import StreamedFingerprintIndex
from molclustdb.operations.search.index_cache import IndexCache, get_index_cache
from molclustdb.operations.search.library_index import get_cached_library_index
from molclustdb.operations.search.library_update import FingerprintOptions
from molclustdb.operations.search.query_reader import fingerprint_simple_smiles
from tests.support.fingerprint_samples import generate_fingerprints

TIMEOUT_SECONDS = 60


def create_cache(max_bytes):
    cache = IndexCache()
    cache.max_bytes = max_bytes
    return cache


def get_cached_index(db, library_name):
    return get_cached_library_index(db.store, library_name, FingerprintOptions(None, None, None))


@pytest.fixture
def loaded_key_counts(monkeypatch):
    """The number of compounds of each index that is loaded into memory during the test."""
    key_counts = []
    load_into_memory = StreamedFingerprintIndex.load_into_memory

    def record_load(index, store):
        key_counts.append(len(index.keys))
        return load_into_memory(index, store)

    monkeypatch.setattr(StreamedFingerprintIndex, "load_into_memory", record_load)
    return key_counts


@given(st.lists(st.tuples(st.sampled_from(["get", "put", "remove"]), st.integers(0, 5), st.integers(1, 120))))
def test_cache_equals_a_reference_lru_list(operations):
    cache = create_cache(max_bytes=100)
    expected_entries = []  # (key, byte_count), least recently used first
    for operation, key, byte_count in operations:
        matching_entries = [entry for entry in expected_entries if entry[0] == key]
        expected_entries = [entry for entry in expected_entries if entry[0] != key]
        if operation == "get":
            assert cache.get_entry(tuple, key) == next(iter(matching_entries), None)
            expected_entries += matching_entries
        elif operation == "remove":
            cache.remove_entry(tuple, key)
        else:
            cache.put_entry(key, (key, byte_count), byte_count)
            if byte_count <= 100:
                expected_entries.append((key, byte_count))
            while sum(size for _, size in expected_entries) > 100:
                del expected_entries[0]
        assert cache.byte_count == sum(size for _, size in expected_entries)
    assert {cache.get_entry(tuple, key) for key in range(6)} - {None} == set(expected_entries)


def test_value_types_have_separate_keys_and_share_the_limit():
    cache = create_cache(max_bytes=100)
    cache.put_entry("lib", "text", 40)
    cache.put_entry("lib", b"bytes", 40)
    assert (cache.get_entry(bytes, "lib"), cache.get_entry(str, "lib")) == (b"bytes", "text")
    cache.put_entry("lib", 7, 40)
    assert [cache.get_entry(value_type, "lib") for value_type in (bytes, str, int)] == [None, "text", 7]


def test_concurrent_updates_keep_the_byte_count_exact():
    cache = create_cache(max_bytes=100)

    def update_randomly(seed):
        generator = random.Random(seed)
        for _ in range(3000):
            byte_count = generator.randint(1, 60)
            cache.put_entry(generator.randrange(8), byte_count, byte_count)
            cache.get_entry(int, generator.randrange(8))
            assert 0 <= cache.byte_count <= 100

    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(update_randomly, range(4)))
    finally:
        sys.setswitchinterval(switch_interval)
    assert cache.byte_count == sum(cache.get_entry(int, key) or 0 for key in range(8))


def test_loading_one_key_blocks_neither_lookups_nor_other_keys():
    cache = create_cache(max_bytes=100)
    cache.put_entry("first", "stale", 1)

    def load_second_key():
        with cache.lock_loading(str, "second"):
            return cache.get_entry(str, "first")

    with ThreadPoolExecutor(1) as executor, cache.lock_loading(str, "first"):
        assert executor.submit(load_second_key).result(TIMEOUT_SECONDS) == "stale"


def test_concurrent_searches_load_a_library_once(db, nci, loaded_key_counts):
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def search_after_barrier(_):
        barrier.wait()
        return db.search(compound="NCI5", library="nci")

    with ThreadPoolExecutor(3) as executor:
        first, second, third = executor.map(search_after_barrier, range(3))
    assert first == second == third != []
    assert loaded_key_counts == [len(nci)]


def test_searches_evict_the_least_recently_used_library(db, write_fps, name):
    file = write_fps(generate_fingerprints(0, 50, 167, 0.3))
    first, second, third = library_names = [f"{name} {number}" for number in range(3)]
    for library_name in library_names:
        db.import_files(file, library=library_name)
    expected = db.search(compound="c0000", library=first)["compound"]
    cache = get_index_cache(db.store)
    cache.max_bytes = int(2.5 * cache.byte_count)
    for library_name in (second, first, third):
        assert db.search(compound="c0000", library=library_name)["compound"] == expected
    assert [get_cached_index(db, library_name) is not None for library_name in library_names] == [True, False, True]
    assert db.search(compound="c0000", library=second)["compound"] == expected
    assert get_cached_index(db, first) is None
    assert cache.byte_count <= cache.max_bytes


def test_indexes_over_the_limit_are_streamed(db, nci, loaded_key_counts):
    def run_queries():
        return db.search(["CCO", "c1ccccc1O"], library="nci"), db.assign("nci", "c1ccccc1O")

    cache = get_index_cache(db.store)
    cache.max_bytes = 1000
    streamed_results = run_queries()
    assert (cache.byte_count, loaded_key_counts) == (0, [])
    cache.max_bytes = 10**8
    assert run_queries() == run_queries() == streamed_results
    assert loaded_key_counts == [len(nci), len(nci)]
    assert cache.byte_count > cache.get_entry(ClusterAssigner, "nci").byte_count > len(nci) * 256


def test_update_reads_only_the_changes_and_does_not_modify_the_previous_index(db, name, loaded_key_counts):
    db.register({"a": "CCCCO", "b": "CCCCCO"}, library=name)
    assert db.search("CCCCO", library=name)["compound"] == ["a", "b"]
    previous_index = get_cached_index(db, name)
    query = fingerprint_simple_smiles("CCCCO", previous_index.snapshot.fingerprint).fingerprints
    previous_keys = previous_index.find_hits(db.store, query, 0.0, None, None).target_keys.tolist()
    db.withdraw(name, "a")
    db.register({"c": "CCCCO"}, library=name)
    assert db.search("CCCCO", library=name)["compound"] == ["c", "b"]
    assert previous_index.find_hits(db.store, query, 0.0, None, None).target_keys.tolist() == previous_keys
    assert loaded_key_counts == [2]


def test_close_discards_the_cache(db, nci):
    db.search("CCO", library="nci")
    assert get_index_cache(db.store).byte_count > 0
    db.close()
    assert get_index_cache(db.store).byte_count == 0
