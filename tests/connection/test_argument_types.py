"""Wrongly typed arguments and unknown keywords raise `UsageError`."""

import inspect
from typing import Any

import numpy as np
import pytest

from molclustdb.config.method_options import METHOD_OPTIONS
from molclustdb.connection import Connection
from molclustdb.errors import UsageError

METHOD_NAMES = [name for name in dir(Connection) if not name.startswith("_") and name != "close"]


@pytest.fixture
def db(store):
    return Connection(store)


@pytest.fixture
def unconnected():
    """A connection without a store, on which any call that reaches its operation fails."""
    return Connection(None)


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "message"),
    [
        ("register", ["C"], {"library": "a", "replace": "false"}, "`replace` must be True or False, got 'false'."),
        ("cluster", ["a"], {"threads": "2"}, "`threads` must be an integer or None, got '2'."),
        ("cluster", ["a"], {"threads": True}, "`threads` must be an integer or None, got True."),
        ("cluster", ["a"], {"similarity": [0.3]}, "`similarity` must be a number, 'auto' or None, got [0.3]."),
        ("search", [], {"library": "a", "file": 7}, "`file` must be a string, a path or None, got 7."),
        ("sql", [None], {}, "`query` must be a string, got None."),
        ("sql", ["SELECT %s", "a"], {}, "`parameters` must be a list, a dict or None, got 'a'."),
        ("tune", [["a", 7]], {}, "`library` must be a string or a list (each element a string), got ['a', 7]."),
        ("cluster", ["a"], {"simlarity": 0.3}, "Unknown option 'simlarity' for cluster(). Did you mean `similarity`?"),
        ("drop", [], {"force": True}, "Unknown option 'force' for drop(). Choose from: kind, name."),
    ],
)
def test_error_names_the_parameter(unconnected, name, arguments, keywords, message):
    with pytest.raises(UsageError) as error:
        getattr(unconnected, name)(*arguments, **keywords)
    assert str(error.value) == message


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_every_parameter_is_checked(unconnected, name):
    method = getattr(unconnected, name)
    with pytest.raises(UsageError, match="Unknown option"):
        method(unknown=1)
    for parameter in inspect.signature(method).parameters.values():
        if parameter.annotation is Any:
            continue
        for keyword in METHOD_OPTIONS if parameter.kind is parameter.VAR_KEYWORD else [parameter.name]:
            with pytest.raises(UsageError, match=f"`{keyword}` must be"):
                method(**{keyword: object()})


def test_numpy_values_and_iterators_are_accepted(db, tmp_path):
    db.register({"1": "CCO", "2": "CCCO", "3": "CCN", "4": "CCC"}, library=np.str_("a"), strict=np.True_, threads=1)
    assert db.withdraw("a", np.array([3])).withdrawn == 1
    assert db.withdraw("a", (compound for compound in ["4"])).withdrawn == 1
    hits = db.search(compound=np.int32(1), library="a", top=np.int64(5), similarity=np.float32(0.25), warm=False)
    assert hits["compound"] == ["1", "2"]
    assert db.search("CCO", library="a", out=tmp_path / "hits.csv", warm=0).rows == 2
