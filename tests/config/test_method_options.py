"""The declaration of the method options, and what is derived from it."""

from dataclasses import fields

import numpy as np
import pytest

from molclustdb.config.definition import Method, resolve_method
from molclustdb.config.fingerprints import KIND_DEFAULTS
from molclustdb.config.method_options import METHOD_OPTIONS, check_method_option
from molclustdb.errors import UsageError


def test_method_has_one_field_for_each_option():
    assert {field.name for field in fields(Method)} == METHOD_OPTIONS.keys()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("method", "Butina", "butina"),
        ("similarity", "AUTO", "auto"),
        ("similarity", "0.5", 0.5),
        ("refine", False, "off"),
        ("sigmas", 3, 3.0),
        ("neighbours", np.int64(5), 5),
        ("classic", np.True_, True),
    ],
)
def test_values_are_normalised(name, value, expected):
    actual = check_method_option(name, value)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("merge", "nearest", "Choose from: diameter, radius"),
        ("similarity", "off", "from 0 to 1"),
        ("sigmas", 21, "from 0 to 20"),
        ("branching_factor", 1, "from 2 to 10,000,000"),
        ("shared", -1, "at least 0"),
        ("classic", "false", "True or False"),
        ("simlarity", 0.3, "Unknown option"),
    ],
)
def test_invalid_values_are_rejected(name, value, message):
    with pytest.raises(UsageError, match=message):
        check_method_option(name, value)


def test_a_new_method_discards_the_stored_options_that_do_not_apply():
    stored = {"similarity": 0.3, "classic": True}
    method, explicit_options = resolve_method({"method": "butina"}, KIND_DEFAULTS["ecfp4"], stored)
    assert method == Method("butina", similarity=0.5, reorder=False, attach_singletons=False)
    assert explicit_options == {"method": "butina"}
