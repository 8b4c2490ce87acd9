"""Whole episodes and forks on `native`, beside bare runc starting and removing sandboxes."""

import asyncio
import json
import os
import subprocess
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from bench import Bench, write
from work import IMAGE

import seatrial
from seatrial.sandboxes import Providers, SandboxOptions
from seatrial.tasks import Task

COUNT, AT_ONCE = 200, 16
FILES = {
    "instruction.md": "Make the file.\n",
    "task.toml": f'[environment]\ndocker_image = "{IMAGE}"\nworkdir = "/app"\n',
    "tests/test.sh": "[ -e done ] && echo 1 >/logs/verifier/reward.txt\n",
}


def bare(runc: str, layers: list[str], folder: Path, number: int) -> None:
    """An overlay, and a container on it in runc's default configuration, which has no network."""
    bundle = folder / f"bundle-{number}"
    for name in ("upper", "work", "rootfs"):
        (bundle / name).mkdir(parents=True)
    config = json.loads((folder / "config.json").read_text())
    config["process"] |= {"terminal": False, "args": ["sleep", "infinity"]}
    (bundle / "config.json").write_text(json.dumps(config))
    run = partial(subprocess.run, cwd=bundle, check=True, stdin=subprocess.DEVNULL)
    options = f"lowerdir={':'.join(layers)},upperdir=upper,workdir=work,volatile"
    name = f"bare-{os.getpid()}-{number}"
    run(["mount", "-t", "overlay", "overlay", "-o", options, "rootfs"])
    run([runc, "run", "--detach", name])
    run([runc, "delete", "--force", name])
    run(["umount", "rootfs"])
    subprocess.run(["rm", "-rf", bundle], check=True)


async def whole(task: Task) -> None:
    async with seatrial.episode(task, env="native") as episode:
        await episode.exec("touch done")
        assert (await episode.grade()).outcome == "passed"


async def rate(one: Callable[[int], Awaitable[object]]) -> float:
    numbers, start = iter(range(COUNT)), time.perf_counter()

    async def work() -> None:
        for number in numbers:
            await one(number)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return COUNT / (time.perf_counter() - start)


async def milliseconds_to_enter(make: Callable[[], object]) -> float:
    times = []
    for _ in range(30):
        start = time.perf_counter()
        async with make() as episode:
            await episode.exec("true")
            times.append(time.perf_counter() - start)
    return 1000 * median(times)


async def compare(folder: Path, count: int, mirror: str | None) -> None:
    [task] = seatrial.load_tasks(write(folder / "task", FILES))
    async with Providers("native", SandboxOptions(registry_mirror=mirror)) as providers:
        provider = await providers.prepare(task)
        runc, image = (await provider.facts())["runc"], await provider.prepare(task.environment)
        layers = [str(provider._runtime.layer_store / layer) for layer in image.layers]
    await asyncio.to_thread(subprocess.run, [runc, "spec"], cwd=folder, check=True)
    await whole(task)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        floor = partial(
            asyncio.get_running_loop().run_in_executor, pool, bare, runc, layers, folder
        )
        rounds = [(await rate(floor), await rate(lambda _: whole(task))) for _ in range(count)]
    theirs, ours = map(median, zip(*rounds, strict=True))
    print(f"Bare runc: {theirs:.1f} a second. Episodes: {ours:.1f} ({ours / theirs:.0%})")

    start = partial(seatrial.episode, task, env="native")
    async with start() as parent:
        print(f"A fresh start: {await milliseconds_to_enter(start):.0f} ms")
        for files in (1, 100):
            await parent.exec(f"for n in {{1..{files}}}; do head -c 10000 /dev/urandom >$n; done")
            fork = await milliseconds_to_enter(parent.fork)
            print(f"A fork with {files} x 10 kB of changed files: {fork:.0f} ms")


def measure(bench: Bench) -> None:
    os.environ["SEATRIAL_REGISTRY_MIRROR"] = bench.mirror or ""
    asyncio.run(compare(bench.scratch(), bench.rounds, bench.mirror))
