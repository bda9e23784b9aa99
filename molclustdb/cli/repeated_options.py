"""Refuse an option that is given twice but takes one value. The parser alone would silently keep the last."""

from collections import Counter
from typing import Any

import typer
from typer.core import TyperGroup


class RepeatCheckingGroup(TyperGroup):
    """The root command. It checks the arguments of each subcommand, at any depth, before they are parsed."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        _check_repeated_options(ctx, name, command, arguments)
        return name, command, arguments


def _check_repeated_options(parent_context: Any, name: str | None, command: Any, arguments: list[str]) -> None:
    if command is None:
        return
    # Resilient parsing leaves all other usage errors to the real parse.
    context = command.context_class(command, parent=parent_context, info_name=name, resilient_parsing=True)
    _, remaining_arguments, parameters = command.make_parser(context).parse_args(list(arguments))
    for parameter, count in Counter(parameters).items():
        if count > 1 and not _is_repeatable(parameter):
            raise typer.BadParameter(f"it takes one value, but was given {count} times.", context, parameter)
    if isinstance(command, TyperGroup) and remaining_arguments:
        subcommand_name, *subcommand_arguments = remaining_arguments
        subcommand = command.get_command(context, subcommand_name)
        _check_repeated_options(context, subcommand_name, subcommand, subcommand_arguments)


def _is_repeatable(option: Any) -> bool:
    """Return whether `option` collects its values, or is a flag without a negative form."""
    return option.multiple or (option.is_flag and not option.secondary_opts)
