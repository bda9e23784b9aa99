"""The shell commands that reports and sweeps recommend."""

import shlex

import pytest

from molclustdb.report.commands import format_cluster_command


@pytest.mark.parametrize(
    ("clustering", "options", "expected_arguments"),
    [
        ("lib", {}, ["lib"]),
        ("lib", {"branching_factor": 50, "classic": True}, ["lib", "--branching-factor", "50", "--classic"]),
        ("lib", {"as_drawn": False, "classic": False}, ["lib", "--parent", "--no-classic"]),
        ("both", {"library": ["a", "b c"]}, ["both", "--library", "a", "--library", "b c"]),
        ("it's", {"where": "compound <> '$x'"}, ["it's", "--where", "compound <> '$x'"]),
        ("-lib", {"rebuild": True}, ["--rebuild", "--", "-lib"]),
    ],
)
def test_command_splits_into_expected_arguments(clustering, options, expected_arguments):
    assert shlex.split(format_cluster_command(clustering, options)) == ["molclustdb", "cluster", *expected_arguments]
