"""The keeper's main loop, and the things that it can be asked to do."""

import fcntl
import gc
import os
import select
import shutil
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from seatrial.keeper import linux, network, wire
from seatrial.keeper.processes import Enclosure, fork, spawn, wait
from seatrial.keeper.sandbox import AGENT, Sandbox, remove_cgroups
from seatrial.keeper.wire import Message

_STOP_GRACE_SEC = 3
_RM = shutil.which("rm") or "/bin/rm"


def main(folder: str, own_scope: bool) -> None:
    """Serve the socket on standard input until the runner hangs up. `folder` is our scratch."""
    os.umask(0o022)
    if own_scope:
        _leave_scope_root()
    os.mkdir(folder + ".new", 0o700)
    fcntl.flock(os.open(folder + ".new", os.O_RDONLY), fcntl.LOCK_EX)
    os.rename(folder + ".new", folder)
    os.makedirs(f"{folder}/mounts/{AGENT}")  # `runc exec` starts there, mounted or not.
    wait(fork(lambda: _try_overlay(folder)))
    linux.adopt_orphans()
    gc.freeze()  # Or its passes would make each fork copy the pages that it shares with us.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    runner = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(BrokenPipeError):
        wire.send(runner, {"ids": linux.mapped_ids()})
    while (packet := wire.receive(runner))[0] is not None:
        request, descriptors = packet
        if not os.fork():
            runner.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _serve(request or {}, socket.socket(fileno=descriptors[0]), descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)
    with suppress(ChildProcessError):
        os.wait()  # With SIGCHLD ignored, this waits for every child.
    _remove(folder, *_abandoned(os.path.dirname(folder)))


def _serve(request: Message, peer: socket.socket, descriptors: list[int]) -> NoReturn:
    try:
        _SERVICES[request["service"]](request, peer, descriptors)
    except Exception as error:
        with suppress(OSError):
            wire.send(peer, {"error": str(error)})
    finally:
        os._exit(0)


def _sandbox(request: Message, peer: socket.socket, router: list[int]) -> None:
    """Call a `Sandbox`'s methods as the runner asks, then remove it."""
    sandbox = Sandbox(request, router[0] if router else None)
    try:
        while (packet := wire.receive(peer))[0] is not None:
            call, descriptors = packet[0], packet[1]
            try:
                reply = {"result": getattr(sandbox, call.pop("method"))(*descriptors, **call)}
            except Exception as error:
                reply = {"error": str(error)}
            for descriptor in descriptors:
                os.close(descriptor)
            wire.send(peer, reply)
    finally:
        sandbox.close()
        os.set_inheritable(peer.fileno(), True)  # The runner waits for it to close.
        _remove(request["folder"])


def _router(request: Message, peer: socket.socket, log: list[int]) -> None:
    """Run pasta for a new router namespace. Hang up if it dies."""
    enclosure = Enclosure(network.become_router)
    try:
        # pasta drops the right to look into /proc/1 before it opens the namespace.
        linux.write_text(request["path"], "")
        linux.mount("/proc/1/ns/net", request["path"], flags=linux.BIND)
        status = wait(spawn(request["argv"], (0, log[0], log[0])))
        wire.send(peer, {"result": status}, [os.open("/proc/1/ns/net", os.O_RDONLY)])
        _wait_for(peer.fileno(), linux.pidfd_open(enclosure.adopted()))
    finally:
        enclosure.close()


def _builder(request: Message, peer: socket.socket, descriptors: list[int]) -> None:
    """Run buildah where none of its mounts or processes can outlast the request."""
    output, log, *router = descriptors
    enclosure = Enclosure(lambda: network.become_guest(next(iter(router), None), request["slot"]))
    try:
        pid = spawn(request["argv"], (0, output, log), os.environ | request["env"])
        ended = linux.pidfd_open(pid)
        if ended in _wait_for(peer.fileno(), ended):
            wire.send(peer, {"result": wait(pid)})
        else:
            os.kill(pid, signal.SIGTERM)  # It then removes its container and control groups.
            _wait_for(ended, timeout=_STOP_GRACE_SEC)
    finally:
        enclosure.close()


def _program(request: Message, peer: socket.socket, stdio: list[int]) -> None:
    wire.send(peer, {"result": wait(spawn(request["argv"], stdio))})


def _gateway(request: Message, peer: socket.socket, descriptors: list[int]) -> None:
    """Start a program in the router's namespace. It ends when its standard input does."""
    router, *stdio = descriptors
    linux.setns(router, linux.NEW_NET)
    wire.send(peer, {"result": spawn(request["argv"], stdio)})


_SERVICES: dict[str, Callable[[Message, socket.socket, list[int]], None]] = {
    "sandbox": _sandbox,
    "router": _router,
    "builder": _builder,
    "program": _program,
    "gateway": _gateway,
}


def _wait_for(*descriptors: int, timeout: float | None = None) -> list[int]:
    return select.select(descriptors, [], [], timeout)[0]


def _try_overlay(folder: str) -> None:
    """Find out now, and not in every trial, if we cannot mount one here."""
    linux.unshare(linux.NEW_MOUNT)
    linux.mount("none", "/", flags=linux.RECURSIVE | linux.SLAVE)
    os.chdir(folder)
    os.mkdir("upper")
    os.mkdir("work")
    linux.mount(
        "overlay", "mounts", "overlay", 0, "lowerdir=mounts,upperdir=upper,workdir=work,volatile"
    )


def _leave_scope_root() -> None:
    """A version 2 control group cannot have both processes and limited children."""
    with open("/proc/self/cgroup") as file:
        scope = "/sys/fs/cgroup" + file.read().strip().removeprefix("0::")
    os.mkdir(f"{scope}/keeper")
    with open(f"{scope}/cgroup.procs") as members:
        for pid in members.read().split():
            linux.write_text(f"{scope}/keeper/cgroup.procs", pid)


def _abandoned(parent: str) -> list[str]:
    """The scratch folders of keepers that were killed: those whose lock is free."""
    found = []
    for keeper in os.scandir(parent):
        with suppress(OSError):
            if not keeper.name.endswith(".new"):
                fcntl.flock(os.open(keeper, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
                found.append(keeper.path)
                for sandbox in os.scandir(keeper):
                    if sandbox.is_dir():
                        remove_cgroups(sandbox.path)
    return found


def _remove(*folders: str) -> NoReturn:
    # Unlike `shutil.rmtree`, `rm` takes folders of any depth.
    os.execve(_RM, ["rm", "-rf", "--", *folders], {})
