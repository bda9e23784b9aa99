"""A hash table that caches verdicts: RDKit's results for the ring systems and counter-ions of the SMILES parser.

A key is a sequence of int32 values, and is compared in full. An entry lies in `entries` as
`[state, key_length, *key, *result]`. The parser adds an entry as PENDING, and Python resolves it between two passes.
"""

from typing import NamedTuple

import numpy as np

from molclustdb.kernels.compiler import inline, int64
from molclustdb.kernels.molecular_graphs import Int32Array

# States of an entry, and of a SMILES. The highest state of its parts is the state of the whole.
ACCEPTED, PENDING, DECLINED = range(3)

STATE, KEY_LENGTH = range(2)
HEADER_LENGTH = 2
DECLINED_ENTRY = 0  # reserved, so that 0 also marks an empty slot

# Indices into `counters`.
ENTRY_COUNT, USED_LENGTH, PENDING_COUNT = range(3)

_HASH_MULTIPLIER = np.uint64(0x2545F4914F6CDD1D)
_HASH_SHIFT = np.uint64(32)


class VerdictCache(NamedTuple):
    slots: Int32Array  # (a power of two,) the offset of an entry, by open addressing
    entries: Int32Array
    pending: Int32Array  # (len(slots) // 2,) the offsets of the entries that are PENDING
    counters: Int32Array  # (3,)


def create_verdict_cache(slot_count: int, entry_length: int) -> VerdictCache:
    """Return an empty cache for `slot_count // 2` entries of `entry_length` values on average."""
    capacity = slot_count // 2
    lengths = slot_count, capacity * entry_length, capacity, 3
    cache = VerdictCache(*(np.zeros(length, np.int32) for length in lengths))
    cache.entries[DECLINED_ENTRY + STATE] = DECLINED
    cache.counters[USED_LENGTH] = HEADER_LENGTH
    return cache


@inline
def find_or_add_entry(cache: VerdictCache, key: Int32Array) -> int:
    """Return the offset of the entry for `key`, or DECLINED_ENTRY if it is new and the cache is full.

    A new entry has space for a result that is as long as its key.
    """
    slots, entries, counters = cache.slots, cache.entries, cache.counters
    digest = np.uint64(0)
    for index in range(len(key)):
        digest = (digest + np.uint64(key[index])) * _HASH_MULTIPLIER
        digest ^= digest >> _HASH_SHIFT
    slot = int64(digest >> _HASH_SHIFT) & (len(slots) - 1)
    while slots[slot] != DECLINED_ENTRY:
        entry = int64(slots[slot])
        if entries[entry + KEY_LENGTH] == len(key):
            stored_key = entries[entry + HEADER_LENGTH :]
            difference = int64(0)
            for index in range(len(key)):
                difference |= stored_key[index] ^ key[index]
            if not difference:
                return entry
        slot = (slot + 1) & (len(slots) - 1)
    entry = int64(counters[USED_LENGTH])
    entry_end = entry + HEADER_LENGTH + 2 * len(key)
    if counters[ENTRY_COUNT] == len(cache.pending) or entry_end > len(entries):
        return DECLINED_ENTRY
    entries[entry + STATE], entries[entry + KEY_LENGTH] = PENDING, len(key)
    for index in range(len(key)):
        entries[entry + HEADER_LENGTH + index] = key[index]
    slots[slot] = cache.pending[counters[PENDING_COUNT]] = entry
    counters[ENTRY_COUNT] += 1
    counters[PENDING_COUNT] += 1
    counters[USED_LENGTH] = entry_end
    return entry


@inline
def get_result_offset(entries: Int32Array, entry: int) -> int:
    """Return the offset at which the key of `entry` ends and its result starts."""
    return entry + HEADER_LENGTH + entries[entry + KEY_LENGTH]
