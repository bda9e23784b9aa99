"""Each option of each command accumulates its values or is rejected when it is given twice."""

import pytest
import typer
from typer.main import get_command
from typer.testing import CliRunner

from molclustdb.cli.app import app

ROOT_COMMAND = get_command(app)


def list_options(command, path=()):
    """Yield `(command path, option)` for each option of the subcommands of `command`, at any depth."""
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from (((*path, name), option) for option in subcommand.params if option.param_type_name == "option")
        yield from list_options(subcommand, (*path, name))


def resolve_arguments(*arguments):
    return ROOT_COMMAND.resolve_command(typer.Context(ROOT_COMMAND), list(arguments))


def test_every_repeated_option_is_accumulated_or_rejected():
    options = list(list_options(ROOT_COMMAND))
    assert {("db", "start"), ("search",)} <= {path for path, _ in options}
    for path, option in options:
        flag = option.opts[0]
        if option.multiple:
            _, command, arguments = resolve_arguments(*path, flag, "1", flag, "2")
            context = command.make_context(path[-1], arguments, resilient_parsing=True)
            assert list(map(str, context.params[option.name])) == ["1", "2"], (path, flag)
        elif option.is_flag and not option.secondary_opts:
            resolve_arguments(*path, flag, flag)
        else:
            arguments = [flag, option.secondary_opts[0]] if option.is_flag else [flag, "1", f"{flag}=2"]
            with pytest.raises(typer.BadParameter, match="given 2 times") as error:
                resolve_arguments(*path, *arguments)
            assert flag in error.value.format_message()


def test_repeated_option_is_a_usage_error():
    result = CliRunner().invoke(app, ["cluster", "a", "--where", "true", "--where", "false"])
    assert result.exit_code == 2
    assert "'--where': it takes one value, but was given 2 times" in result.output


def test_value_that_looks_like_an_option_is_not_counted():
    assert resolve_arguments("cluster", "--where", "--where", "--", "--where")[0] == "cluster"
