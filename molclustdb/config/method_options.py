"""The declaration of each option of the clustering methods.

Validation, the constant defaults, the keywords and docstrings of `Connection.cluster` and of the array functions, and
the options of `molclustdb cluster` are all derived from the `TypedDict`s here. To add an option, declare it here and
give `definition.Method` a field for its resolved value.
"""

import inspect
import textwrap
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, Unpack, get_args, get_origin

from molclustdb.config.argument_types import Function
from molclustdb.config.validation import check_boolean, check_choice, check_integer, check_number
from molclustdb.errors import UsageError

MethodName = Literal["bitbirch", "butina", "jarvis-patrick", "leiden"]
MergeCriterion = Literal["diameter", "radius", "tolerance-diameter", "tolerance-radius", "tolerance-legacy"]


class OptionInfo(NamedTuple):
    """The help text, range and default of an option. `default` is None if it depends on other settings."""

    help: str
    metavar: str | None = None
    minimum: int = 0
    maximum: int | None = None
    default: object = None


class CommonOptions(TypedDict, total=False):
    """The options that select the method, or that several methods use."""

    method: Annotated[MethodName | None, OptionInfo("The clustering method.", "M", default="bitbirch")]
    similarity: Annotated[
        float | Literal["auto"] | None,
        OptionInfo("The similarity threshold, from 0 to 1. BitBIRCH also takes auto, its default.", "auto|S", 0, 1),
    ]
    refine: Annotated[
        float | Literal["off", False] | None,
        OptionInfo("The minimum similarity of a member to its subcluster's centre, or off.", "S|off", 0, 1),
    ]


class BitBirchOptions(TypedDict, total=False):
    """The options that only BitBIRCH uses."""

    sigmas: Annotated[
        float | None,
        OptionInfo("BitBIRCH: the automatic threshold is iSIM plus this many standard deviations.", "X", 0, 20, 3.5),
    ]
    merge: Annotated[
        MergeCriterion | None, OptionInfo("BitBIRCH: the merge criterion.", "CRITERION", default="diameter")
    ]
    tolerance: Annotated[float | None, OptionInfo("BitBIRCH: the tolerance of a tolerance criterion.", "T", 0, 1, 0.05)]
    fixed_tolerance: Annotated[
        bool | None, OptionInfo("BitBIRCH: do not reduce the tolerance as a cluster grows.", default=False)
    ]
    classic: Annotated[
        bool | None, OptionInfo("BitBIRCH: use the published tree, in registration order.", default=False)
    ]
    branching_factor: Annotated[
        int | None, OptionInfo("BitBIRCH: the maximum entries in a node of the classic tree.", "N", 2, 10_000_000, 1024)
    ]
    recluster: Annotated[
        int | None, OptionInfo("BitBIRCH: the maximum number of rounds that merge whole clusters.", "N", 0, 1000)
    ]
    recluster_sigmas: Annotated[
        float | None,
        OptionInfo("BitBIRCH: raise the threshold by this many standard deviations in each round.", "X", 0, 20, 0.0),
    ]
    recluster_merge: Annotated[
        MergeCriterion | None, OptionInfo("BitBIRCH: the merge criterion of the reclustering rounds.", "CRITERION")
    ]
    break_largest: Annotated[
        int | None, OptionInfo("BitBIRCH: first dissolve this many of the largest clusters.", "N", default=0)
    ]


class ButinaOptions(TypedDict, total=False):
    """The options that only Butina uses."""

    distance: Annotated[float | None, OptionInfo("Butina: the threshold as a distance, as in RDKit.", "D", 0, 1)]
    reorder: Annotated[bool | None, OptionInfo("Butina: recount the neighbours after each cluster.", default=False)]
    attach_singletons: Annotated[
        bool | None, OptionInfo("Butina: move each false singleton to its nearest centre.", default=False)
    ]


class NeighbourGraphOptions(TypedDict, total=False):
    """The options of Jarvis-Patrick and Leiden, which link each compound to its nearest neighbours."""

    neighbours: Annotated[
        int | None, OptionInfo("Jarvis-Patrick and Leiden: the length of each neighbour list.", "K", 1, 1000)
    ]
    shared: Annotated[int | None, OptionInfo("Jarvis-Patrick: the minimum number of shared neighbours.", "KMIN")]
    resolution: Annotated[
        float | None,
        OptionInfo(
            "Leiden: the minimum density of links in a cluster. A higher one gives smaller clusters.", "R", 0, 1, 0.002
        ),
    ]


class MethodOptions(CommonOptions, BitBirchOptions, ButinaOptions, NeighbourGraphOptions, total=False):
    """The options of all methods. None is equivalent to omitting an option."""


class OptionDeclaration(NamedTuple):
    """The parts of an option's annotation. `value_type` is None if the option takes only its `choices`."""

    value_type: type | None
    choices: tuple[str, ...]
    info: OptionInfo

    @property
    def description(self) -> str:
        """The help text, followed by the choices and the default."""
        sentences = [self.info.help]
        if self.value_type is None:
            sentences.append(f"One of: {', '.join(self.choices)}.")
        if self.info.default is not None and self.value_type is not bool:
            sentences.append(f"Default: {self.info.default}.")
        return " ".join(sentences)


def _parse_annotation(annotation: Any) -> OptionDeclaration:
    union, info = get_args(annotation)
    members = get_args(union)
    value_type = next((member for member in members if member in (bool, int, float)), None)
    literals = [value for member in members if get_origin(member) is Literal for value in get_args(member)]
    return OptionDeclaration(value_type, tuple(value for value in literals if isinstance(value, str)), info)


METHOD_OPTIONS = {name: _parse_annotation(annotation) for name, annotation in MethodOptions.__annotations__.items()}


def check_method_option(name: str, value: Any) -> Any:
    """Return the normalised `value` of the option `name`, or raise `UsageError`."""
    if name not in METHOD_OPTIONS:
        raise UsageError(f"Unknown option {name!r}. Choose from: {', '.join(METHOD_OPTIONS)}.")
    value_type, choices, info = METHOD_OPTIONS[name]
    if value is False and "off" in choices:
        return "off"
    if value_type is None or str(value).lower() in choices:
        return check_choice(name, value, choices)
    if value_type is bool:
        return check_boolean(name, value)
    if value_type is int:
        return check_integer(name, value, info.minimum, info.maximum)
    assert info.maximum is not None, f"{name} must declare a maximum"
    return check_number(name, value, info.minimum, info.maximum)


def get_declared_defaults(options_type: type) -> dict[str, Any]:
    """Return the declared default of each option in `options_type`, which is one of the `TypedDict`s above."""
    return {name: METHOD_OPTIONS[name].info.default for name in options_type.__annotations__}


def document_method_options(function: Function) -> Function:
    """Append the options in `**options: Unpack[...]` to the docstring of `function`, which must end with `Args`."""
    annotation = function.__annotations__["options"]
    assert get_origin(annotation) is Unpack
    entries = [
        textwrap.fill(
            f"{name}: {METHOD_OPTIONS[name].description}", 112, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        for name in get_args(annotation)[0].__annotations__
    ]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", *entries])
    return function
