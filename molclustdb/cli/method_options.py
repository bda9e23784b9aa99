"""The command-line options of the clustering methods, generated from `config.method_options`."""

import inspect
from typing import Annotated

from typer import Option

from molclustdb.config.argument_types import Function
from molclustdb.config.method_options import METHOD_OPTIONS, OptionDeclaration


def add_method_options(command: Function) -> Function:
    """Replace `**options` in the signature that typer reads from `command` by one parameter for each method option."""
    signature = inspect.signature(command)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "options"]
    parameters += [_build_parameter(name, declaration) for name, declaration in METHOD_OPTIONS.items()]
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _build_parameter(name: str, declaration: OptionDeclaration) -> inspect.Parameter:
    # An option that takes words such as "auto" is passed on as text, which `check_method_option` parses.
    value_type = str if declaration.choices or declaration.value_type is None else declaration.value_type
    option = Option(metavar=declaration.info.metavar, help=declaration.description)
    annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
