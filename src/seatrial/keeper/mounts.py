"""What a sandbox's mounts need that runc cannot do for us."""

import errno
import os
import stat
from contextlib import suppress

from seatrial.keeper import linux

_IDLE = "blkio freezer hugetlb misc net_cls,net_prio perf_event rdma systemd unified".split()
_IDLE_CGROUPS = list(filter(os.path.ismount, (f"/sys/fs/cgroup/{name}" for name in _IDLE)))


def hide_idle_cgroups() -> None:
    """On cgroup v1, runc joins and mounts every hierarchy that it sees. These hold no limit."""
    with suppress(OSError):  # Only root may.
        for hierarchy in _IDLE_CGROUPS:
            linux.unmount(hierarchy)


def mount_devices(rootless: bool) -> None:
    """One /dev for the agent and the verifier, with what runc would put in each."""
    linux.mount("tmpfs", "dev", "tmpfs", linux.NOSUID, "mode=755,size=64m")
    for name in ("full", "null", "random", "tty", "urandom", "zero"):
        if rootless:  # Only root may make a device; and root could change a borrowed one.
            linux.write_text(f"dev/{name}", "")
            linux.mount(f"/dev/{name}", f"dev/{name}", flags=linux.BIND)
        else:
            os.mknod(f"dev/{name}", stat.S_IFCHR, os.stat(f"/dev/{name}").st_rdev)
            os.chmod(f"dev/{name}", 0o666)
            # runc masks paths with it, so the agent must not be able to replace it.
            if name == "null":
                linux.mount("dev/null", "dev/null", flags=linux.BIND)
    streams = {name: f"/proc/self/fd/{n}" for n, name in enumerate(("stdin", "stdout", "stderr"))}
    for name, target in {**streams, "fd": "/proc/self/fd", "ptmx": "pts/ptmx"}.items():
        os.symlink(target, f"dev/{name}")
    for name in ("mqueue", "pts", "shm"):
        os.mkdir(f"dev/{name}")
    no_programs = linux.NOSUID | linux.NOEXEC
    linux.mount("shm", "dev/shm", "tmpfs", no_programs | linux.NODEV, "mode=1777,size=64m")
    linux.mount("mqueue", "dev/mqueue", "mqueue", no_programs | linux.NODEV)
    group = ",gid=5" if linux.mapped_ids() > 5 else ""
    linux.mount("devpts", "dev/pts", "devpts", no_programs, f"ptmxmode=0666,mode=0620{group}")


def pin(path: str) -> None:
    """Make `path` a real folder that the agent can neither remove nor rename.

    Doing either would take the verifier's mount with it. The kernel forbids both for a mount
    point of the caller's own namespace. The agent may be racing us, hence the loop.
    """
    for _ in range(100_000):
        try:
            os.rmdir(path)
        except OSError as error:
            if error.errno == errno.EBUSY:
                return
        with suppress(OSError):
            os.unlink(path)
        with suppress(OSError):
            os.mkdir(path, 0o755)
        with suppress(OSError):
            linux.mount(path, path, flags=linux.BIND)
    raise OSError(f"cannot keep the agent's processes away from {path}")
