"""The command-line spelling of Python parameters in messages, read from the commands' own declarations."""

import shlex
from collections.abc import Iterator
from typing import Any

from molclustdb.parameter_names import format_python_parameter


def format_flag(root_command: Any, command_name: str | None, name: str, value: object) -> str:
    """Return the flag or positional argument for the parameter `name`, with `value` unless that is None.

    The running command, `command_name`, takes precedence: `clustering` is CLUSTERING in `report` and `--clustering` in
    `pick`. A parameter that no command has keeps its Python spelling.
    """
    parameter = find_parameter(root_command, command_name, name)
    if parameter is None:
        return format_python_parameter(name, value)
    if parameter.param_type_name == "argument":
        flag = (parameter.metavar or name.upper()).strip("[].")
    else:
        flag = parameter.opts[0]
    if value is None or value is True:
        return flag
    if value is False:
        return parameter.secondary_opts[0] if parameter.secondary_opts else f"no {flag}"
    return f"{flag} {shlex.quote(str(value))}"


def find_parameter(root_command: Any, command_name: str | None, name: str) -> Any:
    """Return the parameter `name` of the command `command_name`, else of any command, else None."""
    candidates = list(_iter_parameters(root_command.commands[command_name])) if command_name else []
    candidates += sorted(_iter_parameters(root_command), key=lambda parameter: parameter.param_type_name != "option")
    return next((parameter for parameter in candidates if parameter.name == name), None)


def _iter_parameters(command: Any) -> Iterator[Any]:
    yield from command.params
    for subcommand in getattr(command, "commands", {}).values():
        yield from _iter_parameters(subcommand)
