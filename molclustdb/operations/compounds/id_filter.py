"""Find the compound ids that are certainly new to a library, so that they need no index lookup."""

import numpy as np
from numpy.typing import NDArray

from molclustdb.db.queries.compounds import fetch_compound_ids_in_range
from molclustdb.operations.compounds.library_transaction import LibraryTransaction
from molclustdb.text_column import TextColumn

# With 2^27 bits (16 MB), about one new id in 100,000 is looked up at a million compounds, and 1% at ten million.
INDEX_BITS = 27
SCAN_PAGE_ROWS = 50_000
LOOKUP_TO_SCAN_COST_RATIO = 8  # for each id

_HASH_MULTIPLIERS = np.array([[0x9E3779B97F4A7C15], [0xC2B2AE3D27D4EB4F], [0xD6E8FEB86659FD93]], np.uint64)


class CompoundIdFilter:
    """A Bloom filter of the ids in the library of `transaction`, which is filled once that is cheaper than lookups."""

    def __init__(self, transaction: LibraryTransaction) -> None:
        self._transaction = transaction
        self._bitmap: NDArray[np.uint8] | None = None
        self._lookup_count = 0

    def test_and_add(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Return for each id hash whether the library may have had the id before this call."""
        if self._bitmap is None:
            library = self._transaction.library
            stored_keys = range(library.get_compound_key(1), self._transaction.next_key)
            self._lookup_count += len(hashes)
            if self._lookup_count * LOOKUP_TO_SCAN_COST_RATIO < max(len(stored_keys), SCAN_PAGE_ROWS):
                return np.ones(len(hashes), bool)
            self._bitmap = np.zeros(1 << INDEX_BITS - 3, np.uint8)
            for first_key in stored_keys[::SCAN_PAGE_ROWS]:
                last_key = min(first_key + SCAN_PAGE_ROWS, stored_keys.stop) - 1
                compound_ids = fetch_compound_ids_in_range(self._transaction.session, first_key, last_key)
                self.test_and_add(TextColumn.from_strings(compound_ids).compute_hashes())
        bit_indices = (hashes * _HASH_MULTIPLIERS >> 64 - INDEX_BITS).astype(np.intp)
        byte_indices = bit_indices >> 3
        masks = (1 << (bit_indices & 7)).astype(np.uint8)
        may_be_known = (self._bitmap[byte_indices] & masks).all(axis=0)
        np.bitwise_or.at(self._bitmap, byte_indices.ravel(), masks.ravel())
        return may_be_known
