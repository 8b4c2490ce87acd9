"""Podman's client would put a Dockerfile from elsewhere into the context, for `COPY .` to take."""

import shutil
from dataclasses import replace
from pathlib import Path

from seatrial.errors import ImageError
from seatrial.sandboxes.images import Build

_DOCKERFILE, _IGNORE_FILE = ".seatrial-build", ".containerignore"


def self_contained(build: Build, copy: Path) -> Build:
    """The same build from a `copy` of its context, which holds the Dockerfile and ignores it."""
    candidates = (Path(f"{build.dockerfile}.dockerignore"), build.context / ".dockerignore")
    try:
        ignored = next((each.read_bytes() for each in candidates if each.exists()), b"")
        ours = {
            _DOCKERFILE: build.dockerfile.read_bytes(),
            _IGNORE_FILE: ignored + f"\n{_DOCKERFILE}\n{_IGNORE_FILE}\n".encode(),
        }
        shutil.copytree(build.context, copy, symlinks=True)
        copy.chmod(0o755)
        for name, content in ours.items():
            (copy / name).unlink(missing_ok=True)  # The task's own may be a link.
            (copy / name).write_bytes(content)
    except OSError as error:
        raise ImageError(f"cannot copy {build.context}: {error}") from error
    return replace(build, context=copy, dockerfile=copy / _DOCKERFILE)
