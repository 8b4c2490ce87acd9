"""Turn the text of `task.toml` into a `TaskConfig`, with the line of any mistake."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, get_args, get_origin

import msgspec

from seatrial.errors import TaskError
from seatrial.tasks.config import Artifact, BadValue, Table, TaskConfig, require
from seatrial.tasks.source import Key, TomlFile
from seatrial.tasks.spellings import LEGACY_KEYS, respell

_BUILD_TIMEOUT = "build_timeout_sec"
_TOML_WORDS = {" | null": "", "`object`": "`table`", "Object missing": "missing"}


def parse_config(toml: TomlFile) -> tuple[TaskConfig, list[str]]:
    """The configuration, and warnings about keys that have no effect."""
    data = toml.parse()
    warnings = list(_prepare(toml, TaskConfig, data, ()))
    try:
        config = msgspec.convert(data, TaskConfig, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).rpartition(" - at `$")
        parts = re.findall(r"\w+", place) if cause else []
        key: Key = tuple(int(part) if part.isdigit() else part for part in parts)
        if isinstance(error.__cause__, BadValue):
            raise TaskError(toml.problem(key + error.__cause__.key, str(error.__cause__))) from None
        for python_word, toml_word in _TOML_WORDS.items():
            cause = cause.replace(python_word, toml_word)
        raise TaskError(toml.problem(key, cause[:1].lower() + cause[1:])) from None
    # Only the raw table tells an absent build timeout, which is inherited, from the default.
    verifiers = [config.verifier, *(step.verifier for step in config.steps)]
    for verifier, raw in zip(verifiers, (data, *data.get("steps", ())), strict=True):
        if (own := verifier.environment) and _BUILD_TIMEOUT not in raw["verifier"]["environment"]:
            msgspec.structs.force_setattr(own, _BUILD_TIMEOUT, config.environment.build_timeout_sec)
    return config, warnings


def nearest(word: str, choices: list[str], cutoff: float) -> str | None:
    from difflib import get_close_matches  # Needed only after a mistake.

    return next(iter(get_close_matches(word.lower(), choices, 1, cutoff)), None)


def _prepare(toml: TomlFile, kind: type[Table], table: Any, key: Key) -> Iterator[str]:
    """Respell `table` and the tables in it, in place. Yields warnings."""
    if not isinstance(table, dict):
        return
    fields = _fields(kind)
    known = [*fields, *LEGACY_KEYS.get(kind, ())]
    try:
        for name, warning in respell(kind, table):
            yield toml.problem((*key, name), warning)
        for name, value in table.items():
            if name in fields:
                _check(name, value, fields[name])
                yield from _prepare_children(toml, fields[name], value, (*key, name))
            elif name not in known and (meant := nearest(name, known, 0.75)):
                yield toml.problem((*key, name), f"unknown key, ignored; did you mean {meant}?")
    except BadValue as error:
        raise TaskError(toml.problem(key + error.key, str(error))) from None


def _prepare_children(toml: TomlFile, types: list[Any], value: Any, key: Key) -> Iterator[str]:
    for kind in types:
        if not (isinstance(kind, type) and issubclass(kind, Table)):
            continue
        if not isinstance(value, list):
            yield from _prepare(toml, kind, value, key)
            continue
        for index, item in enumerate(value):
            if kind is Artifact and isinstance(item, str):
                value[index] = {"source": item}
            yield from _prepare(toml, kind, value[index], (*key, index))


def _check(name: str, value: Any, types: list[Any]) -> None:
    """Rules for which msgspec has no check, or a message that omits the key or the choices."""
    for kind in types:
        if get_origin(kind) is Literal:
            choices = get_args(kind)
            require(value in choices, f"{value!r} is not one of {', '.join(choices)}", name)
    if name in ("env", "headers") and isinstance(value, dict):
        for entry, text in value.items():
            require(re.fullmatch("[^=\0]+", entry), "not a valid name", name, entry)
            require(isinstance(text, str), "must be a string; put it in quotes", name, entry)
            require("\0" not in text, "must not contain a NUL character", name, entry)
    elif isinstance(value, str):
        require("\0" not in value, "must not contain a NUL character", name)
        # msgspec would read this as "no limit".
        require(str in types or value.lower() != "null", "TOML has no null; leave it out", name)


@cache
def _fields(kind: type[Table]) -> dict[str, list[Any]]:
    """Each key of a table, with every type that its annotation mentions."""

    def mentioned(hint: Any) -> list[Any]:
        return [hint, *(inner for argument in get_args(hint) for inner in mentioned(argument))]

    return {field.name: mentioned(field.type) for field in msgspec.structs.fields(kind)}
