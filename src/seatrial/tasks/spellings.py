"""Rewrite the legacy and shorthand spellings in a raw `task.toml` table to the current ones."""

from collections.abc import Iterator
from typing import Any

import msgspec

from seatrial.tasks.config import (
    Artifact,
    BadValue,
    EnvironmentConfig,
    McpServer,
    Table,
    TaskConfig,
    require,
)

LEGACY_KEYS: dict[type[Table], tuple[str, ...]] = {
    TaskConfig: ("version",),
    EnvironmentConfig: ("memory", "storage", "allow_internet"),
}
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}


def respell(kind: type[Table], table: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Change `table` in place. Yields a key and a warning for each value that is dropped."""
    if kind is TaskConfig and "version" in table and "schema_version" not in table:
        require(isinstance(table["version"], str), 'must be in quotes, as in "1.0"', "version")
        table["schema_version"] = table["version"]
    elif kind is McpServer and table.get("transport") == "http":
        table["transport"] = "streamable-http"
    elif kind is Artifact and table.get("destination") == "":
        del table["destination"]
    elif kind is EnvironmentConfig:
        if isinstance(table.get("os"), str):
            table["os"] = table["os"].lower()
        if "allow_internet" in table:
            yield from _respell_allow_internet(table)
        for name in ("memory", "storage"):
            if isinstance(table.get(name), str):
                _respell_size(table, name)
            elif name in table:
                yield name, f'ignored, as it is not a size such as "2G"; use {name}_mb'


def _respell_allow_internet(table: dict[str, Any]) -> Iterator[tuple[str, str]]:
    try:
        allowed = msgspec.convert(table["allow_internet"], bool, strict=False)
    except msgspec.ValidationError:
        raise BadValue("must be true or false", "allow_internet") from None
    mode = "public" if allowed else "no-network"
    if not {"allowed_hosts", "denied_hosts"} & table.keys():
        table.setdefault("network_mode", mode)
    if table.get("network_mode", "public") != mode:
        yield "allow_internet", "ignored, as this table sets network_mode or allowed_hosts"


def _respell_size(table: dict[str, Any], name: str) -> None:
    size = table[name].strip().upper()
    try:
        megabytes = int(float(size[:-1]) * _MEGABYTES[size[-1]])
    except (ValueError, LookupError, OverflowError):
        raise BadValue(f'{table[name]!r} is not a size such as "2G" or "512M"', name) from None
    require(0 <= megabytes <= 10**12 and (megabytes or name == "storage"), "out of range", name)
    current = table.setdefault(f"{name}_mb", megabytes)
    require(current == megabytes, f"is {megabytes} MB, but {name}_mb is {current!r}", name)
