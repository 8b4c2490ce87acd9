"""Run as root in a mount namespace of its own: makes up a user there, and runs a command as them.

    unshare --mount python ordinary_user.py HOME GRANTS COMMAND...

GRANTS is any of `ids`, `cgroups` and `tun`, with commas between. The machine is not changed.
"""

import os
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

UID = 54321


def mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


def open_way_to(path):
    """Cover each folder on the way that is shut to others with an open one."""
    for folder in reversed(path.parents):
        if not folder.stat().st_mode & stat.S_IXOTH:
            original = os.open(folder, os.O_RDONLY)
            mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
            for name in os.listdir(original):
                source = f"/proc/{os.getpid()}/fd/{original}/{name}"
                if os.path.isdir(source) and any(p.is_relative_to(folder / name) for p in NEEDED):
                    (folder / name).mkdir()
                    mount("--no-canonicalize", "--rbind", source, folder / name)


def delegated_cgroups():
    own = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    if Path("/sys/fs/cgroup/cgroup.controllers").exists():
        Path("/sys/fs/cgroup/cgroup.subtree_control").write_text("+cpu +memory +pids")
        return [Path(f"/sys/fs/cgroup/user-{os.getpid()}")]
    return [
        Path(f"/sys/fs/cgroup/{names}{path}/user-{os.getpid()}")
        for _, names, path in own
        if {"cpu", "memory", "pids"} & set(names.split(","))
    ]


home, grants, command = Path(sys.argv[1]), sys.argv[2].split(","), sys.argv[3:]
NEEDED = [home, Path(__file__).parent.parent, Path(sys.prefix), Path(sys.base_prefix)]
for needed in NEEDED:
    open_way_to(needed)

private = home / "machine"
private.mkdir(exist_ok=True)
mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", private)
ids = "sailor:700000:65536\n" if "ids" in grants else ""
account = Path("/etc/passwd").read_text() + f"sailor:x:{UID}:{UID}::{home}:/bin/sh\n"
for name, text in {"passwd": account, "subuid": ids, "subgid": ids}.items():
    (private / name).write_text(text)
    mount("--bind", private / name, f"/etc/{name}")
os.mknod(private / "tun", stat.S_IFCHR, os.makedev(10, 200))
(private / "tun").chmod(0o666 if "tun" in grants else 0o600)
mount("--bind", private / "tun", "/dev/net/tun")
os.chown(home, UID, UID)

with ExitStack() as cleanup:
    leaves = []
    for group in delegated_cgroups() if "cgroups" in grants else []:
        for folder in (group, group / "shell"):
            folder.mkdir()
            cleanup.callback(folder.rmdir)
            for path in (folder, *folder.iterdir()):
                os.chown(path, UID, UID)
        leaves.append(group / "shell")

    def become_user():
        for leaf in leaves:
            (leaf / "cgroup.procs").write_text("0")
        os.setgroups([])
        os.setgid(UID)
        os.setuid(UID)

    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "SEATRIAL_"))
    }
    env = inherited | {"HOME": str(home), "USER": "sailor", "LOGNAME": "sailor"}
    env["DOCKER_HOST"] = f"unix://{home}/no-docker.sock"
    status = subprocess.run(command, cwd=home, env=env, preexec_fn=become_user).returncode
sys.exit(status)
