"""Reading and writing a sandbox's files, with none of its programs.

Everything here runs under `inside`, so the kernel resolves the agent's links within the sandbox.
That root has no /proc and is mounted `nodev`, so no link leads to the host or to a device.
"""

import io
import os
import shutil
import stat
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

# The agent may swap a file for a FIFO, which must not make us wait.
_READ = os.O_RDONLY | os.O_NONBLOCK
_ACCOUNTS_LIMIT = 16 * 1024 * 1024
_KINDS = {stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}


@contextmanager
def no_imports() -> Iterator[None]:
    """For while our root is the agent's: a late import would run its code, with our rights."""
    finders, sys.meta_path = sys.meta_path, []
    try:
        yield
    finally:
        sys.meta_path = finders


@contextmanager
def inside(root: str) -> Iterator[None]:
    outside = os.open("/", os.O_PATH)
    with no_imports():
        os.chroot(root)
        try:
            os.chdir("/")
            yield
        finally:
            os.fchdir(outside)
            os.chroot(".")
            os.close(outside)


def replace(path: str, text: str) -> None:
    with io.BufferedWriter(_create(path)) as file:  # A raw write may stop short, silently.
        file.write(text.encode())


def extract(descriptor: int) -> None:
    """Unpack an archive at the root as Docker does: folders merge, anything else replaces."""
    with open(descriptor, "rb", closefd=False) as source, tarfile.open(None, "r:", source) as tar:
        for member in tar:
            path = "/" + member.name
            if member.isdir():
                if not os.path.isdir(path) or os.path.islink(path):
                    _make_room(path)
                    os.mkdir(path)
                os.lchown(path, member.uid, member.gid)
                os.chmod(path, member.mode)
                continue
            if not member.isreg():
                _make_room(path)
            if member.issym():
                os.symlink(member.linkname, path)
                os.lchown(path, member.uid, member.gid)
            elif member.islnk():
                os.link("/" + member.linkname, path, follow_symlinks=False)
            else:
                with _create(path) as target:
                    _copy(descriptor, member.offset_data, member.size, target.fileno())
                    os.fchown(target.fileno(), member.uid, member.gid)
                    os.fchmod(target.fileno(), member.mode)
                    os.utime(target.fileno(), (member.mtime, member.mtime))


def archive(path: str, descriptor: int, limit: int) -> str:
    """Write `path` as an archive with one top entry. Gives "ok", "missing" or "too_large"."""
    if not os.path.lexists(path):
        return "missing"
    first_names: dict[tuple[int, int], str] = {}
    pending = [(path, "top")]
    while pending:
        path, name = pending.pop()
        with entry(path, name, first_names) as found:
            if found is None:
                continue
            if os.lseek(descriptor, 0, os.SEEK_CUR) + found[0].size > limit:
                return "too_large"
            append(descriptor, *found, tarfile.GNU_FORMAT)
            if found[0].isdir():
                with suppress(OSError):
                    children = sorted(os.listdir(path), reverse=True)
                    pending += [(f"{path}/{child}", f"{name}/{child}") for child in children]
    os.write(descriptor, bytes(2 * tarfile.BLOCKSIZE))
    return "ok"


@contextmanager
def entry(
    path: str, name: str, first_names: dict[tuple[int, int], str]
) -> Iterator[tuple[tarfile.TarInfo, int | None] | None]:
    """Its header and its open content, or None if a running process has just removed it."""
    member, content, found = tarfile.TarInfo(name), None, None
    with suppress(OSError):
        status = os.lstat(path)
        # The unpacker leaves out every special file alike, so one type stands for them all.
        member.type = _KINDS.get(stat.S_IFMT(status.st_mode), tarfile.FIFOTYPE)
        member.mode, member.mtime = stat.S_IMODE(status.st_mode), status.st_mtime
        member.uid, member.gid = status.st_uid, status.st_gid
        if member.issym():
            member.linkname = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            content = os.open(path, _READ | os.O_NOFOLLOW)
            member.type, member.size = tarfile.REGTYPE, status.st_size
            if status.st_nlink > 1:
                first = first_names.setdefault((status.st_dev, status.st_ino), name)
                if first != name:
                    member.type, member.size, member.linkname = tarfile.LNKTYPE, 0, first
        found = member, content
    try:
        yield found
    finally:
        if content is not None:
            os.close(content)


def append(
    descriptor: int, member: tarfile.TarInfo, content: int | None, form: Literal[1, 2]
) -> None:
    os.write(descriptor, member.tobuf(form))
    end = os.lseek(descriptor, 0, os.SEEK_CUR) + member.size + -member.size % tarfile.BLOCKSIZE
    if content is not None and stat.S_ISREG(os.fstat(content).st_mode):
        _copy(content, 0, member.size, descriptor)
    os.lseek(descriptor, end, os.SEEK_SET)  # Pads, also a file that has since shrunk.


def identify(user: str) -> dict[str, object]:
    """`name`, `uid` or `user:group` as the numbers of an OCI process, by Docker's rules."""
    name, _, group = user.partition(":")
    name = name or "0"
    column = 2 if name.isdigit() else 0
    account = next((row for row in _rows("/etc/passwd", name) if row[column] == name), None)
    if account is None and not name.isdigit():
        raise LookupError(f"there is no user {name!r} in the sandbox's /etc/passwd")
    uid, gid = (int(account[2]), int(account[3] or 0)) if account else (int(name), 0)
    groups = _rows("/etc/group", group or (account[0] if account else name))
    if group:
        numbers = [group] if group.isdigit() else [row[2] for row in groups if row[0] == group]
        if not numbers:
            raise LookupError(f"there is no group {group!r} in the sandbox's /etc/group")
        return {"uid": uid, "gid": int(numbers[0]), "additionalGids": [int(numbers[0])]}
    others = [int(row[2]) for row in groups if account and account[0] in row[3].split(",")]
    return {"uid": uid, "gid": gid, "additionalGids": [gid, *others]}


def _rows(path: str, containing: str) -> list[list[str]]:
    try:
        with open(os.open(path, _READ), "rb") as file:
            text = os.fsdecode(file.read(_ACCOUNTS_LIMIT) or b"")
    except OSError:
        return []
    rows = (line.split(":") for line in text.splitlines() if containing in line)
    return [row for row in rows if len(row) >= 4 and row[2].isdecimal()]


def _create(path: str) -> io.FileIO:
    with suppress(OSError):  # Most often its folder is there, and nothing is in the way.
        return io.FileIO(path, "x")
    _make_room(path)
    return io.FileIO(path, "x")


def _make_room(path: str) -> None:
    try:
        os.unlink(path)
    except IsADirectoryError:
        shutil.rmtree(path)
    except FileNotFoundError:
        with suppress(FileExistsError):
            os.makedirs(os.path.dirname(path))


def _copy(source: int, offset: int, size: int, target: int) -> None:
    end = offset + size
    while offset < end and (sent := os.sendfile(target, source, offset, end - offset)):
        offset += sent
