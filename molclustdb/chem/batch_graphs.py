"""The coded graphs of a batch of SMILES: from the SMILES kernel where it applies, and else from RDKit."""

import numpy as np
from rdkit import rdBase

from molclustdb.algorithms.search.substructure.graphs import CodedGraphs, compute_starts
from molclustdb.chem.batch_fingerprints import raise_kernel_mismatch
from molclustdb.chem.graph_encoder import CodedGraph, encode_structure
from molclustdb.chem.graph_parser import RDKIT_LOCK, parse_graphs
from molclustdb.chem.process_pool import ProcessPool
from molclustdb.errors import InputError
from molclustdb.kernels.graph_adjacency import Int64Array, encode_parsed_graphs

ENCODE_STRUCTURE_TASK = "molclustdb.chem.graph_encoder:encode_structure"
SAMPLE_INTERVAL = 4096  # RDKit checks one of this many graphs from the kernel


def encode_smiles_batch(
    text: bytes, offsets: Int64Array, as_drawn: bool, pool: ProcessPool | None, sample_interval: int = SAMPLE_INTERVAL
) -> CodedGraphs:
    """Return the graphs of the n SMILES `text[offsets[i] : offsets[i + 1]]`, or of their parents unless `as_drawn`.

    Those that the kernel declines are encoded in `pool`, or get no graph if that is None.
    Raise `KernelMismatchError` if a sample of the kernel's graphs differs from RDKit's.
    """

    def get_smiles(row: int) -> str:
        return text[offsets[row] : offsets[row + 1]].decode()

    parsed = parse_graphs(np.frombuffer(text, np.uint8), offsets, as_drawn)
    atom_counts, bond_counts = parsed.atom_counts.copy(), parsed.bond_counts.copy()
    rdkit_graphs: dict[int, CodedGraph] = {}
    if pool is not None and (declined_rows := np.flatnonzero(~parsed.is_parsed).tolist()):
        results, _ = pool.map_items(ENCODE_STRUCTURE_TASK, list(map(get_smiles, declined_rows)), as_drawn)
        rdkit_graphs = {row: graph for row, graph in zip(declined_rows, results, strict=True) if graph}
    for row, (row_codes, row_bonds) in rdkit_graphs.items():
        atom_counts[row], bond_counts[row] = len(row_codes), len(row_bonds)

    atom_starts, bond_starts = compute_starts(atom_counts), compute_starts(bond_counts)
    atom_codes, bonds = np.empty(atom_starts[-1], np.int64), np.empty((bond_starts[-1], 3), np.int16)
    graphs = CodedGraphs(atom_starts, bond_starts, atom_codes, bonds)
    parsed_rows = np.flatnonzero(parsed.is_parsed)
    encode_parsed_graphs(parsed.atoms, parsed.bonds, parsed.offsets, parsed_rows, *graphs)
    for row, (row_codes, row_bonds) in rdkit_graphs.items():
        atom_codes[atom_starts[row] : atom_starts[row + 1]] = row_codes
        bonds[bond_starts[row] : bond_starts[row + 1]] = np.reshape(row_bonds, (-1, 3))
    for row in parsed_rows[::sample_interval].tolist():
        _check_graph(graphs, row, get_smiles(row), as_drawn)
    return graphs


def _check_graph(graphs: CodedGraphs, row: int, smiles: str, as_drawn: bool) -> None:
    """Compare the graph `row` with RDKit's for `smiles`, in this process: the kernel takes only small molecules."""
    atom_codes = graphs.atom_codes[graphs.atom_starts[row] : graphs.atom_starts[row + 1]]
    bonds = graphs.bonds[graphs.bond_starts[row] : graphs.bond_starts[row + 1]]
    try:
        with RDKIT_LOCK, rdBase.BlockLogs():
            expected = encode_structure(smiles, as_drawn)
    except InputError:
        expected = None
    if expected is None or _summarise_graph((atom_codes.tolist(), bonds.tolist())) != _summarise_graph(expected):
        raise_kernel_mismatch("SMILES", smiles)


def _summarise_graph(graph: CodedGraph) -> tuple[list[int], list[tuple[int, ...]]]:
    """Return the codes of the atoms, and of each bond with its atoms, in an order that ignores the numbering."""
    atom_codes, bonds = graph
    bond_summaries = [(code, *sorted((atom_codes[first], atom_codes[second]))) for first, second, code in bonds]
    return sorted(atom_codes), sorted(bond_summaries)
