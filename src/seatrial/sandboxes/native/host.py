"""What this machine lets this user do."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from seatrial.errors import SandboxError
from seatrial.sandboxes.base import Capacity

_OLDEST_KERNEL = (5, 11)  # For an overlay in a user namespace.
_CGROUPS = Path("/sys/fs/cgroup")
_SCOPE = ("--scope", "--quiet", "--collect", "--property=Delegate=yes")

NO_IDS = (
    "you have no subordinate ids, so apt, chown and su would fail in the sandbox. Have an "
    "administrator install `uidmap` and run `usermod --add-subuids 100000-165535 "
    "--add-subgids 100000-165535 $USER`"
)
NO_LIMITS = (
    "no cpu and memory control groups are delegated to you, so the task's limits would not hold. "
    "Run as root, or in a systemd session with `Delegate=cpu memory pids` set for user@.service"
)
NO_NETWORK = (
    "you cannot open /dev/net/tun, so the sandbox would have no network. Its mode should be 666"
)


@dataclass(frozen=True)
class Cgroups:
    version: int
    controllers: frozenset[str]
    launcher: tuple[str, ...] = ()
    """If set, the keeper starts under this command, which gives it a control group of its own."""

    @property
    def hold_limits(self) -> bool:
        return {"cpu", "memory"} <= self.controllers


def check_kernel() -> None:
    if sys.platform != "linux":
        raise SandboxError("it needs Linux")
    release = os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        raise SandboxError(f"it needs Linux 5.11 or newer, and this is {release}")


def capacity() -> Capacity:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Capacity(len(os.sched_getaffinity(0)), memory >> 20)


def has_swap() -> bool:
    swaps = Path("/proc/swaps")
    return swaps.exists() and len(swaps.read_text().splitlines()) > 1


def can_make_network() -> bool:
    return os.access("/dev/net/tun", os.R_OK | os.W_OK)


def find_cgroups() -> Cgroups:
    """The controllers that runc can use for a group with a relative name."""
    own: dict[str, str] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        own |= dict.fromkeys(names.split(","), path.lstrip("/"))
    if not (_CGROUPS / "cgroup.controllers").exists():  # The group goes below ours.
        wanted = {"cpu", "memory", "pids"} & own.keys()
        return Cgroups(1, frozenset(n for n in wanted if _writable_v1(_CGROUPS / n, own[n])))
    if scope := _systemd_scope():
        return scope
    parent = (_CGROUPS / own[""]).parent if own[""] else _CGROUPS  # The group goes beside ours.
    is_top = not (parent / "cgroup.type").exists()
    usable = os.access(parent / "cgroup.procs", os.W_OK) and (
        is_top or not (parent / "cgroup.procs").read_text()
    )
    return Cgroups(2, _controllers(parent) if usable else frozenset())


def _systemd_scope() -> Cgroups | None:
    """A scope gets all that its manager has. Making one to see would slow every job's start."""
    manager, runtime, options = _CGROUPS, "/run", []
    if uid := os.geteuid():
        manager /= f"user.slice/user-{uid}.slice/user@{uid}.service"
        runtime, options = os.environ.get("XDG_RUNTIME_DIR", ""), ["--user"]
    # After `su`, or under cron, the manager may be running and yet be out of reach.
    reachable = runtime and os.access(f"{runtime}/systemd/private", os.W_OK)
    if reachable and (manager / "init.scope").is_dir() and (run := shutil.which("systemd-run")):
        return Cgroups(2, _controllers(manager), (run, *options, *_SCOPE))
    return None


def _controllers(group: Path) -> frozenset[str]:
    return frozenset((group / "cgroup.controllers").read_text().split())


def _writable_v1(hierarchy: Path, own: str) -> bool:
    # In a container, the hierarchy's mount is our own group already.
    return os.access(hierarchy / own if (hierarchy / own).exists() else hierarchy, os.W_OK)
