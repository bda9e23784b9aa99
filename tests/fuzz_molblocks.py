"""Run the molfile kernel with bounds checks on, over mutated molblocks: `python -m tests.fuzz_molblocks 20000`."""

import os
import sys
import tempfile

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        # Before numba is imported. The usual cache holds code without bounds checks.
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache_directory)
        from molclustdb.chem.molblock_converter import convert_without_validation
        from tests.support.molblock_variants import generate_damaged_molblocks

        convert_without_validation(generate_damaged_molblocks(int(sys.argv[1])))
