"""Each runner's own overhead, on a task that does no work: Seatrial beside Harbor.

    python benchmarks/overhead.py --harbor PATH/TO/harbor-env [--registry-mirror URL]

It times whole commands with images warm, and checks that every trial passed.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from seatrial.sandboxes import PROVIDER_NAMES, Providers, SandboxOptions, start_sandbox
from seatrial.tasks import load_tasks

COMMANDS = 200
TASK = {
    "task.toml": "[environment]\ncpus = 1\nmemory_mb = 512\n",
    "instruction.md": "Do nothing.\n",
    "environment/Dockerfile": "FROM debian:13-slim\nWORKDIR /app\n",
    "solution/solve.sh": "#!/bin/bash\ntrue\n",
    "tests/test.sh": "#!/bin/bash\necho 1 >/logs/verifier/reward.txt\n",
}
# A Harbor agent that times commands through Harbor's own environment.
HARBOR_TIMER = """
import statistics, time
from harbor.agents.nop import NopAgent

class Timer(NopAgent):
    async def run(self, instruction, environment, context):
        times = []
        for _ in range(50):
            start = time.perf_counter()
            assert (await environment.exec("echo hello")).stdout == "hello\\n"
            times.append(time.perf_counter() - start)
        open("seconds", "w").write(str(statistics.median(times)))
"""


class Bench:
    def __init__(self, folder: Path, harbor: Path, mirror: str | None) -> None:
        self.folder, self.harbor, self.mirror = folder, harbor, mirror
        for name, text in {
            **{f"task/{k}": v for k, v in TASK.items()},
            "timer.py": HARBOR_TIMER,
        }.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    def job(self, runner: str, trials: int, at_once: int, agent: str = "oracle") -> float:
        jobs = Path(tempfile.mkdtemp(dir=self.folder))
        if runner == "harbor":
            command = [self.harbor / "bin/harbor", "run", "-p", "task", "-a", agent, "-y"]
        else:
            command = [Path(sys.executable).with_name("seatrial"), "run", "task", agent]
            command += [
                "--env",
                runner,
                *(["--registry-mirror", self.mirror] if self.mirror else []),
            ]
        command += ["-k", str(trials), "-n", str(at_once), "-o", jobs]
        quiet = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "PYTHONPATH": "."}
        start = time.perf_counter()
        subprocess.run(
            command, cwd=self.folder, env=os.environ | quiet, capture_output=True, check=True
        )
        seconds = time.perf_counter() - start
        results = [json.loads(file.read_text()) for file in jobs.glob("*/*/result.json")]
        rewards = [result["verifier_result"]["rewards"]["reward"] for result in results]
        assert rewards == [1] * trials, f"{runner} gave the rewards {rewards}"
        return seconds

    def command(self, runner: str) -> float:
        if runner == "harbor":
            self.job(runner, 1, 1, agent="timer:Timer")
            return float((self.folder / "seconds").read_text())
        return asyncio.run(self._own_command(runner))

    async def _own_command(self, env: str) -> float:
        [task] = load_tasks(self.folder / "task")
        times = []
        async with (
            Providers(env, SandboxOptions(registry_mirror=self.mirror)) as providers,
            start_sandbox(await providers.prepare(task), task.environment) as sandbox,
        ):
            for _ in range(COMMANDS):
                start = time.perf_counter()
                assert (await sandbox.exec("echo hello")).stdout == "hello\n"
                times.append(time.perf_counter() - start)
        return median(times)

    def help(self, runner: str) -> float:
        program = (
            self.harbor / "bin/harbor"
            if runner == "harbor"
            else Path(sys.executable).with_name("seatrial")
        )
        start = time.perf_counter()
        subprocess.run(
            [program, "--help"],
            env=os.environ | {"HARBOR_TELEMETRY": "0"},
            capture_output=True,
            check=True,
        )
        return time.perf_counter() - start


def show(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.2 else f"{seconds * 1000:.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--harbor", type=Path, required=True, help="a venv that has Harbor")
    parser.add_argument("--registry-mirror")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    options = parser.parse_args()
    runners = ("harbor", *PROVIDER_NAMES)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.harbor.absolute(), options.registry_mirror)
        rows: dict[str, Callable[[str], float]] = {
            "One trial": partial(bench.job, trials=1, at_once=1),
            "32 trials, 16 at once": partial(bench.job, trials=32, at_once=16),
            "One command, round trip": bench.command,
            "`--help`": bench.help,
        }
        for runner in runners:
            bench.job(runner, 1, 1)  # Warms the images.
        print("| | Harbor | " + " | ".join(f"`{name}`" for name in PROVIDER_NAMES) + " |")
        print("|---" * (len(runners) + 1) + "|")
        for title, measure in rows.items():
            rounds = [[measure(runner) for runner in runners] for _ in range(options.rounds)]
            theirs, *ours = map(median, zip(*rounds, strict=True))
            cells = [f"{show(seconds)} ({theirs / seconds:.1f}x)" for seconds in ours]
            print(f"| {title} | {show(theirs)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
