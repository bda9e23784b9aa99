"""Search, selection and clustering on numpy arrays, built on `kernels`. Nothing here uses RDKit or the database.

Array types, whose shapes the docstrings give:
    FingerprintRows: (row_count, word_count) uint64, as `bits.to_fingerprint_rows` returns.
    IntArray: int64. FloatArray: float64. BoolArray: bool. `Array` has the dtype that its docstring states.
"""
