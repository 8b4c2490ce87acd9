"""Turn the text of `task.toml` into a `TaskConfig`, with the line of any mistake."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec

from seatrial.errors import TaskError
from seatrial.tasks.config import Artifact, BadValue, Table, TaskConfig, require
from seatrial.tasks.source import Key, TomlFile
from seatrial.tasks.spellings import LEGACY_KEYS, respell

_BUILD_TIMEOUT = "build_timeout_sec"
_TOML_WORDS = {" | null": "", "`object`": "`table`", "Object missing": "missing"}


class _Field(NamedTuple):
    """What a key's annotation says."""

    table: type[Table] | None
    choices: tuple[str, ...]
    is_text: bool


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
            if field := fields.get(name):
                _check(name, value, field)
                if field.table:
                    yield from _prepare_children(toml, field.table, value, (*key, name))
            elif name not in known and (meant := nearest(name, known, 0.75)):
                yield toml.problem((*key, name), f"unknown key, ignored; did you mean {meant}?")
    except BadValue as error:
        raise TaskError(toml.problem(key + error.key, str(error))) from None


def _prepare_children(toml: TomlFile, kind: type[Table], value: Any, key: Key) -> Iterator[str]:
    if not isinstance(value, list):
        yield from _prepare(toml, kind, value, key)
        return
    for index, item in enumerate(value):
        if kind is Artifact and isinstance(item, str):
            value[index] = {"source": item}
        yield from _prepare(toml, kind, value[index], (*key, index))


def _check(name: str, value: Any, field: _Field) -> None:
    """Rules for which msgspec has no check, or a message that omits the key or the choices."""
    if field.choices and value not in field.choices:
        raise BadValue(f"{value!r} is not one of {', '.join(field.choices)}", name)
    if name in ("env", "headers") and isinstance(value, dict):
        for entry, text in value.items():
            require(re.fullmatch("[^=\0]+", entry), "not a valid name", name, entry)
            require(isinstance(text, str), "must be a string; put it in quotes", name, entry)
            require("\0" not in text, "must not contain a NUL character", name, entry)
    elif isinstance(value, str):
        require("\0" not in value, "must not contain a NUL character", name)
        # msgspec would read this as "no limit".
        require(field.is_text or value.lower() != "null", "TOML has no null; leave it out", name)


@cache
def _fields(kind: type[Table]) -> dict[str, _Field]:
    return {field.name: _describe(field.type) for field in msgspec.structs.fields(kind)}


def _describe(annotation: Any) -> _Field:
    types = [annotation]
    for each in types:  # It grows to all that the annotation mentions.
        types += get_args(each)
    tables = (each for each in types if isinstance(each, type) and issubclass(each, Table))
    choices = (get_args(each) for each in types if get_origin(each) is Literal)
    return _Field(next(tables, None), next(choices, ()), str in types)
