"""Subgraph matching by backtracking, with query atoms as tables over atom types and query bonds as sets of codes.

A pattern is a sequence of steps, each of which maps one query atom or closes one ring. The patterns of recursive SMARTS
come before those that refer to them, and are evaluated on every atom of a molecule. The last pattern is the query.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.graph_adjacency import AdjacencyLists, Int64Array
from molclustdb.kernels.graph_codes import BOND_CODE_BITS, BOND_CODE_COUNT

# Columns of `steps`. A step follows a bond in BOND_MASK from the atom of the step PARENT, or tries all atoms if that is
# NO_STEP. It must reach the atom of the step CLOSURE or, if that is NO_STEP, an unused atom that is in the row TABLE of
# `type_tables` and satisfies the instructions from PROGRAM_START to PROGRAM_STOP. Steps count from their pattern.
PARENT, CLOSURE, BOND_MASK, TABLE, PROGRAM_START, PROGRAM_STOP = range(6)
NO_STEP = -1

# An instruction is (operation, operand), in postfix order. The operand is a row of `type_tables`, or a pattern.
PUSH_TABLE, PUSH_PATTERN, PUSH_NOT_PATTERN, APPLY_AND, APPLY_OR = range(5)

_MAPPED_ATOM, _CURSOR, _CURSOR_STOP = range(3)
STACK_ROW_COUNT = 3


class MatchProgram(NamedTuple):
    pattern_starts: Int64Array  # (pattern_count + 1,) into `steps`
    steps: Int64Array  # (step_count, 6)
    type_tables: NDArray[np.bool_]  # (table_count, type_count)
    instructions: Int64Array  # (instruction_count, 2)


class MatchScratch(NamedTuple):
    stack: Int64Array  # (STACK_ROW_COUNT, step_count)
    is_used: NDArray[np.bool_]  # (MAX_GRAPH_ATOMS,), all false between calls
    pattern_matches: NDArray[np.bool_]  # (pattern_count, MAX_GRAPH_ATOMS)


@inline
def _is_atom_accepted(program: MatchProgram, step: int, atom: int, atom_type: int, scratch: MatchScratch) -> bool:
    if not program.type_tables[program.steps[step, TABLE], atom_type]:
        return False
    values = int64(1)  # a stack of bits
    for index in range(program.steps[step, PROGRAM_START], program.steps[step, PROGRAM_STOP]):
        operation, operand = program.instructions[index, 0], program.instructions[index, 1]
        if operation == PUSH_TABLE:
            values = values << 1 | int64(program.type_tables[operand, atom_type])
        elif operation == APPLY_AND:
            values = values >> 1 & (values | -2)
        elif operation == APPLY_OR:
            values = values >> 1 | (values & 1)
        else:
            values = values << 1 | int64(scratch.pattern_matches[operand, atom] == (operation == PUSH_PATTERN))
    return values & 1 != 0


@inline
def _extend_match(
    graphs: AdjacencyLists,
    row: int,
    root: int,
    program: MatchProgram,
    pattern: int,
    scratch: MatchScratch,
    budget: int,
) -> tuple[bool, int]:
    """Return whether `pattern` matches with its first atom on `root`, and the remaining `budget`, which 0 exhausts."""
    atom_starts, atom_types, edge_starts, edges = graphs
    steps, stack, is_used = program.steps, scratch.stack, scratch.is_used
    atom_start, first_step = atom_starts[row], program.pattern_starts[pattern]
    step_count = program.pattern_starts[pattern + 1] - first_step
    stack[_MAPPED_ATOM, 0], is_used[root] = root, True
    depth, is_advancing = int64(1), True
    while 0 < depth < step_count and budget > 0:
        step = first_step + depth
        parent, closure, bond_mask = steps[step, PARENT], steps[step, CLOSURE], steps[step, BOND_MASK]
        if not is_advancing:
            cursor, cursor_stop = stack[_CURSOR, depth], stack[_CURSOR_STOP, depth]
        elif parent == NO_STEP:
            cursor, cursor_stop = int64(0), atom_starts[row + 1] - atom_start
        else:
            source = atom_start + stack[_MAPPED_ATOM, parent]
            cursor, cursor_stop = int64(edge_starts[source]), int64(edge_starts[source + 1])
        budget -= cursor_stop - cursor + 1
        is_advancing, target = False, int64(0)
        while cursor < cursor_stop and not is_advancing:
            target = cursor
            cursor += 1
            if parent != NO_STEP:
                edge = int64(edges[target])
                if not bond_mask >> (edge & (BOND_CODE_COUNT - 1)) & 1:
                    continue
                target = edge >> BOND_CODE_BITS
            if closure != NO_STEP:
                is_advancing = target == stack[_MAPPED_ATOM, closure]
            elif not is_used[target]:
                is_advancing = _is_atom_accepted(program, step, target, atom_types[atom_start + target], scratch)
        if is_advancing:
            stack[_MAPPED_ATOM, depth], stack[_CURSOR, depth], stack[_CURSOR_STOP, depth] = target, cursor, cursor_stop
            is_used[target] = True
            depth += 1
        else:
            depth -= 1
            if steps[first_step + depth, CLOSURE] == NO_STEP:
                is_used[stack[_MAPPED_ATOM, depth]] = False
    for position in range(depth):
        is_used[stack[_MAPPED_ATOM, position]] = False
    return depth == step_count, budget


@kernel
def match_molecules(
    graphs: AdjacencyLists,
    rows: Int64Array,
    program: MatchProgram,
    scratch: MatchScratch,
    budget: int,
    is_hit: NDArray[np.bool_],
) -> int:
    """Set `is_hit[i]`, which must be false, if the molecule `rows[i]` matches. Return the number of `rows` decided.

    That is less than their number if the search visited more than about `budget` atoms and edges.
    """
    query_pattern = len(program.pattern_starts) - 2
    for index in range(len(rows)):
        row = rows[index]
        atom_start = graphs.atom_starts[row]
        atom_count = graphs.atom_starts[row + 1] - atom_start
        for pattern in range(query_pattern + 1):
            root_step = program.pattern_starts[pattern]
            budget -= atom_count
            for root in range(atom_count):
                is_match = _is_atom_accepted(program, root_step, root, graphs.atom_types[atom_start + root], scratch)
                if is_match:
                    is_match, budget = _extend_match(graphs, row, root, program, pattern, scratch, budget)
                    if budget <= 0:
                        return index
                if pattern < query_pattern:
                    scratch.pattern_matches[pattern, root] = is_match
                elif is_match:
                    is_hit[index] = True
                    break
    return len(rows)
