"""Compile a user's condition, such as `mw < 450 AND pIC50 > 7`, to SQL over `molclust.compounds`.

PostgreSQL does the parsing. It reports the position of each name that it cannot resolve, and only those names are
replaced, so literals, comments, functions and the columns of subqueries keep their meaning. A property has no declared
type, so it gets the first of its possible types that PostgreSQL accepts in that position.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import psycopg
from psycopg import errors, sql

from molclustdb.config.computed_properties import PROPERTY_SETS, PropertySet
from molclustdb.db.queries.libraries import SERIAL_BITS, Library
from molclustdb.db.queries.numeric_values import build_numeric_value_sql
from molclustdb.db.queries.properties import PropertyProfile, find_properties
from molclustdb.db.session import Session, get_server_message
from molclustdb.db.user_sql import check_user_sql, get_failure_advice
from molclustdb.errors import InputError
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note

MAX_CONDITION_CHARS = 1_000_000
MAX_NAME_REFERENCES = 200  # each costs a round trip
MAX_LISTED_PROPERTIES = 100

_PARSE_PREFIX = "EXPLAIN SELECT FROM molclust.compounds WHERE false AND ("
_IDENTIFIER = r'"(?:[^"]|"")+"|(?:[A-Za-z_]|[^\x00-\x7f])(?:[\w$]|[^\x00-\x7f])*'
_REFERENCE_PATTERN = re.compile(rf"(?:(?P<qualifier>{_IDENTIFIER})\s*\.\s*)?(?P<name>{_IDENTIFIER})")
_STRING_COMPARISON_PATTERN = re.compile(r"\s*(?:=|<>|!=|(?:not\s+)?in\s*\()\s*'", re.IGNORECASE)
_SET_VIEW_PATTERN = re.compile(
    rf'(?:\b(?:from|join)\s|,)\s*"?molclust"?\."?({"|".join(PROPERTY_SETS)})\b', re.IGNORECASE
)
_SETS_BY_COLUMN = {column: each_set for each_set in PROPERTY_SETS.values() for column in each_set.public_columns}
_TYPE_ERRORS = (errors.UndefinedFunction, errors.DatatypeMismatch, errors.CannotCoerce, psycopg.DataError)


@dataclass(frozen=True)
class Condition:
    """A compiled condition. It is null for a compound that lacks a value, as in SQL.

    Attributes:
        sql: A parenthesised boolean expression over a relation named `compounds`, which has the columns of
            `molclust.compounds`. Each `%` is doubled, so it must be used in a query that has parameters.
        set_names: The computed sets that it reads. They must be computed before it is evaluated.
        parameter: The name of the parameter that it came from, for messages.
    """

    sql: str
    set_names: tuple[str, ...]
    parameter: str


def compile_condition(session: Session, libraries: Sequence[Library], text: str, parameter: str) -> Condition:
    """Compile `text` for the compounds of `libraries`, or raise `InputError`. `session` must be one for user SQL."""
    if len(text) > MAX_CONDITION_CHARS:
        raise InputError(
            f"{format_parameter(parameter)} is over {MAX_CONDITION_CHARS:,} characters. "
            "Put the ids in a table, and use IN."
        )
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise InputError(
            f"{format_parameter(parameter)} contains a NUL character or invalid Unicode. Check its encoding."
        )
    check_user_sql(session, text)
    return _ConditionCompiler(session, libraries, parameter).compile_text(text)


def build_condition_error(parameter: str, error: psycopg.Error, compound_label: str | None = None) -> InputError:
    """Describe the failure of the condition `parameter`, on the compound `compound_label` if one caused it."""
    if error.diag.source_function == "coerce_to_boolean":  # its message may name an AND that the user did not write
        return InputError(
            f"{format_parameter(parameter)} failed: it uses a value that is not true or false as a condition. "
            'Compare the value, as in "pIC50 > 7".'
        )
    if compound_label is None:
        advice = (
            'It must be one condition on molclust.compounds, such as "heavy_atoms < 40 AND pIC50 > 7". '
            "A name with spaces or punctuation needs double quotes."
        )
    elif isinstance(
        error, errors.InvalidTextRepresentation | errors.NumericValueOutOfRange | errors.InvalidParameterValue
    ):
        advice = (
            'To compare a property as a number, name it directly, as in "pIC50 > 7", '
            "or use molclust.to_number(properties -> 'pIC50')."
        )
    else:
        advice = "Correct the condition, or the compound's value."
    location = "" if compound_label is None else f" on {compound_label}"
    return InputError(
        f"{format_parameter(parameter)} failed{location}: {get_server_message(error)}. "
        f"{get_failure_advice(error) or advice}"
    )


class _ConditionCompiler:
    def __init__(self, session: Session, libraries: Sequence[Library], parameter: str) -> None:
        self._session = session
        self._parameter = parameter
        self._set_names: set[str] = set()
        self._noted_names: set[str] = set()
        library_ids = [library.library_id for library in libraries] or [0]
        self._key_range = min(library_ids) << SERIAL_BITS, ((max(library_ids) + 1) << SERIAL_BITS) - 1
        library_names = [library.name for library in libraries]
        self._compounds_query = sql.SQL("SELECT * FROM molclust.compounds WHERE library = ANY({})").format(
            library_names
        )

    def compile_text(self, text: str) -> Condition:
        self._set_names.update(name.lower() for name in _SET_VIEW_PATTERN.findall(text))
        error = self._find_error(text)
        reference_count = 0
        while error is not None:
            reference = _find_unresolved_reference(text, error)
            if reference is None:
                raise build_condition_error(self._parameter, error) from error
            reference_count += 1
            if reference_count > MAX_NAME_REFERENCES:
                raise InputError(
                    f"{format_parameter(self._parameter)} names properties over {MAX_NAME_REFERENCES} times. "
                    "Use IN for a list of values."
                )
            text, error = self._replace_reference(reference)
        return Condition(f"({text.replace('%', '%%')}\n)", tuple(sorted(self._set_names)), self._parameter)

    def _find_error(self, text: str) -> psycopg.Error | None:
        """Have the server analyse `text` without evaluating it, and return its first error."""
        connection = self._session.connection
        try:
            with connection.transaction():
                # A binary cursor uses the extended protocol, which allows only one statement.
                connection.cursor(binary=True).execute(f"{_PARSE_PREFIX}{text}\n)", prepare=False)
        except psycopg.Error as error:
            if connection.broken:
                raise
            return error
        return None

    def _replace_reference(self, reference: re.Match[str]) -> tuple[str, psycopg.Error | None]:
        """Return the text with `reference` replaced, and its next error. If no type fits, the latest error is best."""
        attempts = []
        for expression in self._generate_expressions(reference):
            text = f"{reference.string[: reference.start()]}({expression}){reference.string[reference.end() :]}"
            error = self._find_error(text)
            if not isinstance(error, _TYPE_ERRORS):
                return text, error
            attempts.append((text, error))
        return min(attempts, key=lambda attempt: len(attempt[0]) - _get_error_index(attempt[1]))

    def _generate_expressions(self, reference: re.Match[str]) -> Iterator[str]:
        """Yield the SQL for `reference` in each of its possible types, the preferred one first."""
        name = _unquote_identifier(reference["name"])
        computed_set = _SETS_BY_COLUMN.get(name.lower())
        qualifier = _get_qualifier(reference)
        if qualifier in PROPERTY_SETS:
            if computed_set is not PROPERTY_SETS[qualifier]:
                raise self._build_unknown_name_error(reference[0])
            profile = None
        else:
            profile = self._find_property(name, is_quoted=reference["name"].startswith('"'))
        if profile:
            is_string_comparison = bool(_STRING_COMPARISON_PATTERN.match(reference.string, reference.end()))
            yield from self._generate_property_expressions(profile, is_string_comparison)
        elif computed_set:
            self._set_names.add(computed_set.name)
            yield (
                f"SELECT computed.{name.lower()} FROM molclust.{computed_set.table} computed "
                "WHERE computed.compound_key = compounds.compound_key"
            )
        elif name.lower() in self._view_columns:
            yield f"compounds.{name.lower()}"
        else:
            raise self._build_unknown_name_error(name)

    def _find_property(self, name: str, is_quoted: bool) -> PropertyProfile | None:
        """Return the property that `name` means, or None. An exact spelling takes precedence over another case."""
        profiles = [profile for profile in self._profiles if profile.key == name]
        if not profiles and (is_quoted or name not in _SETS_BY_COLUMN):
            profiles = [profile for profile in self._profiles if profile.key.casefold() == name.casefold()]
        if len(profiles) > 1:
            raise InputError(
                f"In {format_parameter(self._parameter)}, {name} could mean any of the properties "
                f"{', '.join(_quote_name(profile.key) for profile in profiles)}. Spell it exactly."
            )
        computed_set = _SETS_BY_COLUMN.get(name.lower())
        if computed_set and not is_quoted and name not in self._noted_names:
            self._noted_names.add(name)
            self._check_shadowed_name(name, computed_set, profiles[0] if profiles else None)
        return profiles[0] if profiles else None

    def _check_shadowed_name(self, name: str, computed_set: PropertySet, profile: PropertyProfile | None) -> None:
        """Say whether `name` means a property or a computed column. Raise if only some compounds have the property."""
        key = next((other.key for other in self._profiles if other.key.lower() == name.lower()), None)
        if key is None:
            return
        key = profile.key if profile else key
        advice = f'Write "{key}" for the property, or {computed_set.name}.{name.lower()} for the computed column.'
        if profile and self._has_compound(f"coalesce(properties -> {self._quote_literal(key)}, 'null') = 'null'"):
            raise InputError(
                f"In {format_parameter(self._parameter)}, {name} is ambiguous, because only some compounds have a "
                f"property of that name. {advice}"
            )
        log_note(f"{name} means the {'property' if profile else 'computed column'}. {advice}")

    def _generate_property_expressions(self, profile: PropertyProfile, is_string_comparison: bool) -> Iterator[str]:
        key_sql = self._quote_literal(profile.key)
        text = f"compounds.properties ->> {key_sql}"
        boolean = (
            f"CASE WHEN lower({text}) IN ('true', 'yes', 't', 'y', '1', '1.0') THEN true "
            f"WHEN lower({text}) IN ('false', 'no', 'f', 'n', '0', '0.0') THEN false END"
        )
        number = build_numeric_value_sql("compounds", key_sql, self._key_range)
        if profile.has_booleans:
            number = f"coalesce({number}, ({boolean})::integer)"
        if profile.has_text and (is_string_comparison or not (profile.has_numbers or profile.has_booleans)):
            preferred = text
        else:
            preferred = number if profile.has_numbers else boolean
        yield preferred
        # A type that none of the values has would silently match nothing.
        for expression in (number, boolean, text) if profile.max_magnitude <= 1 else (number, text):
            if expression is not preferred and self._has_compound(f"({expression}) IS NOT NULL"):
                yield expression

    def _has_compound(self, condition: str) -> bool:
        query = sql.SQL("SELECT FROM ({}) compounds WHERE {} LIMIT 1").format(self._compounds_query, sql.SQL(condition))
        return self._session.connection.execute(query, prepare=False).rowcount > 0

    def _quote_literal(self, text: str) -> str:
        return f"{sql.Literal(text).as_string(self._session.connection)}::text"

    @cached_property
    def _profiles(self) -> list[PropertyProfile]:
        return find_properties(self._session, self._compounds_query)

    @cached_property
    def _view_columns(self) -> list[str]:
        return self._session.fetch_table("SELECT * FROM molclust.compounds LIMIT 0").columns

    def _build_unknown_name_error(self, name: str) -> InputError:
        property_names = [_quote_name(profile.key) for profile in self._profiles[:MAX_LISTED_PROPERTIES]]
        if len(self._profiles) > MAX_LISTED_PROPERTIES:
            property_names.append("...")
        return InputError(
            f"{format_parameter(self._parameter)} failed: there is no property or column named {name!r:.80}. "
            f"Properties: {', '.join(property_names) or 'none'}. Columns: {', '.join(self._view_columns)}. "
            f"Computed columns: {', '.join(_SETS_BY_COLUMN)}. A text value needs single quotes."
        )


def _find_unresolved_reference(text: str, error: psycopg.Error) -> re.Match[str] | None:
    """Return the column reference in `text` that `error` is about, if it may name a property or a computed column."""
    index = _get_error_index(error)
    reference = _REFERENCE_PATTERN.match(text, index) if index >= 0 else None
    if reference is None:
        return None
    if isinstance(error, errors.UndefinedColumn) and _get_qualifier(reference) in (None, "compounds"):
        return reference
    return (
        reference if isinstance(error, errors.UndefinedTable) and _get_qualifier(reference) in PROPERTY_SETS else None
    )


def _get_error_index(error: psycopg.Error) -> int:
    """Return the index in the condition of the character that `error` points to. It is negative if there is none."""
    return int(error.diag.statement_position or 0) - 1 - len(_PARSE_PREFIX)


def _get_qualifier(reference: re.Match[str]) -> str | None:
    return reference["qualifier"] and _unquote_identifier(reference["qualifier"]).lower()


def _unquote_identifier(identifier: str) -> str:
    return identifier[1:-1].replace('""', '"') if identifier.startswith('"') else identifier


def _quote_name(name: str) -> str:
    """Return `name` as a user must type it, unless it is a reserved word."""
    return name if name.isidentifier() else '"' + name.replace('"', '""') + '"'
