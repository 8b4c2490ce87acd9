"""Each runner's own overhead, on a task that does no work: Seatrial beside Harbor.

    python benchmarks/overhead.py --harbor PATH/TO/harbor-env [--registry-mirror URL]

It times whole commands with images warm, and checks that every trial passed.
"""

import argparse
import asyncio
import itertools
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

from seatrial.sandboxes import Providers, SandboxOptions, start_sandbox
from seatrial.tasks import load_tasks

PROVIDERS = ("native", "docker")
COMMANDS = 200
QUIET = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "PYTHONPATH": "."}
PLAIN = {
    "task.toml": "[environment]\ncpus = 1\nmemory_mb = 512\n",
    "instruction.md": "Do nothing.\n",
    "environment/Dockerfile": "FROM debian:13-slim\nWORKDIR /app\n",
    "solution/solve.sh": "#!/bin/bash\ntrue\n",
    "tests/test.sh": "#!/bin/bash\necho 1 >/logs/verifier/reward.txt\n",
}
SEPARATE = PLAIN | {
    "task.toml": 'artifacts = ["/app/answer"]\nverifier.environment_mode = "separate"\n'
    + PLAIN["task.toml"],
    "solution/solve.sh": "#!/bin/bash\ntouch /app/answer\n",
    "tests/Dockerfile": "FROM debian:13-slim\nCOPY test.sh /tests/\n",
    "tests/test.sh": "#!/bin/bash\n[ -e /app/answer ] && echo 1 >/logs/verifier/reward.txt\n",
}
COMPOSE = {
    "environment/docker-compose.yaml": """
services:
  main:
    depends_on: [side]
  side:
    image: debian:13-slim
    command: sleep infinity
"""
}
# The wait makes sure that all 64 are alive together.
CROWD = PLAIN | COMPOSE | {"solution/solve.sh": "#!/bin/bash\nsleep 60\n"}
TASKS = {"plain": PLAIN, "separate": SEPARATE, "sidecar": SEPARATE | COMPOSE, "crowd": CROWD}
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
        self.folder, self.mirror = folder, mirror
        self.programs = dict.fromkeys(PROVIDERS, Path(sys.executable).with_name("seatrial"))
        self.programs["harbor"] = harbor / "bin/harbor"
        (folder / "timer.py").write_text(HARBOR_TIMER)
        for task, files in TASKS.items():
            for name, text in files.items():
                (folder / task / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / task / name).write_text(text)

    def timed(self, runner: str, *arguments: str | Path) -> float:
        start = time.perf_counter()
        command = [self.programs[runner], *arguments]
        subprocess.run(command, cwd=self.folder, env=os.environ | QUIET, capture_output=True)
        return time.perf_counter() - start

    def attempt(
        self, runner: str, task: str, trials: int, at_once: int, agent: str = "oracle"
    ) -> tuple[float, int]:
        """The seconds that a job took, and how many of its trials did not pass."""
        jobs = Path(tempfile.mkdtemp(dir=self.folder))
        if runner == "harbor":
            arguments = ["-p", task, "-a", agent, "-y"]
        else:
            arguments = [task, agent, "--env", runner, "--max-retries", "0"]
            arguments += ["--registry-mirror", self.mirror] if self.mirror else []
        seconds = self.timed(
            runner, "run", *arguments, "-k", str(trials), "-n", str(at_once), "-o", jobs
        )
        results = [json.loads(file.read_text()) for file in jobs.glob("*/*/result.json")]
        verdicts = [result["verifier_result"] or {} for result in results]
        return seconds, trials - sum(each.get("rewards") == {"reward": 1} for each in verdicts)

    def job(
        self,
        runner: str,
        task: str = "plain",
        trials: int = 1,
        at_once: int = 1,
        agent: str = "oracle",
    ) -> float | None:
        if (runner, task) == ("native", "sidecar"):
            return None
        seconds, lost = self.attempt(runner, task, trials, at_once, agent)
        assert not lost, f"{runner} lost {lost} of {trials} trials of {task}"
        return seconds

    def command(self, runner: str) -> float:
        if runner == "harbor":
            self.job(runner, agent="timer:Timer")
            return float((self.folder / "seconds").read_text())
        return asyncio.run(self._own_command(runner))

    async def _own_command(self, env: str) -> float:
        [task] = load_tasks(self.folder / "plain")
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


def show(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.2 else f"{seconds * 1000:.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--harbor", type=Path, required=True, help="a venv that has Harbor")
    parser.add_argument("--registry-mirror")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    options = parser.parse_args()
    runners = ("harbor", *PROVIDERS)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.harbor.absolute(), options.registry_mirror)
        rows: dict[str, Callable[[str], float | None]] = {
            "One trial": bench.job,
            "32 trials, 16 at once": partial(bench.job, trials=32, at_once=16),
            "One command, round trip": bench.command,
            "With a separate verifier": partial(bench.job, task="separate"),
            "With a sidecar as well": partial(bench.job, task="sidecar"),
            "`--help`": lambda runner: bench.timed(runner, "--help"),
        }
        for runner, task in itertools.product(runners, ("plain", "separate", "sidecar")):
            bench.job(runner, task)  # Warms the images.
        print("| | Harbor | `native` | `docker` |\n|---|---|---|---|")
        for title, measure in rows.items():
            rounds = [[measure(runner) for runner in runners] for _ in range(options.rounds)]
            theirs, *ours = (all(each) and median(each) for each in zip(*rounds, strict=True))
            cells = [f"{show(own)} ({theirs / own:.1f}x)" if own else "" for own in ours]
            print(f"| {title} | {show(theirs)} | {' | '.join(cells)} |", flush=True)
        crowds = [bench.attempt(runner, "crowd", 64, 64) for runner in ("harbor", "docker")]
        theirs, own = (f"{lost} lost, in {seconds:.0f} s" for seconds, lost in crowds)
        print(f"| 64 Compose trials at once | {theirs} | | {own} |")


if __name__ == "__main__":
    main()
