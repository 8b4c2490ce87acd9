"""Many trials at once, a long job, and the size of the install."""

import json
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench import BIN, ROOT, Bench, print_head, print_row
from model import serving
from runners import command
from work import Work, bash_turns, task

MODEL_SEC, LONG_JOB = 45, 5000


class Sample(NamedTuple):
    time: float
    runner_mb: float
    descriptors: int
    finished: int
    live: int
    helpers_mb: float


def measure(bench: Bench) -> None:
    print_head("", "Measured")
    for env, count in (("native", 256), ("docker", 128)):
        if bench.wants(title := f"{count} trials at once on `{env}`"):
            samples, summary = watch(bench, env, bash_turns(3, count, count), MODEL_SEC)
            peak = max(samples, key=lambda sample: sample.runner_mb + sample.helpers_mb)
            assert max(sample.live for sample in samples) == count
            print_row(
                title,
                f"{summary['passed']} passed, {summary['errors']} errors. For each: "
                f"{peak.runner_mb / count:.1f} MB in the runner, "
                f"{peak.helpers_mb / count:.1f} MB in its helpers",
            )
    if bench.wants(title := f"{LONG_JOB:,} trials in one job"):
        before = traces()
        samples, summary = watch(bench, "native", Work(task(), attempts=LONG_JOB, at_once=16))
        left = {kind: len(found - before[kind]) for kind, found in traces().items()}
        fifths = [f"Fifth {number + 1}: {fifth(samples, number)}" for number in range(5)]
        print_row(title, f"{summary['passed']:,} passed. {'. '.join(fifths)}. Left over: {left}")
    if bench.wants(title := "Packages in the core install"):
        resolve = [BIN / "uv", "pip", "compile", "--quiet", ROOT / "pyproject.toml"]
        print_row(title, 1 + subprocess.check_output(resolve, text=True).count("=="))


def watch(bench: Bench, env: str, work: Work, delay: float = 0) -> tuple[list[Sample], dict]:
    results, samples, others = bench.scratch(), [], processes()
    with serving(work.script, delay) as url:
        argv = map(str, command(bench, env, work, work.dataset(bench), results, url))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(list(argv), env=bench.env, **quiet) as runner:
            while runner.poll() is None:
                with suppress(OSError):
                    samples.append(sample(runner.pid, results, others))
                time.sleep(2)
    [head] = results.glob("*/result.json")
    return samples, json.loads(head.read_text())["summary"]


def sample(runner: int, results: Path, others: set[int]) -> Sample:
    """Every new process is a helper: the sandboxes' own, and the engine's for each container."""
    return Sample(
        time.monotonic(),
        megabytes(runner),
        len(list(Path(f"/proc/{runner}/fd").iterdir())),
        len(list(results.glob("*/task-*"))),
        len(list(results.glob("*/.running/*"))),
        sum(map(megabytes, processes() - others - {runner})),
    )


def fifth(samples: list[Sample], number: int) -> str:
    part = [each for each in samples if each.finished and 5 * each.finished // LONG_JOB == number]
    rate = (part[-1].finished - part[0].finished) / (part[-1].time - part[0].time)
    memory, files = median(s.runner_mb for s in part), median(s.descriptors for s in part)
    return f"{rate:.1f} a second, {memory:.0f} MB, {files:.0f} descriptors"


def megabytes(pid: int) -> float:
    """Shared pages count once, split among those who share them."""
    with suppress(OSError, TypeError):
        report = Path(f"/proc/{pid}/smaps_rollup").read_text()
        return int(re.search(r"Pss: +(\d+)", report)[1]) * 1024 / 1e6
    return 0


def processes() -> set[int]:
    """Not the kernel's own, which have no program."""
    return {int(exe.parent.name) for exe in Path("/proc").glob("[0-9]*/exe") if exe.exists()}


def traces() -> dict[str, set]:
    return {
        "mounts": set(Path("/proc/self/mounts").read_text().splitlines()),
        "cgroups": set(Path("/sys/fs/cgroup").rglob("seatrial-*")),
        "processes": processes(),
    }
