"""Readers and writers of compound files. This package imports neither RDKit nor the database layer.

`detection` is the entry point for reading, and `output_files` is the one for writing.
"""
