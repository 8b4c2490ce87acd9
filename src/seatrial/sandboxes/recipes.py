"""What an image comes from, and the digests that name its content."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from seatrial.sandboxes.options import SandboxOptions
from seatrial.tasks import Environment


@dataclass(frozen=True)
class Recipe:
    context: Path
    dockerfile: Path
    flags: tuple[str, ...] = ()
    """More options for the builder, such as `--target`."""
    named_contexts: tuple[tuple[str, "Path | Source"], ...] = ()
    secret_env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    ready_made: str | None = None
    """An image to use in place of building, if it can be had."""

    def digest(self, *, portable: bool = False) -> str:
        """Of all that the build can see. A `portable` one is the same in any checkout."""
        digest = hashlib.sha256()
        for fact in self._facts(0o170100 if portable else 0o177777):
            digest.update(ascii(fact).encode())
        return digest.hexdigest()[:32]

    def _facts(self, mode_bits: int) -> Iterator[object]:
        yield _content(self.dockerfile)
        # A secret's file is given by its path, which is no part of the image.
        yield [flag.partition(",src=")[0] for flag in self.flags]
        for name, source in (("", self.context), *self.named_contexts):
            yield name
            if isinstance(source, Path):
                yield from _tree(source, mode_bits)
            else:
                yield source if isinstance(source, str) else list(source._facts(mode_bits))


Source = Recipe | str
"""A recipe to build, or a reference to pull."""


def main_source(environment: Environment, options: SandboxOptions) -> Source | None:
    context = environment.context
    if context and (environment.image is None or options.force_build):
        return Recipe(context, context / "Dockerfile")
    return environment.image


def _tree(root: Path, mode_bits: int) -> Iterator[object]:
    for folder, subfolders, names in os.walk(root):
        subfolders.sort()
        for path in (Path(folder, name) for name in subfolders + sorted(names)):
            content = os.readlink(path) if path.is_symlink() else _content(path)
            yield str(path.relative_to(root)), path.lstat().st_mode & mode_bits, content


def _content(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
