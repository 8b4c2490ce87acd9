"""Resolve `${VAR}` and `${VAR:-default}` from the host variables that the user allowed."""

import os
import re
from collections.abc import Collection, Mapping

from seatrial.tasks.source import Key, TomlFile

_REFERENCE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


class Variables(dict[str, str]):
    """Values may be secrets, so the repr has only the names."""

    def __repr__(self) -> str:
        return f"Variables({', '.join(self)})"


def resolve(
    env: Mapping[str, str], allowed: Collection[str], toml: TomlFile, table: Key
) -> tuple[Variables, list[str]]:
    """The variables that have a value, and a problem for each that has none."""
    resolved, problems = Variables(), []
    for name, value in env.items():
        reference = _REFERENCE.fullmatch(value)
        if reference is None:
            resolved[name] = value
            continue
        wanted, default = reference.groups()
        found = os.environ.get(wanted, default) if wanted in allowed else default
        if found is not None:
            resolved[name] = found
            continue
        remedy = ", which is not set" if wanted in allowed else f"; pass --allow-env {wanted}"
        cause = f"needs the host variable {wanted}{remedy}"
        problems.append(toml.problem((*table, "env", name), cause))
    return resolved, problems
