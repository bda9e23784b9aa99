"""The shell commands that reports and sweeps recommend."""

import shlex
from collections.abc import Mapping

NEGATED_FLAGS = {"as_drawn": "--parent", "classic": "--no-classic"}


def format_cluster_command(clustering: str, options: Mapping[str, object]) -> str:
    """Return the quoted `molclustdb cluster` command for `clustering`. `options` is keyed by Python parameter name."""
    arguments = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            arguments.append(flag if value else NEGATED_FLAGS[name])
        else:
            for item in value if isinstance(value, list) else [value]:
                arguments += flag, str(item)
    # After "--", a name that starts with a hyphen is not parsed as an option.
    arguments = [*arguments, "--", clustering] if clustering.startswith("-") else [clustering, *arguments]
    return shlex.join(["molclustdb", "cluster", *arguments])
