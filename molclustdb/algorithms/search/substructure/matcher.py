"""Compile a pattern for a set of atom types, and match it against molecular graphs."""

import heapq
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from molclustdb.algorithms.search.substructure.graphs import AtomTypes, extract_field
from molclustdb.algorithms.search.substructure.patterns import FieldTest, Junction, Pattern, Predicate, Recursion
from molclustdb.kernels import subgraph_matching as matching
from molclustdb.kernels.graph_adjacency import AdjacencyLists, Int64Array
from molclustdb.kernels.graph_codes import DEGREE_FIELD, MAX_GRAPH_ATOMS
from molclustdb.kernels.subgraph_matching import NO_STEP

# One call of the kernel takes a few tenths of a second at most. A molecule that needs more is left undecided.
STEPS_PER_CALL = 1 << 26

BoolArray = NDArray[np.bool_]


class PatternMatcher:
    """Matches `pattern` against graphs whose atoms all have one of `atom_types`. Threads may share it.

    Attributes:
        atom_tables: (pattern atom count, type count). False where the pattern's atom cannot match an atom of the type.
    """

    def __init__(self, pattern: Pattern, atom_types: AtomTypes) -> None:
        self.pattern = pattern
        self.atom_types = atom_types
        self._degrees = extract_field(atom_types.codes, DEGREE_FIELD)
        self._tables_by_predicate: dict[Predicate, BoolArray] = {}
        self._pattern_indices: dict[Pattern, int] = {}
        self._pattern_starts = [0]
        self._steps: list[tuple[int, ...]] = []
        self._tables: list[BoolArray] = []
        self._instructions: list[tuple[int, int]] = []
        self.atom_tables = self._add_pattern(pattern, is_rooted=False)
        self._program = matching.MatchProgram(
            np.array(self._pattern_starts, np.int64),
            np.array(self._steps, np.int64),
            np.array(self._tables, np.bool_),
            np.array(self._instructions, np.int64).reshape(-1, 2),
        )

    def match_rows(
        self, graphs: AdjacencyLists, rows: Int64Array, check_deadline: Callable[[], None]
    ) -> tuple[Int64Array, Int64Array]:
        """Return those of `rows` that are hits, and those that are undecided. `check_deadline` may raise to stop.

        A molecule is undecided if it has no graph, if it takes too many steps, or if it matches an inexact pattern.
        """
        is_hit = np.zeros(len(rows), np.bool_)
        is_undecided = graphs.atom_starts[rows] == graphs.atom_starts[rows + 1]
        scratch = matching.MatchScratch(
            np.empty((matching.STACK_ROW_COUNT, len(self._steps)), np.int64),
            np.zeros(MAX_GRAPH_ATOMS, np.bool_),
            np.empty((len(self._pattern_starts), MAX_GRAPH_ATOMS), np.bool_),
        )
        start = 0
        while start < len(rows):
            check_deadline()
            decided_count = matching.match_molecules(
                graphs, rows[start:], self._program, scratch, STEPS_PER_CALL, is_hit[start:]
            )
            is_undecided[start] |= not decided_count
            start += max(1, decided_count)
        if self.pattern.is_exact:
            return rows[is_hit], rows[is_undecided]
        return rows[:0], rows[is_hit | is_undecided]

    def _add_pattern(self, pattern: Pattern, is_rooted: bool) -> BoolArray:
        """Append the steps of `pattern`, after those of its recursions, and return the table of each of its atoms.

        The first step maps the first atom if `is_rooted`, and else the rarest.
        """
        programs = [list(self._generate_program(atom)) if _has_recursion(atom) else [] for atom in pattern.atoms]
        first_instructions = []
        for program in programs:
            first_instructions.append(len(self._instructions))
            self._instructions += program
        neighbours: list[list[tuple[int, int]]] = [[] for _ in pattern.atoms]
        for first_atom, second_atom, code_mask in pattern.bonds:
            neighbours[first_atom].append((second_atom, code_mask))
            neighbours[second_atom].append((first_atom, code_mask))
        tables = np.array([self._tabulate_predicate(atom) for atom in pattern.atoms])
        tables &= self._degrees >= np.array([len(atom_neighbours) for atom_neighbours in neighbours])[:, None]
        frequencies = (tables * self.atom_types.frequencies).sum(axis=1).tolist()
        if is_rooted:
            frequencies[0] = -1
        first_table = len(self._tables)
        self._tables += list(tables)
        for atom, parent, closure, code_mask in _order_steps(neighbours, frequencies):
            start = first_instructions[atom]
            self._steps.append((parent, closure, code_mask, first_table + atom, start, start + len(programs[atom])))
        self._pattern_starts.append(len(self._steps))
        return tables

    def _tabulate_predicate(self, predicate: Predicate) -> BoolArray:
        """Return whether an atom of each type may satisfy `predicate`. Without a recursion, the answer is exact."""
        table = self._tables_by_predicate.get(predicate)
        if table is not None:
            return table
        if isinstance(predicate, FieldTest):
            values = extract_field(self.atom_types.codes, predicate.field)
            table = ((predicate.minimum <= values) & (values <= predicate.maximum)) != predicate.is_negated
        elif isinstance(predicate, Junction):
            table = np.full(len(self._degrees), predicate.is_conjunction)
            for operand_table in map(self._tabulate_predicate, predicate.operands):
                table = table & operand_table if predicate.is_conjunction else table | operand_table
        elif predicate.is_negated:
            table = np.ones(len(self._degrees), np.bool_)
        else:
            table = self._tabulate_predicate(predicate.pattern.atoms[0])
        self._tables_by_predicate[predicate] = table
        return table

    def _generate_program(self, predicate: Predicate) -> Iterator[tuple[int, int]]:
        """Yield the instructions that evaluate `predicate`, and add the tables and patterns that they refer to."""
        if isinstance(predicate, Recursion):
            if predicate.pattern not in self._pattern_indices:
                self._add_pattern(predicate.pattern, is_rooted=True)
                self._pattern_indices[predicate.pattern] = len(self._pattern_indices)
            operation = matching.PUSH_NOT_PATTERN if predicate.is_negated else matching.PUSH_PATTERN
            yield operation, self._pattern_indices[predicate.pattern]
        elif isinstance(predicate, Junction) and _has_recursion(predicate):
            for index, operand in enumerate(predicate.operands):
                yield from self._generate_program(operand)
                if index:
                    yield matching.APPLY_AND if predicate.is_conjunction else matching.APPLY_OR, 0
        else:
            self._tables.append(self._tabulate_predicate(predicate))
            yield matching.PUSH_TABLE, len(self._tables) - 1


def _has_recursion(predicate: Predicate) -> bool:
    if isinstance(predicate, Junction):
        return any(map(_has_recursion, predicate.operands))
    return isinstance(predicate, Recursion)


def _order_steps(neighbours: list[list[tuple[int, int]]], frequencies: list[float]) -> list[tuple[int, int, int, int]]:
    """Return the steps (atom, parent step, closure step, bond mask) that visit all atoms and bonds of a pattern.

    Each component grows from its rarest atom to the rarest adjacent one, and a ring is closed as soon as possible.
    `neighbours` has the (atom, bond mask) pairs of each atom.
    """
    steps: list[tuple[int, int, int, int]] = []
    step_indices: dict[int, int] = {}
    for root in sorted(range(len(neighbours)), key=frequencies.__getitem__):
        frontier = [(0.0, root, NO_STEP, 0)]
        while frontier:
            _, atom, parent, code_mask = heapq.heappop(frontier)
            if atom in step_indices:
                continue
            step = step_indices[atom] = len(steps)
            steps.append((atom, parent, NO_STEP, code_mask))
            for neighbour, code_mask in neighbours[atom]:
                if neighbour not in step_indices:
                    heapq.heappush(frontier, (frequencies[neighbour], neighbour, step, code_mask))
                elif step_indices[neighbour] != parent:
                    steps.append((neighbour, step, step_indices[neighbour], code_mask))
    return steps
