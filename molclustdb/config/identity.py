"""The levels at which two compounds can be the same. `chem/identity.py` defines them."""

IDENTITY_LEVELS = ("structure", "parent", "tautomer", "stereoisomer")  # the strictest first
LOOSEST_LEVEL = IDENTITY_LEVELS[-1]
DEFAULT_DUPLICATE_LEVEL = "parent"

SKELETON_HASH_VERSION = 1  # stored hashes of another version are computed again
UNKNOWN_SKELETON_HASH = 0  # of a structure on which RDKit failed
