"""Loops compiled with numba. They release the GIL, allocate no memory and check no bounds.

The caller passes C-contiguous arrays, including those for output and temporary values. A docstring gives each array as
`(shape) dtype`. `word_count` is the number of uint64 words in a fingerprint row, and is a multiple of 8.
"""
