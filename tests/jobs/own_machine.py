"""A cache, a small disk and a Docker engine of a test's own, so that it disturbs no other."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from support import CI_DIR, SEATRIAL, command_lines, need, need_root_and, seatrial, wait_until

from seatrial.sandboxes.docker.container import LABEL
from seatrial.tasks import default_cache_dir


class Machine:
    """It shares the tests' programs; and their images, unless it is to remove any."""

    def __init__(self, cache, *, own_images=False, **variables):
        self.cache, home = cache, f"native-{os.geteuid()}"
        (cache / home).mkdir(parents=True)
        for name in ("tools", *[f"{home}/images"] * (not own_images)):
            if (default_cache_dir() / name).exists():
                (cache / name).symlink_to(default_cache_dir() / name)
        self.env = os.environ | {"SEATRIAL_CACHE_DIR": str(cache), **variables}
        self._claims, self._sandboxes = set(), set()

    def run(self, *arguments, **options):
        return seatrial(*arguments, env=self.env, **options)

    @contextmanager
    def launch(self, *arguments):
        """The process has `said`, which gives its standard error so far."""
        with tempfile.NamedTemporaryFile() as log:
            command = [*SEATRIAL, *map(str, arguments)]
            job = subprocess.Popen(
                command, stdout=log, stderr=log, env=self.env, start_new_session=True
            )
            job.said = Path(log.name).read_text
            try:
                wait_until(lambda: "Running" in job.said() or job.poll() is not None)
                self.note_names()
                yield job
            finally:
                self.note_names()
                job.kill()
                job.wait()

    def docker(self, *arguments, **options):
        return subprocess.check_output(["docker", *arguments], env=self.env, **options).split()

    def note_names(self):
        """Of what its jobs hold outside the cache, to look for when the cache has lost them."""
        self._claims |= {path.stem for path in self.cache.glob("claims/docker-*/*")}
        for keeper in self.cache.glob("native-*/running/*"):
            self._sandboxes.update(*(names for _, names, _ in islice(os.walk(keeper), 1)))

    def traces(self):
        self.note_names()
        found = {*self.cache.glob("claims/*/*"), *self.cache.glob("native-*/running/*")}
        for claim in self._claims:
            for listing in (["ps", "--all"], ["network", "ls"], ["volume", "ls"]):
                found |= {*self.docker(*listing, "--quiet", f"--filter=label={LABEL}={claim}")}
        for _, names, _ in os.walk("/sys/fs/cgroup") if self._sandboxes else ():
            found |= {name for name in names if name[9:21] in self._sandboxes}
        lines = [*command_lines(), *Path("/proc/mounts").read_text().splitlines()]
        return found | {line for line in lines if f"{self.cache}/" in line}


def marked(number):
    """A long `sleep` that no other test has."""
    return f"sleep 9876{number}.{os.getpid()}"


def running(command):
    """The ids of the processes with exactly this command line."""
    found, wanted = [], command.replace(" ", "\0").encode() + b"\0"
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [int(path.name)] * ((path / "cmdline").read_bytes() == wanted)
    return found


def wake(command):
    """End a `marked` sleep, once one has begun, so that its trial goes on."""
    wait_until(lambda: running(command))
    [pid] = running(command)
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: pid not in running(command))


def results(job):
    """By trial: its outcome, then the last code of each earlier try that ended."""

    def read(folder):
        return json.loads((folder / "result.json").read_text())

    return {
        trial.name: [read(trial)["outcome"]]
        + [
            read(file.parent)["issues"][-1]["code"]
            for file in sorted(trial.glob("retries/*/result.json"))
        ]
        for trial in job.glob("*__*")
    }


@contextmanager
def small_disk(folder, megabytes):
    need_root_and("mount")
    folder.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder], check=True
    )
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    """Gives the file to remove."""
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filling", "bs=1M"], capture_output=True)
    return disk / "filling"


class OwnEngine:
    """In its own network and process namespaces: it has no way out, and it ends all at once."""

    def __init__(self, data):
        need_root_and("unshare", "docker")
        homes = [CI_DIR / "engine"]
        homes.append(Path(shutil.which("docker")).resolve().parents[2])
        folders = [f"{home}/usr/{part}" for home in homes for part in ("sbin", "bin")]
        self._path = os.pathsep.join([*folders, os.environ["PATH"]])
        need(shutil.which("dockerd", path=self._path), "dockerd")
        self._data, self._sockets = data, tempfile.TemporaryDirectory()
        self.host = f"unix://{self._sockets.name}/docker.sock"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self._sockets.cleanup()

    def start(self):
        script = (
            'mount -t tmpfs tmpfs /run; echo {} >/run/daemon.json; dockerd --host "$0" '
            '--data-root "$1" --config-file /run/daemon.json --bridge none --iptables=false & wait'
        )
        namespaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._process = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-c", script, self.host, self._data],
            env=os.environ | {"PATH": self._path},
            stderr=subprocess.DEVNULL,
        )
        ask = ["docker", "--host", self.host, "info"]
        wait_until(lambda: subprocess.run(ask, capture_output=True).returncode == 0)

    def kill(self):
        pid = self._process.pid
        for first in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(first), signal.SIGKILL)
        self._process.wait()
