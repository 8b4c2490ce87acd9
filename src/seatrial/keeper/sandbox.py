"""One sandbox's mounts and containers, from its start to its removal.

    the enclosure's process namespace     `init`, and the shared verifier's containers
    └── the agent's process namespace     the agent's container

Both see one overlay and one network. Only the verifier's mounts have the private folders.
"""

import json
import os
import select
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from seatrial.keeper import changes, files, linux, mounts, network, wire
from seatrial.keeper.processes import Enclosure, align_numbers, spawn, wait
from seatrial.keeper.wire import Message

AGENT = "agent"
_BRIEF_GO_PROGRAM = os.environ | {"GOMAXPROCS": "1", "GOGC": "off", "MALLOC_ARENA_MAX": "1"}
# Go's runtime asks to be woken every 20 microseconds, which costs nearly a tenth of a start.
_RUNC_SLACK_NS = 1_000_000


class Sandbox:
    def __init__(self, request: Message, router: int | None) -> None:
        self._folder: str = request["folder"]
        self._runc: list[str] = request["runc"]
        # Each sandbox has a mount namespace of its own, so they all use one mount point.
        self._mounts: str = request["mounts"]
        os.mkdir(self._folder)
        # On a busy machine, much time goes to runc's threads and processes preempting each other.
        self._is_batch = os.sched_getscheduler(0) == os.SCHED_OTHER
        if self._is_batch:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        linux.unshare(linux.NEW_IPC | linux.NEW_UTS)
        socket.sethostname(request["hostname"])
        network.become_guest(router, request["slot"])
        self._enclosure = Enclosure()
        mounts.hide_idle_cgroups()
        self._init = linux.pidfd_open(self._enclosure.init)
        self._agent_init = -1
        self._usual_slack = linux.swap_timer_slack(_RUNC_SLACK_NS)

    def mount(
        self, store: str, layers: list[str], rootless: bool, workdir: str, texts: dict[str, str]
    ) -> None:
        linux.mount("tmpfs", self._mounts, "tmpfs", options="mode=700")
        for name in ("agent", "verifier", "dev"):
            os.mkdir(f"{self._mounts}/{name}")
        # Mount options cannot hold every path, and are limited to a page: use short relative ones.
        os.chdir(self._mounts)
        os.symlink(store + "/l", "l")
        for name in ("upper", "work"):
            os.mkdir(f"{self._folder}/{name}")
            os.symlink(f"{self._folder}/{name}", name)
        # `volatile` spares the sync of the whole disk that unmounting would cost.
        options = f"lowerdir={':'.join(layers)},upperdir=upper,workdir=work,volatile"
        # Either way, a folder that has moved is whole in `upper`, where `changes` looks.
        options += ",userxattr" if rootless else ",redirect_dir=off"
        self._marks = "user" if rootless else "trusted"
        linux.mount("overlay", "agent", "overlay", linux.NODEV, options)
        mounts.mount_devices(rootless)
        with files.inside("agent"):
            os.makedirs(workdir, exist_ok=True)
            for path, text in texts.items():
                files.replace(path, text)

    def identify(self, user: str) -> dict[str, object]:
        with files.inside(f"{self._mounts}/{AGENT}"):
            return files.identify(user)

    def start(self, *stdio: int, name: str, spec: Message, user: str) -> bool:
        """Start a container on these pipes. If it gives False, runc wrote the cause to them.

        Its program must wait for input before it starts another.
        """
        spec["process"]["user"] = self.identify(user)
        if self._is_batch:
            spec["process"]["scheduler"] = {"policy": "SCHED_OTHER", "nice": os.nice(0)}
        linux.write_text(f"{self._mounts}/config.json", json.dumps(spec))
        run = ["run", "--detach", "--no-new-keyring", "--bundle", self._mounts, name]
        if wait(spawn([*self._runc, *run], stdio, _BRIEF_GO_PROGRAM)):
            return False
        state = _state(self._folder, name)
        with suppress(FileNotFoundError, ProcessLookupError):  # The runner will find it dead.
            slack = f"/proc/{state['init_process_pid']}/timerslack_ns"
            linux.write_text(slack, str(self._usual_slack))
        if spec["root"]["path"] == AGENT:
            pid = self._enclosure.adopted()
            self._agent_init = linux.pidfd_open(pid)
            # `runc exec` runs outside both namespaces, so it needs the number that holds there.
            state["init_process_pid"] = pid
            files.replace(f"{self._folder}/{name}/state.json", json.dumps(state))
            self.align_process_numbers()
        return True

    def align_process_numbers(self) -> None:
        linux.setns(self._agent_init, linux.NEW_PID)
        align_numbers()
        linux.setns(self._init, linux.NEW_PID)

    def make_private(self, paths: list[str]) -> None:
        """Mount empty folders over `paths`, for the verifier alone."""
        with self._as_the_agent_sees_it():
            for path in paths:
                parts = path.split("/")
                for depth in range(2, len(parts) + 1):
                    mounts.pin("/".join(parts[:depth]))
        view = f"{self._mounts}/verifier"
        linux.mount(f"{self._mounts}/{AGENT}", view, flags=linux.BIND)
        for path in paths:
            private = f"{self._folder}/private-{os.urandom(6).hex()}"
            os.mkdir(private)
            os.chmod(private, 0o777)
            linux.mount(private, view + path, flags=linux.BIND)

    @contextmanager
    def _as_the_agent_sees_it(self) -> Iterator[None]:
        with files.no_imports(), ExitStack() as back:
            try:
                linux.setns(self._agent_init, linux.NEW_MOUNT)
                back.callback(linux.setns, self._init, linux.NEW_MOUNT)
            except ProcessLookupError:  # Its memory limit has ended it. Its files remain.
                back.enter_context(files.inside(f"{self._mounts}/{AGENT}"))
            yield

    def is_running(self) -> bool:
        return not select.select([self._init], [], [], 0)[0]

    def cgroups(self, name: str) -> dict[str, str]:
        return _cgroups(self._folder, name)

    def put(self, archive: int, *, view: str) -> None:
        with files.inside(f"{self._mounts}/{view}"):
            files.extract(archive)

    def get(self, archive: int, *, view: str, path: str, limit: int) -> str:
        with files.inside(f"{self._mounts}/{view}"):
            return files.archive(path, archive, limit)

    def list_changes(self, listing: int) -> None:
        with files.inside(f"{self._folder}/upper"):
            found = changes.find(self._marks)
        with open(listing, "wb", closefd=False) as file:
            file.write(json.dumps(found).encode())

    def get_files(self, archive: int, listing: int, *, view: str) -> None:
        with files.inside(f"{self._mounts}/{view}"):
            changes.archive(listing, archive)

    def make_socket(self, line: int) -> None:
        """Send one that belongs to the sandbox's network, which is ours too."""
        with socket.socket() as made, socket.socket(fileno=os.dup(line)) as peer:
            wire.send(peer, {}, [made.fileno()])

    def close(self) -> None:
        self._enclosure.close()
        remove_cgroups(self._folder)
        os.chdir("/")
        with suppress(OSError):  # It was never mounted, if the start failed early.
            linux.unmount(self._mounts)


def remove_cgroups(folder: str) -> None:
    """All that `runc delete` would still have to do, without the cost of starting it."""
    for container in os.listdir(folder):
        with suppress(OSError):  # Not every entry is a container.
            for cgroup in _cgroups(folder, container).values():
                with suppress(OSError):
                    os.rmdir(cgroup)


def _cgroups(folder: str, container: str) -> dict[str, str]:
    return _state(folder, container)["cgroup_paths"] or {}


def _state(folder: str, container: str) -> Message:
    with open(f"{folder}/{container}/state.json", "rb") as file:
        state: Message = json.load(file)
    return state
