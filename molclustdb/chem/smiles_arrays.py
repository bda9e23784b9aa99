"""Fingerprints of SMILES in memory, with no database. They equal those that an import stores."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from molclustdb.chem.batch_fingerprints import fingerprint_smiles
from molclustdb.config.argument_types import UNCHECKED, check_argument_types
from molclustdb.config.fingerprints import KIND_DEFAULTS, Fingerprint
from molclustdb.config.validation import check_choice
from molclustdb.errors import InputError, UsageError
from molclustdb.parameter_names import format_parameter


@check_argument_types
def compute_fingerprints(
    smiles: Annotated[Iterable[str | None], UNCHECKED],
    fingerprint: str = "ecfp4",
    as_drawn: bool = False,
    on_error: Literal["raise", "zero"] = "raise",
    threads: int | None = None,
    *,
    bits: int | None = None,
) -> NDArray[np.uint8]:
    """Return the fingerprints of n SMILES as an (n, bytes) uint8 array, in RDKit's byte order.

    `numpy.unpackbits(packed, axis=1, bitorder="little")` gives one column for each bit.

    Args:
        smiles: The structures: a list or other iterable, or a column of numpy, pandas, polars or Arrow.
        fingerprint: The kind of fingerprint, such as "ecfp4" or "maccs".
        as_drawn: Whether to fingerprint each structure as given instead of its standardised parent.
        on_error: "raise" to raise `InputError` for an invalid or missing SMILES, or "zero" to give it a row of zeros.
        threads: The number of cores to use. Default: all.
        bits: The width of the fingerprint. Default: 2,048, or 167 for "maccs".
    """
    kind = check_choice("fingerprint", fingerprint, tuple(KIND_DEFAULTS))
    should_raise = check_choice("on_error", on_error, ("raise", "zero")) == "raise"
    texts = _to_text_list(smiles)
    packed, rejection_reasons = fingerprint_smiles(texts, Fingerprint().with_options(kind, bits, as_drawn), threads)
    if rejection_reasons and should_raise:
        row = min(rejection_reasons)
        raise InputError(
            f"{len(rejection_reasons):,} of {len(texts):,} SMILES cannot be used. The first is row {row}, "
            f"{texts[row]!r:.80}: {rejection_reasons[row]}. Correct them, or call `compute_fingerprints` with "
            f"{format_parameter('on_error', 'zero')}."
        )
    return packed


def is_smiles_column(values: Any) -> bool:
    """Test whether `values` is a list, an array or a series with text in it."""
    if isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) != 1:
        return False
    first_value: Any = next((value for value in values if not _is_missing(value)), None)
    return isinstance(first_value.as_py() if hasattr(first_value, "as_py") else first_value, str)


def _to_text_list(smiles: Any) -> list[Any]:
    """Return `smiles` as a list of str, with an empty one for each missing value."""
    if isinstance(smiles, str | bytes) or not isinstance(smiles, Iterable) or hasattr(smiles, "columns"):
        raise UsageError(f"{format_parameter('smiles')} must be a list or a column, got a {type(smiles).__name__}.")
    conversions = (getattr(smiles, name) for name in ("to_pylist", "to_list", "tolist") if hasattr(smiles, name))
    texts = next(conversions, lambda: list(smiles))()
    if set(map(type, texts)) <= {str}:
        return texts
    for row, value in enumerate(texts):
        if not isinstance(value, str) and not _is_missing(value):
            raise UsageError(f"{format_parameter('smiles')} must contain text, got {value!r:.60} in row {row}.")
    return [str(value) if isinstance(value, str) else "" for value in texts]


def _is_missing(value: Any) -> bool:
    """Test for None, NaN and pandas' NA."""
    return value is None or (isinstance(value, float) and math.isnan(value)) or type(value).__name__ == "NAType"
