"""Measuring the leakage of a split: each held-out compound's highest similarity to a training compound."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from molclustdb.algorithms.selection.splits import EXCLUDED
from molclustdb.config.threads import limit_threads
from molclustdb.db.queries.fingerprints import read_fingerprints
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.selections import Float64Array
from molclustdb.operations.search.fingerprint_index import StreamedFingerprintIndex
from molclustdb.operations.selection.candidates import Candidates
from molclustdb.progress import track_progress

QUERY_BLOCK_BYTES = 1 << 26  # the training set is read and indexed once for each block
SIMILARITY_LEVELS = (0.4, 0.7, 0.9)
LEAKAGE_COLUMNS = ("median_nearest", "max_nearest", *(f"share_{level}" for level in SIMILARITY_LEVELS))


def measure_leakage(
    candidates: Candidates, part_indices: Int64Array, is_cross_validation: bool, threads: int | None
) -> Float64Array:
    """Return each candidate's highest similarity to its training set, or NaN if it is never held out.

    `part_indices` has the part of each candidate. The training set is part 0 or, if `is_cross_validation`, all other
    folds. Both sets are read in blocks, so that memory use does not grow with the number of fingerprints.
    """
    # Deferred, so that a split without a leakage measurement does not load numba.
    from molclustdb.algorithms.fingerprint_source import split_into_blocks

    clustering, keys = candidates.clustering, candidates.keys
    assert clustering
    fingerprint = clustering.definition.fingerprint
    block_size = QUERY_BLOCK_BYTES // fingerprint.padded_byte_count
    held_out_masks: Iterable[NDArray[np.bool_]]
    if is_cross_validation:
        held_out_masks = (part_indices == fold for fold in range(part_indices.max() + 1))
        held_out_count = int(np.count_nonzero(part_indices != EXCLUDED))
    else:
        held_out_masks = [part_indices > 0]
        held_out_count = int(np.count_nonzero(part_indices > 0))

    is_included = part_indices != EXCLUDED
    similarities = np.full(len(keys), np.nan)
    with limit_threads(threads), track_progress("Measuring leakage", held_out_count) as advance_progress:
        for is_held_out in held_out_masks:
            training_index = StreamedFingerprintIndex(
                clustering.recipe_id, fingerprint, keys[is_included & ~is_held_out]
            )
            similarities[is_held_out] = 0  # a compound that shares no bit with the training set has no hit
            for block in split_into_blocks(np.flatnonzero(is_held_out), block_size):
                queries = read_fingerprints(
                    candidates.session, clustering.recipe_id, fingerprint.byte_count, keys[block]
                )
                hits = training_index.find_hits(candidates.store, queries, min_similarity=0.0, top=1)
                similarities[block[hits.query_indices]] = hits.similarities
                advance_progress(len(block))
    return similarities


def summarise_leakage(similarities: Float64Array) -> list[float | None]:
    """Return the `LEAKAGE_COLUMNS` for the `similarities` of one part. They are all None for the training part."""
    if np.isnan(similarities[0]):
        return [None] * len(LEAKAGE_COLUMNS)
    fractions = [(similarities >= level).mean().item() for level in SIMILARITY_LEVELS]
    return [np.median(similarities).item(), similarities.max().item(), *fractions]
