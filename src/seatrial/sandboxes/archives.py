"""Tar files: packing ours, and reading those that come out of a sandbox, which are untrusted."""

import io
import os
import shutil
import tarfile
import time
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import dropwhile
from pathlib import Path, PurePosixPath
from typing import IO

ENTRY_LIMIT = 1_000_000
_ZEROS = bytes(1 << 20)
_PATH_LIMIT = 3000  # Leaves room for the job's folder, within the host's limit of 4096.


def pack(archive: IO[bytes], root: Path, paths: Iterable[Path], target: str) -> None:
    """`paths`, which lie in `root`, as they would lie in `target`: root's, and readable by all."""
    with _writer(archive) as tar:
        for path in paths:
            member = tar.gettarinfo(path, _name(target, str(path.relative_to(root))))
            member.uid = member.gid = 0
            member.uname = member.gname = ""
            member.mtime = int(member.mtime)
            runs = member.isdir() or member.mode & 0o100 or path.suffix == ".sh"
            member.mode = 0o755 if runs else 0o644
            if member.isreg():
                with path.open("rb") as file:
                    tar.addfile(member, file)
            else:
                tar.addfile(member)


def pack_contents(archive: IO[bytes], entries: Iterable[tuple[str, bytes | None]]) -> None:
    """Files by path and content. None stands for a folder that anyone may write to."""
    with _writer(archive) as tar:
        for path, content in entries:
            member = tarfile.TarInfo(_name(path))
            member.mtime, member.size = int(time.time()), len(content or b"")
            if content is None:
                member.type, member.mode = tarfile.DIRTYPE, 0o777
            tar.addfile(member, io.BytesIO(content or b""))


def pack_members(archive: IO[bytes], members: Iterable[tuple[str, tarfile.TarInfo, bytes]]) -> None:
    """Files by path, header and content."""
    with _writer(archive) as tar:
        for path, header, content in members:
            tar.addfile(
                header.replace(name=_name(path), mtime=int(header.mtime)), io.BytesIO(content)
            )


class Snapshot:
    """The part of a sandbox's archive that can harm neither the host nor another sandbox.

    No member lies behind a link, and no link leads outside. Names are relative to the top entry.
    """

    def __init__(self, archive: IO[bytes], exclude: Sequence[str] = ()) -> None:
        self.size = archive.seek(0, os.SEEK_END)
        archive.seek(0)
        self._archive, self._tar = archive, tarfile.open(fileobj=archive, mode="r:")  # noqa: SIM115
        self.members: dict[PurePosixPath, tarfile.TarInfo] = {}
        self.omitted: dict[str, str] = {}
        self.is_link = False
        self._files: dict[str, tarfile.TarInfo] = {}
        for count, member in enumerate(self._tar):
            if count == ENTRY_LIMIT:
                self.omitted["..."] = f"more than {ENTRY_LIMIT:,} entries"
                break
            self._admit(member, exclude)

    @property
    def is_folder(self) -> bool:
        return any(member.isdir() for member in self.members.values())

    def leave_out(self, top: PurePosixPath, reason: str) -> None:
        """With all that is in it, and other names for those files."""
        for name, member in list(self.members.items()):
            first = PurePosixPath(member.linkname) if member.islnk() else name
            if name.is_relative_to(top) or first.is_relative_to(top):
                del self.members[name]
                self.omitted[str(top if name.is_relative_to(top) else name)] = reason

    def save(self, target: Path) -> None:
        """Write it on the host, for the user to read. What is already there stays."""
        target.parent.mkdir(parents=True, exist_ok=True)
        refused: set[PurePosixPath] = set()
        for name, member in self.members.items():
            try:
                if name.parent in refused:
                    refused.add(name)
                else:
                    self._save(member, target / name, target / member.linkname)
            except (FileExistsError, NotADirectoryError):
                refused.add(name)

    def store(self, archive: IO[bytes]) -> None:
        """For a later `Snapshot`. If nothing was left out, the bytes that came will do."""
        if self.omitted or len(self.members) < len(self._tar.getmembers()):
            return self.repack(archive, "top")
        self._archive.seek(0)
        return shutil.copyfileobj(self._archive, archive, len(_ZEROS))

    def repack(self, archive: IO[bytes], target: str, owner: tuple[int, int] = (0, 0)) -> None:
        """For `target` in another sandbox, with the modes that it had."""
        with _writer(archive) as tar:
            for name, member in self.members.items():
                copy = tarfile.TarInfo(_name(target, str(name)))
                copy.type, copy.size, copy.mtime = member.type, member.size, int(member.mtime)
                copy.mode, (copy.uid, copy.gid) = member.mode & 0o777, owner
                link = member.linkname
                copy.linkname = _name(target, link) if member.islnk() else link
                tar.addfile(copy, self._tar.extractfile(member) if member.isreg() else None)

    def _admit(self, member: tarfile.TarInfo, exclude: Sequence[str]) -> None:
        name = PurePosixPath(member.name.partition("/")[2])
        parent = self.members.get(name.parent)
        first = self._files.get(member.linkname) if member.islnk() else None
        if member.isreg():
            self._files[member.name] = member
        if not name.parts:
            self.is_link = member.issym()
        elif parent is None or not parent.isdir() or _excluded(name, exclude):
            return
        if name in self.members or name.name == "..":
            return
        if first:
            member = self._as_hard_link(member, first)
        if len(os.fsencode(name)) > _PATH_LIMIT:
            self.omitted[str(name)[:200]] = "the path is too long"
        elif member.issym() and _escapes(name, member.linkname):
            self.omitted[str(name)] = "a link that leads outside"
        elif member.isdir() or member.isreg() or member.issym() or first:
            self.members[name] = member
        else:
            self.omitted[str(name)] = "not a file, folder or link"

    def _as_hard_link(self, link: tarfile.TarInfo, first: tarfile.TarInfo) -> tarfile.TarInfo:
        name = first.name.partition("/")[2]
        if self.members.get(PurePosixPath(name)) is first:
            link.linkname = name
            return link
        first.name = link.name  # Its first name was excluded, so this one takes the content.
        return first

    def _save(self, member: tarfile.TarInfo, path: Path, linked: Path) -> None:
        if member.isdir():
            if path.is_symlink():  # Where the host ignores case, two names can be one.
                raise FileExistsError
            path.mkdir(exist_ok=True)
        elif member.issym():
            path.symlink_to(member.linkname)
        elif member.islnk():
            path.hardlink_to(linked)
        elif content := self._tar.extractfile(member):
            with path.open("xb") as file:
                while block := content.read(len(_ZEROS)):
                    if block == _ZEROS:  # A sparse file cost the agent nothing, and so it does us.
                        file.seek(len(block), os.SEEK_CUR)
                    else:
                        file.write(block)
                file.truncate()
            path.chmod(member.mode & 0o755 | 0o600)


def _writer(archive: IO[bytes]) -> tarfile.TarFile:
    # This format takes any bytes in a name.
    return tarfile.TarFile(
        mode="w", fileobj=archive, format=tarfile.GNU_FORMAT, copybufsize=1 << 20
    )


def _name(*parts: str) -> str:
    return str(PurePosixPath(*parts)).lstrip("/") or "."


def _escapes(name: PurePosixPath, link: str) -> bool:
    """A `..` after a name is refused too, since that name may itself be a link."""
    parts = PurePosixPath(link).parts
    descent = list(dropwhile("..".__eq__, parts))
    climbs_out = len(parts) - len(descent) >= len(name.parts)
    return link.startswith("/") or ".." in descent or climbs_out


def _excluded(name: PurePosixPath, patterns: Sequence[str]) -> bool:
    """As `tar --exclude`: a pattern may match from any folder down."""
    parts = (".", *name.parts)
    tails = ("/".join(parts[start:]) for start in range(len(parts)))
    return any(fnmatchcase(tail, each.rstrip("/")) for tail in tails for each in patterns)
