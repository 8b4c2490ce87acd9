"""Conformance: what a sandbox can reach and use."""

import os
import socket
import subprocess

import pytest
from far_host import far_host, fetch
from support import need_root_and

from seatrial.errors import SandboxError
from seatrial.keeper import network
from seatrial.sandboxes import Providers, SandboxOptions, transfer

SERVE = (
    "python -m http.server 8000 &>/dev/null & until : </dev/tcp/127.0.0.1/8000; do sleep .05; done"
)
OWN_ADDRESS = "awk -v name=$HOSTNAME '$2 == name { printf $1 }' /etc/hosts"


async def connects(sandbox, address, port):
    return (await sandbox.exec(f": </dev/tcp/{address}/{port}", timeout=1.5)).exit_code == 0


async def test_capabilities_and_seccomp_are_dockers(sandbox):
    status = (await sandbox.exec("cat /proc/self/status")).stdout
    fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
    assert fields["CapEff"] == fields["CapBnd"] == "00000000a80425fb"
    assert (fields["Seccomp"], fields["NoNewPrivs"]) == ("2", "0")


async def test_no_new_namespace_mount_or_key(sandbox):
    program = """
import ctypes, os, socket
libc = ctypes.CDLL(None, use_errno=True)
def attempt(result): print(result, ctypes.get_errno())
attempt(libc.unshare(0x10000000))
attempt(libc.mount(b"x", b"/tmp", b"tmpfs", 0, None))
attempt(libc.syscall(56 if os.uname().machine == "x86_64" else 220, 0x10000000, 0))  # clone
attempt(libc.syscall(425, 1, None))  # io_uring_setup
attempt(libc.socket(40, socket.SOCK_STREAM, 0))  # AF_VSOCK
attempt(libc.syscall(435, None, 0))  # clone3
"""
    result = await sandbox.exec('python -c "$PROGRAM"', env={"PROGRAM": program})
    assert result.stdout.splitlines() == ["-1 1"] * 5 + ["-1 38"]


async def test_kernel_files_are_masked_or_read_only(sandbox):
    mounts = [line.split() for line in (await sandbox.exec("cat /proc/mounts")).stdout.splitlines()]
    read_only = {row[1] for row in mounts if row[3].startswith("ro")}
    assert {"/proc/sys", "/sys"} <= read_only
    masked = await sandbox.exec("cat /proc/keys /proc/timer_list; ls /sys/firmware")
    assert masked.stdout == ""


async def test_the_hosts_files_processes_and_variables_are_out_of_sight(sandbox, tmp_path):
    (tmp_path / "decoy").touch()
    found = await sandbox.exec(f"ls {tmp_path}/decoy /proc/*/root{tmp_path}/decoy")
    assert found.stdout == ""
    assert set((await sandbox.exec("exec ps -eo comm=")).stdout.split()) == {"sleep", "bash", "ps"}
    assert "SEATRIAL_CACHE_DIR" not in (await sandbox.exec("cat /proc/*/environ")).stdout


async def test_a_device_that_the_agent_makes_cannot_be_opened(sandbox):
    # 1:11 is the kernel's log: harmless to open, and not on the list of allowed devices.
    for node in ("/dev/made", "/app/made"):
        assert (await sandbox.exec(f"mknod {node} c 1 11 && : <{node}")).exit_code == 1


async def test_trials_share_no_files_and_cannot_reach_each_other(provider, start):
    first, second = await start(provider), await start(provider)
    await first.exec(f"touch /app/mine /dev/shm/mine; {SERVE}")
    address = (await first.exec(OWN_ADDRESS)).stdout
    assert await connects(first, address, 8000)
    assert not await connects(second, address, 8000)
    assert (await second.exec("find /app /dev/shm -type f")).stdout == ""


async def test_the_hosts_loopback_is_out_of_reach(provider, sandbox):
    ways = ["127.0.0.1", *([network.ROUTER, network.UPLINK] if provider.name == "native" else [])]
    with socket.create_server(("127.0.0.1", 0)) as service:
        for address in ways:
            assert not await connects(sandbox, address, service.getsockname()[1])


async def test_the_network_is_open_unless_the_task_closes_it(provider, start):
    opened = await start(provider)
    closed = await start(provider, environment='network_mode = "no-network"')
    with far_host() as address:
        assert (await opened.exec(fetch(f"http://{address}"))).stdout == "far away\n"
        assert "URLError" in (await closed.exec(fetch(f"http://{address}"))).stderr
    assert (await closed.exec(SERVE, timeout=60)).exit_code == 0


async def test_the_router_refuses_link_local_addresses(native, start):
    """By asking the router's kernel what it would do. No packet is sent."""
    need_root_and("ip", "nsenter")
    sandbox = await start(native)
    address = (await sandbox.exec(OWN_ADDRESS)).stdout
    device = "guest" + (await sandbox.exec("cat /sys/class/net/eth0/ifindex")).stdout.strip()
    enter = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{native._router.namespace}"]

    def route(destination):
        query = f"ip route get {destination} from {address} iif {device}"
        return subprocess.run([*enter, *query.split()], capture_output=True, text=True)

    assert "dev uplink" in route("198.51.100.1").stdout
    assert "Permission denied" in route("169.254.1.1").stderr


async def test_losing_the_network_is_an_error_and_the_next_sandbox_has_one(native, start, tmp_path):
    async with Providers("native", SandboxOptions()) as providers:
        own = await providers.open("native")
        first = await start(own)
        own._router._request._peer.shutdown(socket.SHUT_WR)  # The keeper then ends pasta.
        await own._router.ended
        with pytest.raises(SandboxError, match="lost its network"):
            await transfer.download(first, "/logs", tmp_path / "logs")
        second = await start(own)
        await transfer.download(second, "/logs", tmp_path / "logs")
        await first.close()
        await second.close()


async def test_the_memory_limit_holds_and_the_sandbox_survives(provider, start):
    sandbox = await start(provider, environment="memory_mb = 64")
    allocate = "python -c 'data = b\"x\" * ({} << 20)'"
    assert (await sandbox.exec(allocate.format(400))).exit_code == 137
    assert (await sandbox.exec(allocate.format(16))).exit_code == 0


async def test_the_cpu_limit_is_set_and_throttles(provider, start):
    sandbox = await start(provider, environment="cpus = 0.1")
    await sandbox.exec("for ((n = 0; n < 30000; n++)); do :; done")
    result = await sandbox.exec(
        "cd /sys/fs/cgroup; cd cpu; cat cpu.max cpu.cfs_quota_us cpu.cfs_period_us;"
        "awk '/nr_throttled/ { print $2 }' cpu.stat"
    )
    quota, period, throttled = map(int, result.stdout.split())
    assert (quota, period) == (10_000, 100_000) and throttled > 0


async def test_only_loopback_has_ipv6(provider, start):
    sandbox = await start(provider)
    devices = await sandbox.exec("ls /sys/class/net; awk '{ print \"v6:\" $6 }' /proc/net/if_inet6")
    assert "eth0" in devices.stdout and "v6:eth0" not in devices.stdout


async def test_a_task_may_ask_for_more_than_the_machine_has(provider, start):
    sandbox = await start(provider, environment="cpus = 512\nmemory_mb = 4000000")
    assert (await sandbox.exec("echo up")).stdout == "up\n"
