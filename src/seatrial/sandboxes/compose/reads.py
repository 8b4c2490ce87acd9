"""The files that Compose would read for a task. Its merged model no longer names them."""

import json
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from seatrial.errors import UsageError
from seatrial.sandboxes.compose.program import Compose, plain


async def interpolate(
    compose: Compose, texts: list[str], env_files: Sequence[Path] = ()
) -> list[str]:
    """By Compose itself, which knows the `.env` file and its own syntax."""
    if not any("$" in text for text in texts):
        return texts
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"services": {"any": {"image": "any"}}, "x-texts": texts}, file)
        file.flush()
        return list(map(plain, (await compose.merge([Path(file.name)], env_files))["x-texts"]))


async def files_read(
    compose: Compose, file: Path, base: Path, env_files: Sequence[Path], seen: set[Path]
) -> AsyncIterator[Path]:
    """`file` and all that it leads to, each before it is opened. `base` anchors relative paths."""
    if (file := file.resolve()) in seen:
        return
    seen.add(file)
    yield file

    async def paths(value: Any, anchor: Path = base) -> list[Path]:
        texts = await interpolate(compose, _texts(value), env_files)
        return [anchor / Path(text).expanduser() for text in texts]

    for document in _documents(file):
        for key, value in _entries(document):
            if key in ("env_file", "label_file"):
                for path in await paths(value):
                    yield path
            elif key == "extends" and isinstance(value, dict):
                for path in await paths(value.get("file")):
                    async for more in files_read(compose, path, path.parent, env_files, seen):
                        yield more
        for entry in document.get("include") or [] if isinstance(document, dict) else []:
            details = entry if isinstance(entry, dict) else {}
            included = await paths(entry)
            for path in included:
                folder = (await paths(details.get("project_directory")) or [included[0].parent])[0]
                own = await paths(details.get("env_file")) or [folder / ".env"]
                for each in own:
                    yield each
                async for more in files_read(compose, path, folder, [*own, *env_files], seen):
                    yield more


def _documents(file: Path) -> list[Any]:
    try:
        return list(yaml.load_all(file.read_bytes(), yaml.BaseLoader))  # It ignores Compose's tags.
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"cannot read {file}: {' '.join(str(error).split())}") from None


def _entries(document: Any) -> Iterator[tuple[str, Any]]:
    """At any depth, since an anchor can bring a key to a service from anywhere."""
    pending, visited = [document], set()
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list) and id(node) not in visited:
            visited.add(id(node))
            yield from node.items() if isinstance(node, dict) else ()
            pending += node.values() if isinstance(node, dict) else node


def _texts(value: Any) -> list[str]:
    """Of a path, a table with a `path`, or a list of either."""
    if isinstance(value, dict):
        return _texts(value.get("path")) + _texts(value.get("<<"))
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if value else []
