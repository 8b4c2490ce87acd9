"""The system calls that `os` lacks in Python 3.11."""

import ctypes
import os
from functools import cache

NEW_MOUNT = 0x00020000
NEW_UTS = 0x04000000
NEW_IPC = 0x08000000
NEW_PID = 0x20000000
NEW_NET = 0x40000000

NOSUID = 0x2
NODEV = 0x4
NOEXEC = 0x8
BIND = 0x1000
RECURSIVE = 0x4000
SLAVE = 0x80000

_MNT_DETACH = 2
_PR_SET_TIMERSLACK, _PR_GET_TIMERSLACK, _PR_SET_CHILD_SUBREAPER = 29, 30, 36
_SYS_PIDFD_OPEN = 434

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int, action: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {action}: {os.strerror(number)}")
    return result


def unshare(namespaces: int) -> None:
    _checked(_libc.unshare(namespaces), "create a namespace")


def setns(descriptor: int, namespaces: int) -> None:
    _checked(_libc.setns(descriptor, namespaces), "enter a namespace")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    result = _libc.mount(*paths, ctypes.c_ulong(flags), os.fsencode(options))
    _checked(result, f"mount {source} on {target}")


def unmount(target: str) -> None:
    _checked(_libc.umount2(os.fsencode(target), _MNT_DETACH), f"unmount {target}")


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(_SYS_PIDFD_OPEN, pid, 0), f"watch process {pid}")


def adopt_orphans() -> None:
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "become a subreaper")


def swap_timer_slack(nanoseconds: int) -> int:
    """How late our timers, and our children's, may fire. Gives the value before."""
    before = _checked(_libc.prctl(_PR_GET_TIMERSLACK, 0, 0, 0, 0), "read the timer slack")
    _libc.prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(nanoseconds), 0, 0, 0)
    return before


@cache  # Read early, since an enclosure's /proc has no `self` for us.
def mapped_ids() -> int:
    """How many group ids this user namespace has. They are numbered from 0, without gaps."""
    with open("/proc/self/gid_map", "rb") as ranges:
        return sum(int(line.split()[2]) for line in ranges)


def write_text(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())
