"""Operations that add, withdraw and export compounds.

Files, Python objects, the SQL queue and linked queries are all written by a `RecordLoader` in a `LibraryTransaction`.
"""
