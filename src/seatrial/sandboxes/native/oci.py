"""The runtime configuration that confines a container as Docker does by default."""

import errno
import os
from collections.abc import Sequence
from typing import Any

from seatrial.sandboxes.base import PROCESS_LIMIT, SandboxSpec
from seatrial.sandboxes.native.host import Cgroups, has_swap

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CAPABILITIES = """
    AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP
    SETGID SETPCAP SETUID SYS_CHROOT
""".split()
_MASKED = """
    /proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats
    /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap
    /sys/firmware
""".split()
_READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"]
# The calls that Docker's profile leaves out. Listing these, and not the 370 that it allows,
# halves the time that runc spends on each start.
_REFUSED_CALLS = """
    acct add_key bpf clock_settime clock_settime64 delete_module fanotify_init finit_module
    fsconfig fsmount fsopen fspick get_mempolicy init_module io_uring_enter io_uring_register
    io_uring_setup ioperm iopl kcmp kexec_file_load kexec_load keyctl lookup_dcookie
    lsm_get_self_attr lsm_list_modules lsm_set_self_attr mbind migrate_pages mount mount_setattr
    move_mount move_pages open_by_handle_at open_tree open_tree_attr perf_event_open pidfd_getfd
    pivot_root process_madvise quotactl quotactl_fd reboot request_key set_mempolicy
    set_mempolicy_home_node setdomainname sethostname setns settimeofday stime swapoff swapon
    sysfs syslog umount umount2 unshare uselib userfaultfd ustat vhangup vm86 vm86old
""".split()
_ARCHITECTURES = {"x86_64": ["X86_64", "X86"], "aarch64": ["AARCH64", "ARM"]}
_CLONE_NEWUSER = 0x10000000
_AF_ALG, _AF_VSOCK = 38, 40
_ADDR_NO_RANDOMIZE, _PERSONALITY_QUERY = 0x40000, 0x80000000


def process(spec: SandboxSpec, argv: Sequence[str], hostname: str) -> dict[str, Any]:
    env = {"PATH": DEFAULT_PATH, "HOSTNAME": hostname, **spec.image.env, **spec.env}
    capabilities = [f"CAP_{name}" for name in _CAPABILITIES]
    return {
        "args": list(argv),
        "env": [f"{name}={value}" for name, value in env.items()],
        "cwd": "/",
        "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
    }


def container(
    spec: SandboxSpec, first_process: dict[str, Any], view: str, cgroups: Cgroups
) -> dict[str, Any]:
    """Paths are relative to the sandbox's mounts, and process 1 is its enclosure's."""
    shared = {"network": "net", "ipc": "ipc", "uts": "uts"}
    own = ["mount", "cgroup"]
    if view == "agent":
        own.append("pid")
    else:
        shared["pid"] = "pid"
    guarded = ["nosuid", "noexec", "nodev"]
    mounts = [
        ("/proc", "proc", "proc", guarded),
        ("/dev", "bind", "dev", ["rbind"]),
        ("/sys", "sysfs", "sysfs", [*guarded, "ro"]),
    ]
    for path, folder in spec.mounts.items() if view == "agent" else ():
        mounts.append((path, "bind", str(folder), ["bind", "ro", "nosuid", "nodev"]))
    linux: dict[str, Any] = {
        "namespaces": [{"type": kind} for kind in own]
        + [{"type": kind, "path": f"/proc/1/ns/{name}"} for kind, name in shared.items()],
        "maskedPaths": _MASKED,
        "readonlyPaths": _READ_ONLY,
        "seccomp": _seccomp(),
    }
    if cgroups.hold_limits:
        # Programs such as the JVM size themselves by what they read there.
        mounts.append(("/sys/fs/cgroup", "cgroup", "cgroup", [*guarded, "ro"]))
        linux["resources"] = _resources(spec, cgroups)
    keys = ("destination", "type", "source", "options")
    return {
        "ociVersion": "1.2.0",
        "root": {"path": view},
        "process": first_process,
        "mounts": [dict(zip(keys, mount, strict=True)) for mount in mounts],
        "linux": linux,
    }


def _resources(spec: SandboxSpec, cgroups: Cgroups) -> dict[str, Any]:
    resources: dict[str, Any] = {"devices": [{"allow": False, "access": "rwm"}]}
    if "pids" in cgroups.controllers:
        resources["pids"] = {"limit": PROCESS_LIMIT}
    if spec.cpus:
        resources["cpu"] = {"quota": spec.cpu_quota, "period": spec.CPU_PERIOD}
    if spec.memory_mb:
        limit = spec.memory_mb << 20
        # Docker allows as much swap again.
        resources["memory"] = {"limit": limit} | ({"swap": 2 * limit} if has_swap() else {})
    return resources


def _seccomp() -> dict[str, Any]:
    def refuse(*names: str, answer: int = errno.EPERM, bits: tuple[int, int] | None = None) -> Any:
        test = bits and {
            "index": 0,
            "op": "SCMP_CMP_MASKED_EQ",
            "value": bits[0],
            "valueTwo": bits[1],
        }
        arguments = [test] if test else []
        return {"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": answer, "args": arguments}

    return {
        "defaultAction": "SCMP_ACT_ALLOW",
        "architectures": [
            f"SCMP_ARCH_{name}" for name in _ARCHITECTURES.get(os.uname().machine, [])
        ],
        "syscalls": [
            refuse(*_REFUSED_CALLS),
            # Other namespaces need a capability that the container lacks.
            refuse("clone", bits=(_CLONE_NEWUSER, _CLONE_NEWUSER)),
            # Its flags are out of seccomp's sight. This answer makes libc use `clone`.
            refuse("clone3", answer=errno.ENOSYS),
            refuse("socket", bits=(0xFFFFFFFF, _AF_ALG)),
            refuse("socket", bits=(0xFFFFFFFF, _AF_VSOCK)),
            refuse(
                "personality", bits=(_ADDR_NO_RANDOMIZE | _PERSONALITY_QUERY, _ADDR_NO_RANDOMIZE)
            ),
        ],
    }
