"""A job of 10,000 trials in `seatrial report`, `seatrial view` and `harbor view`.

A viewer is timed in Chromium, until the job's page shows a task: from its command's start, and
from the request alone. Each round has new servers. Then a trajectory of 1,000 turns is scrolled.
"""

import random
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path
from statistics import median, quantiles

from bench import Bench, print_head, print_row, show
from made_jobs import add_trajectory, make_job, viewing
from playwright.sync_api import Browser, sync_playwright
from support import SEATRIAL, seatrial, wait_until

TRIALS, ATTEMPTS, TURNS = 10_000, 5, 1000
# 600 frames of 200 pixels, from the middle. It gives each frame's length.
SCROLL = """async () => {
  scrollTo(0, document.body.scrollHeight / 2);
  const times = [];
  while (times.length <= 600) {
    times.push(await new Promise(requestAnimationFrame));
    scrollBy(0, 200);
  }
  return times.slice(1).map((time, index) => time - times[index]);
}"""


def time_viewer(bench: Bench, browser: Browser, command: list, route: str) -> tuple[float, float]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with browser.new_page() as page:
        page.set_default_timeout(600_000)
        started, env = time.perf_counter(), bench.env
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, "--port", str(port)], env=env, **quiet) as server:
            try:
                wait_until(is_listening, 600)
                asked = time.perf_counter()
                page.goto(f"http://127.0.0.1:{port}{route}", wait_until="commit")
                page.wait_for_function(r"() => /task-\d/.test(document.body?.innerText)")
                return time.perf_counter() - started, time.perf_counter() - asked
            finally:
                server.kill()


def time_report(job: Path, trials: int) -> float:
    started = time.perf_counter()
    assert re.search(rf"Score: .*/{trials}\)", seatrial("report", job).stdout)
    return time.perf_counter() - started


def measure(bench: Bench) -> None:
    jobs = bench.scratch()
    with sync_playwright() as playwright:
        tasks = [f"task-{number:04}" for number in range(TRIALS // ATTEMPTS)]
        draw = random.Random(0)
        rewards = {task: draw.choices([0, 1], k=ATTEMPTS) for task in tasks}
        job = make_job(jobs / "large", rewards, cost=0.5, categories="abcdefgh", model="m")
        add_trajectory(job / "task-0000__1", TURNS)
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
        )
        harbor = [bench.program("harbor", "harbor"), "view", jobs, "--jobs", "--no-build"]
        rounds = [
            (
                *time_viewer(bench, browser, harbor, "/jobs/large"),
                *time_viewer(bench, browser, [*SEATRIAL, "view", jobs], "/#job?job=large"),
                time_report(job, len(tasks) * ATTEMPTS),
            )
            for _ in range(bench.rounds)
        ]
        theirs, theirs_asked, ours, ours_asked, report = map(median, zip(*rounds, strict=True))
        print_head("", "`harbor view`", "Seatrial")
        for title, (them, us) in {
            "`view`, from the command's start": (theirs, ours),
            "`view`, from the first request": (theirs_asked, ours_asked),
            "`report`": (theirs, report),
        }.items():
            print_row(title, show(them), f"{show(us)} ({them / us:.1f}x)")

        with viewing(jobs) as address, browser.new_page() as page:
            page.goto(f"{address}/#trial?job=large&trial=task-0000__1&tab=Trajectory")
            page.get_by_text(f"{TURNS:,} turns").wait_for(timeout=600_000)
            frames = page.evaluate(SCROLL)
        usual, slow = median(frames), quantiles(frames, n=20)[-1]
        print(f"\nA frame of {TURNS:,} turns: median {usual:.1f} ms, 95th centile {slow:.1f} ms")
