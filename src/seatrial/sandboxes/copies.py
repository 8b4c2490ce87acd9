"""A copy of what has changed in a sandbox's files, to bring back in a fresh one."""

import json
import shlex
from contextlib import suppress
from pathlib import Path

from seatrial.errors import BrokenBashError, TransferError
from seatrial.sandboxes.base import ROOT, Change, Sandbox

_FILES, _CHANGES, _HOSTS = "files.tar", "changes.json", "hosts"
_BATCH = 2000  # Paths in one command line.
# Each sandbox has its own.
_IDENTITY = {"/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/.dockerenv"}
_READ_HOSTS = """
    while read -r line || [[ $line ]]; do
      [[ $line == *"$HOSTNAME"* ]] || echo "$line"
    done </etc/hosts
"""
_ADD_HOSTS = """
    own=$(</etc/hosts)
    for line; do [[ $'\\n'$own$'\\n' == *$'\\n'"$line"$'\\n'* ]] || echo "$line"; done >>/etc/hosts
"""


async def save_files(sandbox: Sandbox, folder: Path) -> None:
    changes = await _own_changes(sandbox)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _FILES).open("w+b") as archive:
        await sandbox.get_files([p for p, kind in changes.items() if kind != "removed"], archive)
    names = ""
    with suppress(BrokenBashError):  # The copy will be as broken.
        read = await sandbox.exec(_READ_HOSTS, cwd="/", user=ROOT, timeout=60, in_place=True)
        names = read.stdout
    (folder / _HOSTS).write_text(names)
    (folder / _CHANGES).write_text(json.dumps(changes))


def has_files(folder: Path) -> bool:
    return (folder / _CHANGES).exists()


async def restore_files(sandbox: Sandbox, folder: Path) -> None:
    changes = json.loads((folder / _CHANGES).read_text())
    gone = [path for path, kind in changes.items() if kind != "written"]
    # What this sandbox's start has put there, and the other no longer had. Children go first.
    extra = sorted((await _own_changes(sandbox)).keys() - changes.keys(), reverse=True)
    script = [f"set -- {shlex.join((folder / _HOSTS).read_text().splitlines())}{_ADD_HOSTS}"]
    script += (f"rm -f {batch}; rmdir {batch}" for batch in _batches(extra))
    # The programs that this takes may be among what goes, so they go last.
    gone.sort(key=lambda path: "bin" in path or "lib" in path)
    script += (f"rm -rf {batch} || exit" for batch in _batches(gone))
    result = await sandbox.exec("\n".join([*script, ":"]), cwd="/", user=ROOT, in_place=True)
    if result.failure:
        raise TransferError(f"removing what the agent had removed {result.failure}")
    with (folder / _FILES).open("rb") as archive:
        await sandbox.put_archive(archive)


def _batches(paths: list[str]) -> list[str]:
    return [shlex.join(paths[start : start + _BATCH]) for start in range(0, len(paths), _BATCH)]


async def _own_changes(sandbox: Sandbox) -> dict[str, Change]:
    mounts = tuple(f"{mount}/" for mount in sandbox.spec.mounts)
    return {
        path: kind
        for path, kind in (await sandbox.changes()).items()
        if path not in _IDENTITY and not f"{path}/".startswith(mounts)
    }
