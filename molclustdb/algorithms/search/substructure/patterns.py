"""Queries as graphs of predicates. Negation occurs only in the leaves of a predicate."""

from typing import NamedTuple, TypeAlias


class FieldTest(NamedTuple):
    """Whether the `field` of an atom code is from `minimum` to `maximum`, or with `is_negated` outside that range."""

    field: tuple[int, int]
    minimum: int
    maximum: int
    is_negated: bool


class Junction(NamedTuple):
    """The conjunction or the disjunction of `operands`."""

    is_conjunction: bool
    operands: tuple["Predicate", ...]


class Recursion(NamedTuple):
    """Whether `pattern` has a match that starts at the atom, or with `is_negated` has none."""

    pattern: "Pattern"
    is_negated: bool


Predicate: TypeAlias = FieldTest | Junction | Recursion
ANY_ATOM = Junction(True, ())


class PatternBond(NamedTuple):
    first_atom: int
    second_atom: int
    code_mask: int  # has a bit for each bond code that matches


class Pattern(NamedTuple):
    """A query graph. Unless `is_exact`, it is a relaxation: it matches all hits of the query, and perhaps more."""

    atoms: tuple[Predicate, ...]
    bonds: tuple[PatternBond, ...]
    is_exact: bool
