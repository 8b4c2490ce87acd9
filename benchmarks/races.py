"""The same work under each runner that can do it. A ratio is to the row's fastest peer."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import median

from bench import BIN, ROOT, Bench, print_head, print_row, show
from model import typing
from runners import PROVIDERS, attempt, run
from work import (
    IMAGE,
    Work,
    bash_turns,
    handing_over,
    on_a_terminal,
    task,
    usual_turns,
    with_sidecar,
)

PEERS, OURS = ("harbor", "inspect", "verifiers"), (*PROVIDERS, "python")
Time = Callable[[Bench, str], float]
_warmed: list[tuple[Time, str]] = []


@dataclass(frozen=True)
class Race:
    title: str
    time: Time
    peers: Collection[str] = PEERS[:2]
    ours: Collection[str] = OURS
    tool: Callable[[Bench], float] | None = None
    """The time of the tool underneath, with no runner around it."""
    warm_up: Time | None = None
    """For one that is run only once, as it is long."""


@dataclass(frozen=True)
class Job:
    work: Work
    through: str = ""
    """`vf-`, for our providers under `vf-eval`."""

    def __call__(self, bench: Bench, runner: str) -> float:
        return run(bench, self.through * (runner in OURS) + runner, self.work)


def long_race(title: str, work: Work, like: Work, **details: object) -> Race:
    return Race(title, Job(work), warm_up=Job(like), **details)


def round_trip(bench: Bench, runner: str) -> float:
    theirs = {
        "harbor": "harbor_timer:Timer",
        "inspect": f"{ROOT}/benchmarks/timers/inspect_timer.py",
    }
    run(bench, runner, Work(task(), agent=theirs.get(runner, "seatrial_timer:Timer")))
    seconds = float((note := bench.folder / "seconds").read_text())
    note.unlink()
    return seconds


def show_help(bench: Bench, runner: str) -> float:
    name = {"verifiers": "vf-eval"}.get(runner, runner)
    program = bench.program(runner, name) if runner in PEERS else BIN / "seatrial"
    seconds, output = bench.timed(program, "--help")
    assert "usage" in output.lower(), output
    return seconds


def load_tasks(bench: Bench, runner: str) -> float:
    dataset = str(Work(task(), tasks=10_000).dataset(bench))
    code = {
        "harbor": "from harbor.models.task.task import Task; from pathlib import Path\n"
        f"tasks = list(map(Task, Path({dataset!r}).iterdir()))",
        "inspect": f"from inspect_harbor import harbor; tasks = harbor(path={dataset!r}).dataset",
    }.get(runner, f"import seatrial; tasks = seatrial.load_tasks({dataset!r})")
    python = bench.program(runner, "python") if runner in PEERS else BIN / "python"
    seconds, output = bench.timed(python, "-c", f"{code}\nprint(len(tasks), 'tasks')")
    assert "10000 tasks" in output, output
    return seconds


def artifacts(title: str, make: str, check: str) -> Race:
    """inspect-harbor hands nothing over: it grades in the agent's container."""

    def tar(bench: Bench) -> float:
        copies = "for copy in kept verifier; do mkdir $copy; tar -xf all.tar -C $copy; done"
        script = f"cd {bench.scratch()}; mkdir out; (cd out; {make}); tar -cf all.tar out; {copies}"
        seconds, output = bench.timed("bash", "-ec", f"{script}; rm -r all.tar out verifier")
        assert not output, output
        return seconds

    return long_race(title, Work(handing_over(make, check)), SEPARATE, peers=["harbor"], tool=tar)


def docker_build(bench: Bench) -> float:
    context = COLD.dataset(bench) / "task-00000/environment"
    seconds, output = bench.timed("docker", "build", "--quiet", context)
    assert output.startswith("sha256:"), output
    return seconds


def docker_runs(count: int) -> Callable[[Bench], float]:
    """Containers that do nothing, with a trial's limits."""
    script = f"seq {count} | xargs -P 16 -n 1 docker run --rm --cpus 1 -m 1g {IMAGE} true"

    def time(bench: Bench) -> float:
        runs = [bench.timed("bash", "-c", f"{script} && echo ran") for _ in range(bench.rounds)]
        assert all(output.startswith("ran\n") for _, output in runs), runs
        return median(seconds for seconds, _ in runs)

    return time


PLAIN, SEPARATE = Work(task()), Work(handing_over("touch answer", "[ -e answer ]"))
COLD = Work(task(build="RUN echo NONCE >/nonce && cp -a /usr/lib /opt\nRUN ls -R /opt >/listing"))
FLOOD = "seq 12345678; touch printed"
# The sleep keeps all of them alive together.
CROWD = Work(with_sidecar(task("sleep 60", build="")), attempts=64, at_once=64)
COLUMNS = (*PEERS, "tool", *OURS)
RACES = [
    Race("One trial", Job(PLAIN), PEERS, tool=docker_runs(1)),
    long_race(
        "32 trials, 16 at once",
        Work(task(), 32, at_once=16),
        PLAIN,
        peers=PEERS,
        tool=docker_runs(32),
    ),
    Race("One command, round trip", round_trip, ours=PROVIDERS, warm_up=Job(PLAIN)),
    long_race("With a separate verifier", SEPARATE, SEPARATE),
    long_race(
        "With a sidecar as well",
        Work(with_sidecar(SEPARATE.files)),
        SEPARATE,
        peers=["harbor"],
        ours=PROVIDERS[1:],
    ),
    Race("`--help`", show_help, PEERS, ["native"]),
    Race("`terminus-2`, 30 turns", Job(usual_turns(30)), ["harbor"]),
    Race(
        "`vf-eval`, 64 rollouts of 10 turns, 16 at once",
        Job(bash_turns(10, 64, 16), "vf-"),
        ["verifiers"],
        PROVIDERS,
        warm_up=Job(bash_turns(2), "vf-"),
    ),
    Race("Loading 10,000 tasks", load_tasks, ours=["python"], warm_up=Job(PLAIN)),
    artifacts(
        "1 GB of artifacts", "yes | head -c 1G >blob", "[ $(stat -c %s blob) -gt 1000000000 ]"
    ),
    artifacts("50,000 small files", "seq 50000 | split -l 1 -a 4", "[ $(ls | wc -l) = 50000 ]"),
    long_race("100 MB of output", Work(task(FLOOD, "[ -e printed ]")), PLAIN),
    long_race(
        "100 MB on a terminal",
        on_a_terminal([typing((f"{FLOOD}\n", 60))], "[ -e printed ]"),
        usual_turns(30),
        peers=["harbor"],
    ),
    long_race("`bash`, 1,000 turns", bash_turns(1000), PLAIN, peers=["verifiers"]),
    long_race("A cold image", COLD, PLAIN, tool=docker_build),
    long_race(
        "The parity set, a second time, 4 at once",
        Work(at_once=4),
        Work(at_once=4),
        peers=["harbor"],
        ours=PROVIDERS[:2],
    ),
]


def measure(bench: Bench) -> None:
    absent = {*bench.without, *["podman"] * ("CONTAINER_HOST" not in os.environ)}
    names = ("Harbor", "inspect-harbor", "verifiers", "The tool", *(f"`{each}`" for each in OURS))
    print_head("", *names)
    for race in RACES:
        if bench.wants(race.title) and (bench.real_tasks or "parity" not in race.title):
            runners = [each for each in (*race.peers, *race.ours) if each not in absent]
            try:
                _hold(bench, race, runners)
            except AssertionError as failure:  # The other rows are still worth having.
                print_row(race.title, f"Failed: {failure}")
    if bench.wants(title := "64 Compose trials at once"):
        ends = {each: attempt(bench, each, CROWD) for each in {"harbor", "docker"} - absent}
        cells = {each: f"{lost} lost, in {time:.0f} s" for each, (time, lost, _) in ends.items()}
        print_row(title, *(cells.get(each, "") for each in COLUMNS))


def _hold(bench: Bench, race: Race, runners: list[str]) -> None:
    for runner in runners:
        if (warming := (race.warm_up or race.time, runner)) not in _warmed:
            _warmed.append(warming)
            warming[0](bench, runner)
    rounds = range(1 if race.warm_up else bench.rounds)
    turns = [[race.time(bench, runner) for runner in runners] for _ in rounds]
    times = dict(zip(runners, map(median, zip(*turns, strict=True)), strict=True))
    times |= {"tool": race.tool(bench)} if race.tool else {}
    best = min((times[peer] for peer in PEERS if peer in times), default=None)
    cells = {
        name: show(time) + (f" ({best / time:.1f}x)" if best and name in OURS else "")
        for name, time in times.items()
    }
    print_row(race.title, *(cells.get(name, "") for name in COLUMNS))
