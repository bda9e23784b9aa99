"""Fuzz the SMILES kernel with bounds checks on, and compare all that it accepts with RDKit.

    python -m tests.fuzz_smiles --seconds 1200    coverage-guided; needs `pip install atheris`
    python -m tests.fuzz_smiles --seeded 20000    random mutations from a fixed seed

atheris cannot see into machine code, so each input also runs through the parser's Python source, for its coverage.
"""

import argparse
import os
import random
import sys
import tempfile
import types
from pathlib import Path

SEED_SMILES = [
    "COc1cc2ncnc(Nc3ccc(F)c(Cl)c3)c2cc1OCCCN1CCOCC1.Cl",
    "CN1C=NC2=C1C(=O)N(C)C(=O)N2C",
    "C%10CC%10/C=C\\[C@@H](F)[Si](C)(C)C",
    "[O-][N+](=O)c1cc[n+]([O-])cc1CN=[N+]=[N-]",
    "[Na+].[O-]C(=O)C[S+]([O-])c1ccc[nH+]c1",
    "C12C3C4C1C5C2C3C45",
    "O=S1(=O)CC2(C1)c1ccsc1C2=C",
    # At the limits on atoms, bonds, nesting, ring systems, ring size and fragments.
    "C" * 127,
    "C1CC1" * 42,
    "C" + "(C" * 126 + ")" * 126,
    "C1" + "S(=O)(=O)" * 38 + "C1",
    "C12345678" + "".join(f"(CCC{label})" for label in range(1, 9)),
    "NCCc1ccccc1Br" + ".O" * 118,
]


def check_inputs(texts):
    """Raise if the kernel accesses an array out of bounds, or differs from RDKit on one of `texts`."""
    from molclustdb.config.fingerprints import Fingerprint
    from tests.support.smiles_variants import find_kernel_differences

    for fingerprint in Fingerprint("ecfp6", 1021), Fingerprint("ecfp4", as_drawn=True):
        differences, _ = find_kernel_differences(texts, fingerprint)
        assert not differences, differences


def generate_input(smiles, generator):
    from tests.support.smiles_variants import mutate_smiles

    if generator.random() < 0.1:
        cut = generator.randrange(len(smiles) + 1)
        return smiles[:cut] + generator.choice(SEED_SMILES)[generator.randrange(10) :] * generator.randrange(3)
    return mutate_smiles(smiles or "C", generator)


def load_interpreted_parser(atheris):
    """Return a function that runs an instrumented, uncompiled copy of the parser on a bytes object."""
    import numpy as np

    from molclustdb.chem.graph_parser import create_parser_state
    from molclustdb.chem.kernel_verdicts import get_chemistry_tables
    from molclustdb.kernels import smiles_parser
    from molclustdb.kernels.verdict_cache import PENDING

    copies = {}

    def copy_function(dispatcher):
        if dispatcher not in copies:
            function = dispatcher.py_func
            namespace = dict(function.__globals__)
            for name in function.__code__.co_names:
                if hasattr(namespace.get(name), "py_func"):
                    namespace[name] = copy_function(namespace[name])
            copies[dispatcher] = atheris.instrument_func(types.FunctionType(function.__code__, namespace))
        return copies[dispatcher]

    parse_rows, state = copy_function(smiles_parser.parse_smiles_rows), create_parser_state()

    def parse_bytes(data):
        offsets = np.array([0, len(data)])
        atoms, bonds = np.zeros((2, len(data), 8), np.int64)  # numpy, unlike numba, would not widen int8 arithmetic
        summaries = np.full((1, smiles_parser.SUMMARY_FIELD_COUNT), PENDING)
        text = np.frombuffer(data, np.uint8).astype(np.int64)
        with np.errstate(over="ignore"):
            parse_rows(text, offsets, len(data) % 2, get_chemistry_tables(), state, offsets, atoms, bonds, summaries)

    return parse_bytes


def run_guided_fuzzer(seconds, corpus_directory):
    import atheris

    parse_interpreted = load_interpreted_parser(atheris)
    for index, smiles in enumerate(SEED_SMILES):
        Path(corpus_directory, str(index)).write_text(smiles)

    def check_bytes(data):
        check_inputs([data.decode("latin-1")])
        parse_interpreted(data)

    def mutate_bytes(data, max_size, seed):
        if seed % 2:
            return atheris.Mutate(data, max_size)
        return generate_input(data.decode("latin-1"), random.Random(seed)).encode("latin-1", "replace")[:max_size]

    arguments = [sys.argv[0], corpus_directory, f"-max_total_time={seconds}", "-max_len=1100"]
    atheris.Setup(arguments, check_bytes, custom_mutator=mutate_bytes)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--seconds", type=int)
    mode.add_argument("--seeded", type=int, metavar="INPUT_COUNT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache_directory, tempfile.TemporaryDirectory() as corpus_directory:
        # Before numba is imported. The usual cache holds code without bounds checks.
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache_directory)
        check_inputs(SEED_SMILES)
        if options.seconds:
            run_guided_fuzzer(options.seconds, corpus_directory)
        else:
            generator = random.Random(0)
            check_inputs([generate_input(generator.choice(SEED_SMILES), generator) for _ in range(options.seeded)])


if __name__ == "__main__":
    main()
