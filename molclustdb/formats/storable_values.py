"""Convert ids and properties to values that PostgreSQL can store: no NUL, no lone surrogate and no NaN."""

import hashlib
import math
import re
from typing import Any

import orjson

from molclustdb.formats.records import Record, Scalar

MAX_ID_CHARS = 500  # at four bytes per character, this still fits in a B-tree index entry
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")


def replace_unstorable_characters(text: str) -> str:
    """Replace each NUL and lone surrogate in `text` with U+FFFD."""
    return _UNSTORABLE_CHARACTER.sub("\ufffd", text)


def get_id_rejection_reason(compound_id: str) -> str | None:
    """Return the reason why `compound_id` cannot be stored, or None if it is valid."""
    if len(compound_id) > MAX_ID_CHARS:
        return f"the id has {len(compound_id):,} characters, and the limit is {MAX_ID_CHARS}"
    if not compound_id.isprintable() and _UNSTORABLE_CHARACTER.search(compound_id):
        return "the id contains a NUL or a broken character"
    return None


def derive_compound_id(content: bytes) -> str:
    """Hash `content`, a canonical SMILES or a fingerprint, into an id for a record that has none."""
    return "MC-" + hashlib.blake2b(content, digest_size=10).hexdigest()


def encode_properties(properties: dict[str, Scalar]) -> bytes:
    """Encode `properties` as a JSON object. Omit missing values, so that they never overwrite stored ones."""
    try:
        encoded = orjson.dumps(properties)
        if b":null" not in encoded and b"\\u0000" not in encoded:
            return encoded
    except TypeError:
        pass  # a lone surrogate, or an integer of more than 64 bits
    converted = ((replace_unstorable_characters(key), _to_storable_value(value)) for key, value in properties.items())
    return orjson.dumps({key: value for key, value in converted if value is not None})


def create_record_from_json(
    number: int, compound_id: str, smiles: str, properties_json: str, rejection_reason: str | None = None
) -> Record:
    """Build a record from a database row. Reject it if `properties_json` has a number that overflows a float."""
    try:
        properties = orjson.loads(properties_json)
    except orjson.JSONDecodeError:
        return Record(number, compound_id, smiles, {}, rejection_reason or "a property is too large a number")
    if '"NaN"' in properties_json:  # PostgreSQL converts a NaN to this JSON string
        properties = {name: value for name, value in properties.items() if value != "NaN"}
    return Record(number, compound_id, smiles, properties, rejection_reason)


def _to_storable_value(value: Any) -> Scalar:
    """Convert NaN to None, and an infinity or an integer of more than 64 bits to text."""
    if isinstance(value, str):
        return replace_unstorable_characters(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        return str(value)
    return value
