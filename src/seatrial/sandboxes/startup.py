"""From an environment to a sandbox that is ready for an agent or a verifier."""

import asyncio
import posixpath
import shlex
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from seatrial.errors import HealthcheckError, SandboxError
from seatrial.sandboxes import transfer
from seatrial.sandboxes.base import KEEP_ALIVE, OWN_COMMAND, Sandbox, SandboxSpec
from seatrial.sandboxes.gpus import Gpu
from seatrial.sandboxes.options import CA_ENV
from seatrial.sandboxes.provider import Provider
from seatrial.tasks import Environment, Healthcheck

AGENT_LOGS, VERIFIER_LOGS, ARTIFACT_LOGS = "/logs/agent", "/logs/verifier", "/logs/artifacts"
# An entrypoint that has not started our command by then is taken to be a server that never will.
_ENTRYPOINT_WAIT_SEC = 10
_STILL_RUNNING = 213


@asynccontextmanager
async def start_sandbox(
    provider: Provider,
    environment: Environment,
    gpus: Sequence[Gpu] = (),
    mounts: Mapping[str, Path] | None = None,
) -> AsyncIterator[Sandbox]:
    async with (
        provider.place_for(environment) as place,
        _start_at(place, environment, gpus, mounts or {}) as sandbox,
    ):
        yield sandbox


@asynccontextmanager
async def _start_at(
    provider: Provider, environment: Environment, gpus: Sequence[Gpu], mounts: Mapping[str, Path]
) -> AsyncIterator[Sandbox]:
    config, options = environment.config, provider.options
    image = await provider.prepare(environment)
    spec = SandboxSpec(
        image=image,
        env={**(CA_ENV if options.ca_files else {}), **environment.env, **options.env},
        workdir=posixpath.join(image.workdir, config.workdir) if config.workdir else image.workdir,
        cpus=config.cpus,
        memory_mb=config.memory_mb,
        policies=environment.policies,
        gpus=gpus,
        users_limits=options.users_limits,
        mounts=mounts,
    )
    seconds, sandbox = config.build_timeout_sec, None
    try:
        try:
            async with asyncio.timeout(seconds):
                sandbox = await provider.create(spec, environment)
                await _furnish(sandbox, environment, options.ca_files)
        except TimeoutError:
            raise SandboxError(f"the sandbox did not start in {seconds:g} s") from None
        sandbox.control = _control(provider, spec, environment)
        yield sandbox
    finally:
        if sandbox:
            provider.discard(sandbox)


async def await_health(sandbox: Sandbox, check: Healthcheck, user: str | int | None = None) -> None:
    grace_ends = time.monotonic() + check.start_period_sec
    failures = 0
    while True:
        in_grace = time.monotonic() < grace_ends
        result = await sandbox.exec(check.command, user=user, timeout=check.timeout_sec)
        if result.exit_code == 0:
            return
        failures += not in_grace
        if failures >= max(check.retries, 1):
            raise HealthcheckError(f"the health check `{check.command}` {result.failure}")
        await asyncio.sleep(check.start_interval_sec if in_grace else check.interval_sec)


def _control(
    provider: Provider, spec: SandboxSpec, environment: Environment
) -> Callable[[str], Awaitable[bool]]:
    """Tells a sandbox that its commands have broken from a machine that is in trouble."""
    proven = set()

    async def works(user: str) -> bool:
        with suppress(SandboxError, TimeoutError):
            if user not in proven:
                async with asyncio.timeout(environment.config.build_timeout_sec):
                    untouched = await provider.create(spec, environment)
                try:
                    await untouched.exec("true", user=user)
                    proven.add(user)
                finally:
                    provider.discard(untouched)
        return user in proven

    return works


async def _furnish(sandbox: Sandbox, environment: Environment, files: Mapping[str, bytes]) -> None:
    logs = [(folder, None) for folder in (AGENT_LOGS, VERIFIER_LOGS, ARTIFACT_LOGS)]
    entries = [*logs, *files.items()]
    await transfer.put(sandbox, entries)
    image, workdir = sandbox.spec.image, sandbox.spec.workdir
    if image.entrypoint or sandbox.own_command:
        await _run_entrypoint(sandbox)
    if check := _image_healthcheck(image.config.get("Healthcheck") or {}):
        await await_health(sandbox, check)
    if environment.loose_files:
        await transfer.upload(sandbox, environment.loose_files, workdir)


async def _run_entrypoint(sandbox: Sandbox) -> None:
    """Start it with Harbor's arguments, unless Compose has, and wait until its set-up is over.

    It is not the first process, so the sandbox survives an agent that kills it.
    """
    image = sandbox.spec.image
    command = shlex.join(sandbox.own_command or [*image.entrypoint, *KEEP_ALIVE])
    if sandbox.own_command:
        launch = f"""running() {{
          for process in /proc/[0-9]*; do
            read -r line 2>/dev/null <$process/cmdline; [[ $line == *{OWN_COMMAND}* ]] && return
          done
        }}"""
        check = "running || exit 0"
    else:
        launch, check = (
            f"set -m; {command} & set +m",
            "kill -0 $! 2>/dev/null || { wait $!; exit; }",
        )
    script = f"""
        {launch}
        while {check}; ((SECONDS < {_ENTRYPOINT_WAIT_SEC * ("sleep infinity" in command)})); do
          for process in /proc/[0-9]*; do
            read -r -d '' program 2>/dev/null <$process/cmdline
            [[ $program == sleep && $process != /proc/1 ]] &&
              {{ read -r -d ''; read -r -d '' how_long; }} 2>/dev/null <$process/cmdline &&
              [[ $how_long == infinity ]] && exit {_STILL_RUNNING}
          done
          sleep 0.02
        done
        exit {_STILL_RUNNING}
    """
    result = await sandbox.exec(script, cwd=image.workdir)
    if result.exit_code != _STILL_RUNNING:
        raise SandboxError(f"the start-up command `{command}` {result.failure or 'has ended'}")


def _image_healthcheck(declared: Mapping[str, Any]) -> Healthcheck | None:
    """Compose waits for an image's HEALTHCHECK. We allow it as long, but ask more often."""
    kind, *words = declared.get("Test") or ["NONE"]
    if kind == "NONE":
        return None
    interval, timeout = ((declared.get(key) or 30e9) / 1e9 for key in ("Interval", "Timeout"))
    allowed = declared.get("StartPeriod", 0) / 1e9 + interval * (declared.get("Retries") or 3)
    return Healthcheck(
        command=words[0] if kind == "CMD-SHELL" else shlex.join(words),
        timeout_sec=timeout,
        start_period_sec=allowed,
        start_interval_sec=min(interval, 0.5),
        retries=1,
    )
