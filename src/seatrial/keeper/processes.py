"""Starting programs, and the process namespace that makes sure they end."""

import _thread
import os
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence

from seatrial.keeper import linux

_CAT = shutil.which("cat") or "/bin/cat"


def spawn(argv: Sequence[str], stdio: Sequence[int], env: Mapping[str, str] = os.environ) -> int:
    return os.posix_spawn(
        argv[0],
        tuple(argv),
        env,
        file_actions=[(os.POSIX_SPAWN_DUP2, source, fd) for fd, source in enumerate(stdio)],
        # Python ignores these two, and a program would inherit that.
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )


def wait(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def fork(action: Callable[[], object]) -> int:
    """Run `action` in a child, until it returns or replaces the child with a program."""
    errors, report = os.pipe()
    if not (pid := os.fork()):
        try:
            action()
        except BaseException as error:
            os.write(report, str(error).encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(report)
    with open(errors, "rb") as file:
        failure = file.read().decode()
    if failure:
        wait(pid)
        raise OSError(failure)
    return pid


def align_numbers() -> None:
    """Give each new process of our children's namespace the same number in the enclosure's.

    Otherwise a test that reads a server's pid file would find another process, or none.
    The two counters advance together, until something starts in the outer namespace alone.
    """
    for _ in range(10):  # A process that starts while we set the counter puts it out again.
        if not (child := os.fork()):
            try:
                linux.write_text("/proc/sys/kernel/ns_last_pid", os.readlink("/proc/self"))
                _thread.start_new_thread(_exit_with_check, ())  # Cheaper than a second fork.
                time.sleep(1)
            finally:
                os._exit(1)
        if not (status := os.waitpid(child, os.WUNTRACED)[1]):
            break
        if os.WIFSTOPPED(status):  # By one of the agent's processes.
            os.kill(child, signal.SIGKILL)
            wait(child)


def _exit_with_check() -> None:
    """With 0, if this thread has the same number in both namespaces."""
    os._exit(not os.readlink("/proc/thread-self").endswith(f"/{_thread.get_native_id()}"))


class Enclosure:
    """New mount and process namespaces for this process's children, which all end with it.

    Their first process is `cat`, reading a pipe that only we hold, so it ends even if we are
    killed, and the kernel then kills the rest. It runs `prepare` first.
    """

    def __init__(self, prepare: Callable[[], object] = lambda: None) -> None:
        self._outer_proc = os.open("/proc", os.O_PATH)
        linux.unshare(linux.NEW_MOUNT | linux.NEW_PID)
        linux.mount("none", "/", flags=linux.RECURSIVE | linux.SLAVE)
        held, self._lifeline = os.pipe()

        def become_init() -> None:
            linux.mount("proc", "/proc", "proc", linux.NOSUID | linux.NODEV | linux.NOEXEC)
            prepare()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans.
            os.dup2(held, 0)
            os.execve(_CAT, ["init"], {})

        self.init = fork(become_init)
        os.close(held)

    def adopted(self) -> int:
        """The one program that has put itself in the background, by its number outside."""
        path = f"{self.init}/task/{self.init}/children"
        with open(os.open(path, os.O_RDONLY, dir_fd=self._outer_proc), "rb") as file:
            children = file.read().split()
        if not children:
            raise OSError("the program ended as soon as it started")
        return int(children[-1])

    def close(self) -> None:
        os.close(self._lifeline)
        while os.wait()[0] != self.init:
            pass
