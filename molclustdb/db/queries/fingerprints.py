"""Read and write `molclust.fingerprint`. Packed fingerprints are uint8 arrays of shape (row_count, byte_count)."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molclustdb.db.bulk import build_key_condition, copy_arrays, encode_arrays, fetch_packed_array
from molclustdb.db.copy_encoding import EncodedRows
from molclustdb.db.session import Session
from molclustdb.errors import DatabaseError

BLOCK_BYTES = 1 << 21


def compute_digests(packed: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Return the CRC-32 of each row of `packed`, as an int32 array of shape (row_count,)."""
    return np.fromiter(map(zlib.crc32, np.ascontiguousarray(packed)), np.uint32, len(packed)).view(np.int32)


def write_fingerprints(session: Session, recipe_id: int, keys: NDArray[np.int64], packed: NDArray[np.uint8]) -> None:
    """Insert the rows of `packed` as the fingerprints of the compounds `keys`, which has shape (row_count,)."""
    copy_arrays(session, "fingerprint", _create_columns(recipe_id, keys, packed))


def encode_fingerprints(recipe_id: int, keys: NDArray[np.int64], packed: NDArray[np.uint8]) -> EncodedRows:
    """Return the rows that `write_fingerprints` would insert."""
    columns = _create_columns(recipe_id, keys, packed)
    return EncodedRows(list(columns), encode_arrays(columns))


def _create_columns(recipe_id: int, keys: NDArray[np.int64], packed: NDArray[np.uint8]) -> dict[str, Any]:
    row_count, byte_count = packed.shape
    # The binary format of varbit is the number of bits as a big-endian int32, followed by the bytes.
    varbits = np.empty((row_count, 4 + byte_count), np.uint8)
    varbits[:, :4] = list((8 * byte_count).to_bytes(4))
    varbits[:, 4:] = packed
    return {
        "compound_key": keys,
        "recipe_id": np.int32(recipe_id),
        "digest": compute_digests(packed),
        "popcount": np.bitwise_count(packed).sum(axis=1, dtype=np.int32),
        "bits": varbits,
    }


def stream_fingerprints(
    session: Session, recipe_id: int, byte_count: int, keys: NDArray[np.int64]
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Yield `(start, packed)` blocks, where row `i` of `packed` is the fingerprint of `keys[start + i]`.

    `keys` has shape (key_count,), and must be in ascending order.
    """
    row_dtype = [("key", ">i8"), ("length", ">i4"), ("bits", "u1", (byte_count,))]
    block_size = BLOCK_BYTES // byte_count
    for start in range(0, len(keys), block_size):
        block_keys = keys[start : start + block_size]
        condition, parameters = build_key_condition(block_keys)
        rows = fetch_packed_array(
            session,
            row_dtype,
            "int8send(compound_key) || varbit_send(bits)",
            f"FROM molclust.fingerprint WHERE recipe_id = %(recipe_id)s AND {condition}",
            recipe_id=recipe_id,
            **parameters,
        )
        fetched_keys = rows["key"].astype(np.int64)
        if np.array_equal(fetched_keys, block_keys):
            yield start, rows["bits"]
            continue
        if not np.isin(block_keys, fetched_keys).all():
            raise DatabaseError("Stored fingerprints are missing, so a library may have been dropped. Try again.")
        order = np.argsort(fetched_keys)
        yield start, rows["bits"][order[np.searchsorted(fetched_keys, block_keys, sorter=order)]]


def read_fingerprints(session: Session, recipe_id: int, byte_count: int, keys: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Return an array of shape (len(keys), byte_count). `keys` may be in any order and contain duplicates."""
    unique_keys, inverse_indices = np.unique(keys, return_inverse=True)
    packed = np.empty((len(unique_keys), byte_count), np.uint8)
    for start, block in stream_fingerprints(session, recipe_id, byte_count, unique_keys):
        packed[start : start + len(block)] = block
    return packed if np.array_equal(unique_keys, keys) else packed[inverse_indices]
