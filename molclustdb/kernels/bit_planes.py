"""Bit-sliced counting of the bits that one query has in common with 512 targets.

A tile stores 512 targets transposed: one 512-bit plane for each fingerprint bit, followed by one plane of zeros. Each
target occupies one lane of every plane, and its slot is `tile * 512 + lane`. The sum of the planes of a query's set
bits is its number of common bits with all 512 targets. That sum is stored as binary digits, one vector per digit.

Arrays used throughout:
    planes: (tile_count, (64 * word_count + 1) * 8) uint64. One tile per row.
    plane_offsets: 1-D uint32. A list per query of the word offsets of its planes within a tile. Each list is padded to
        a multiple of `PLANES_PER_STEP` with the offset of the zero plane.
    count_digits: (MAX_DIGITS, 8) uint64. The digits of the 512 counts, least significant first.
"""

import numpy as np

from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.rows import UINT64_ONE, Array, FingerprintRows, IntArray, WordArray, list_set_bits
from molclustdb.kernels.vectors import (
    LANE_COUNT,
    VECTOR_WORDS,
    Vector,
    add_lanes,
    broadcast_word,
    get_bit_length,
    has_set_lane,
    load_vector,
    store_vector,
)

PLANES_PER_STEP = 8  # planes added in one iteration of `_add_planes`
REGISTER_DIGITS = 7
MAX_REGISTER_PLANES = 120  # the largest multiple of PLANES_PER_STEP that fits in REGISTER_DIGITS digits
MAX_DIGITS = 16
PREFIX_MATCH_COUNT = 8  # a prefix of a query rejects most tiles once a hit must match this many of its bits

RegisterDigits = tuple[Vector, Vector, Vector, Vector, Vector, Vector, Vector]


@inline
def round_up_to_step(plane_count: int) -> int:
    """Round `plane_count` up to a multiple of `PLANES_PER_STEP`."""
    return (plane_count + PLANES_PER_STEP - 1) & -PLANES_PER_STEP


@inline
def compare_digit(is_at_least: Vector, digit: Vector, shifted_minimum: int) -> Vector:
    """Extend the comparison `count >= minimum` in each lane by one more significant digit.

    `is_at_least` is the result for the lower digits. Bit 0 of `shifted_minimum` corresponds to `digit`.
    """
    return add_lanes(is_at_least, digit, broadcast_word((shifted_minimum & 1) - 1))[0]


@inline
def _add_planes(
    digits: RegisterDigits, planes: WordArray, base: int, offsets: Array, start: int, stop: int
) -> RegisterDigits:
    """Return `digits` plus the planes at the flat indices `base + offsets[start:stop]`, by carry-save addition."""
    d0, d1, d2, d3, d4, d5, d6 = digits
    for step_start in range(start, stop, PLANES_PER_STEP):
        k = np.uint32(step_start)
        twos_a, d0 = add_lanes(d0, load_vector(planes, base + offsets[k]), load_vector(planes, base + offsets[k + 1]))
        twos_b, d0 = add_lanes(
            d0, load_vector(planes, base + offsets[k + 2]), load_vector(planes, base + offsets[k + 3])
        )
        fours_a, d1 = add_lanes(d1, twos_a, twos_b)
        twos_a, d0 = add_lanes(
            d0, load_vector(planes, base + offsets[k + 4]), load_vector(planes, base + offsets[k + 5])
        )
        twos_b, d0 = add_lanes(
            d0, load_vector(planes, base + offsets[k + 6]), load_vector(planes, base + offsets[k + 7])
        )
        fours_b, d1 = add_lanes(d1, twos_a, twos_b)
        carry, d2 = add_lanes(d2, fours_a, fours_b)
        carry, d3 = d3 & carry, d3 ^ carry
        carry, d4 = d4 & carry, d4 ^ carry
        d6, d5 = d6 ^ (d5 & carry), d5 ^ carry
    return d0, d1, d2, d3, d4, d5, d6


@inline
def _select_lanes_at_least(digits: RegisterDigits, minimum: int) -> Vector:
    """Return the lanes whose count in `digits` is at least `minimum`."""
    lanes = broadcast_word(-1)
    for d in range(REGISTER_DIGITS):
        lanes = compare_digit(lanes, digits[d], minimum >> d)
    return lanes


@inline
def find_matching_lanes(
    planes: WordArray,
    tile: int,
    plane_offsets: Array,
    start: int,
    popcount: int,
    min_common: int,
    count_digits: WordArray,
) -> Vector:
    """Return the lanes of `tile` that have at least `min_common` bits in common with a query.

    The query has `popcount` set bits, and its list begins at `plane_offsets[start]`. If any lane matches, the counts
    are written to `count_digits`. Counting stops early once every lane misses more than `popcount - min_common` bits.
    """
    base = tile * planes.shape[1]
    max_missing = popcount - min_common
    zero = broadcast_word(0)
    zero_digits = zero, zero, zero, zero, zero, zero, zero
    if popcount <= MAX_REGISTER_PLANES:
        digits = zero_digits
        begin, end = 0, round_up_to_step(min(popcount, max_missing + PREFIX_MATCH_COUNT))
        while True:
            digits = _add_planes(digits, planes, base, plane_offsets, start + begin, start + end)
            hits = _select_lanes_at_least(digits, min(end, popcount) - max_missing)
            if not has_set_lane(hits):
                return hits
            if end >= popcount:
                for d in range(REGISTER_DIGITS):
                    store_vector(count_digits, d * VECTOR_WORDS, digits[d])
                return hits
            begin, end = end, round_up_to_step(popcount)
    # The counts of a dense query overflow the registers, so partial counts are accumulated in `count_digits`.
    hits = zero
    for begin in range(0, popcount, MAX_REGISTER_PLANES):
        end = min(begin + MAX_REGISTER_PLANES, popcount)
        digits = _add_planes(zero_digits, planes, base, plane_offsets, start + begin, start + round_up_to_step(end))
        carry = zero
        hits = broadcast_word(-1)
        for d in range(get_bit_length(popcount)):
            stored_digit = load_vector(count_digits, d * VECTOR_WORDS) if begin else zero
            carry, digit = add_lanes(stored_digit, digits[d] if d < REGISTER_DIGITS else zero, carry)
            store_vector(count_digits, d * VECTOR_WORDS, digit)
            hits = compare_digit(hits, digit, max(0, end - max_missing) >> d)
        if not has_set_lane(hits):
            break
    return hits


@inline
def find_max_count(count_digits: WordArray, popcount: int, lanes: Vector) -> tuple[int, Vector]:
    """Return the maximum count among `lanes`, and the lanes that have it. No count exceeds `popcount`."""
    max_count = 0
    for d in range(get_bit_length(popcount) - 1, -1, -1):
        lanes_with_digit = lanes & load_vector(count_digits, d * VECTOR_WORDS)
        is_digit_set = has_set_lane(lanes_with_digit)
        lanes = lanes_with_digit if is_digit_set else lanes
        max_count = 2 * max_count + is_digit_set
    return max_count, lanes


@inline
def toggle_slot_bits(planes: WordArray, slot: int, rows: FingerprintRows, row_index: int, bit_indices: Array) -> int:
    """XOR `rows[row_index]` into `slot` of `planes`, and return the row's popcount.

    On an empty slot this writes the row. `bit_indices` is a temporary buffer for `list_set_bits`.
    """
    popcount = list_set_bits(rows, row_index, bit_indices, 0)
    tile = np.uint64(slot // LANE_COUNT)
    word_index = np.uint32(slot % LANE_COUNT // 64)
    lane_mask = UINT64_ONE << np.uint64(slot % 64)
    for k in range(popcount):
        planes[tile, np.uint64(bit_indices[k] * VECTOR_WORDS + word_index)] ^= lane_mask
    return popcount


@inline
def convert_bits_to_offsets(plane_offsets: Array, start: int, popcount: int, planes: WordArray) -> None:
    """Convert the `popcount` bit indices at `plane_offsets[start:]` in place to a padded list of plane offsets."""
    for k in range(popcount):
        plane_offsets[start + k] *= VECTOR_WORDS
    for k in range(popcount, round_up_to_step(popcount)):
        plane_offsets[start + k] = planes.shape[1] - VECTOR_WORDS


@kernel
def write_rows_to_tiles(
    planes: WordArray, first_slot: int, rows: FingerprintRows, row_indices: IntArray, bit_indices: Array
) -> None:
    """Write `rows[row_indices]` into consecutive empty slots, starting at `first_slot`.

    Args:
        planes: The tiles, updated in place.
        rows: (row_count, word_count) uint64.
        row_indices: 1-D int64.
        bit_indices: (at least 64 * word_count + BIT_LIST_PADDING,) uint32, temporary.
    """
    for k in range(len(row_indices)):
        toggle_slot_bits(planes, first_slot + k, rows, row_indices[k], bit_indices)


@kernel
def list_query_planes(
    planes: WordArray,
    rows: FingerprintRows,
    row_indices: IntArray,
    rank_by_bit: Array,
    bit_by_rank: Array,
    starts: IntArray,
    plane_offsets: Array,
    ranked_row: FingerprintRows,
) -> None:
    """List the planes of each of `rows[row_indices]`, rarest bit first, so that a short prefix rejects most tiles.

    Args:
        planes: The tiles. Only their shape is used.
        rows: (row_count, word_count) uint64.
        row_indices: (query_count,) int64.
        rank_by_bit: (64 * word_count,) uint32. The rank of each bit by ascending frequency among the targets.
        bit_by_rank: (64 * word_count,) uint32. The inverse permutation.
        starts: (query_count,) int64, ascending. The start of each query's list in `plane_offsets`.
        plane_offsets: 1-D uint32, output, with `BIT_LIST_PADDING` entries after the last list.
        ranked_row: (1, word_count) uint64, temporary. Setting bits by rank and listing them sorts them.
    """
    for k in range(len(row_indices)):
        start = starts[k]
        for word_index in range(0, ranked_row.shape[1], VECTOR_WORDS):
            store_vector(ranked_row, word_index, broadcast_word(0))
        popcount = list_set_bits(rows, row_indices[k], plane_offsets, start)
        for i in range(start, start + popcount):
            rank = np.uint64(rank_by_bit[plane_offsets[np.uint64(i)]])
            ranked_row[0, rank >> np.uint64(6)] |= UINT64_ONE << (rank & np.uint64(63))
        list_set_bits(ranked_row, int64(0), plane_offsets, start)
        for i in range(start, start + popcount):
            plane_offsets[np.uint64(i)] = bit_by_rank[plane_offsets[np.uint64(i)]]
        convert_bits_to_offsets(plane_offsets, start, popcount, planes)
