"""`images.json`: the images that `seatrial build` made, for a job to use in place of building."""

from pathlib import Path

import msgspec

from seatrial.errors import UsageError
from seatrial.sandboxes.recipes import Source


class PrebuiltImage(msgspec.Struct, frozen=True):
    task: str
    phase: str
    service: str
    compose_file: str | None
    old_reference: str | None
    new_reference: str
    key: str
    """Names the content, so that a task which has changed never runs on its old image."""


def key_of(source: Source) -> str:
    return source if isinstance(source, str) else source.digest(portable=True)


def read_prebuilt(path: Path) -> dict[str, str]:
    """The new references, by key."""
    try:
        entries = msgspec.json.decode(path.read_text("utf-8-sig"), type=list[PrebuiltImage])
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"cannot read {path} as an images.json: {error}") from None
    return {entry.key: entry.new_reference for entry in entries}
