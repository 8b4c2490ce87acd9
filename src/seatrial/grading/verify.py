"""Running a task's tests, beside the agent's work or on a copy of its artifacts."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from seatrial.errors import ImageError
from seatrial.grading.audit import bystanders
from seatrial.grading.audit.scripts import TESTS as TESTS
from seatrial.grading.causes import ended_by, issue
from seatrial.grading.collect import Artifacts
from seatrial.grading.downloads import DownloadCache
from seatrial.grading.false_starts import why_not_started
from seatrial.grading.reward import REWARD_FILES, read_reward
from seatrial.grading.verdict import Issue, Outcome, Verdict
from seatrial.sandboxes import ExecResult, Sandbox, transfer
from seatrial.sandboxes.output import read_capped
from seatrial.sandboxes.scripts import script_command
from seatrial.sandboxes.startup import VERIFIER_LOGS
from seatrial.tasks import Step, Task

OUTPUT = "test-stdout.txt"
SECOND_RUN = "with-agents-files"
TEXT_LIMIT = 256 * 1024  # Of the copies in `result.json`.


async def shared_view(sandbox: Sandbox) -> Sandbox:
    return await sandbox.verifier_view([TESTS, VERIFIER_LOGS])


async def furnish_verifier(sandbox: Sandbox, step: Step, artifacts: Artifacts) -> None:
    """`sandbox` is a fresh one, which the agent never saw."""
    look = f"echo $UID $GROUPS; [[ -f {TESTS}/test.sh ]]"
    found = await sandbox.exec(look, user=step.verifier.user, in_place=True)
    if found.exit_code and not step.tests:
        raise ImageError(
            f"the verifier's image has no {TESTS}/test.sh; its Dockerfile must copy it"
        )
    # They keep their modes, so they must belong to the user who tests them.
    user, group = map(int, found.stdout.split())
    await artifacts.restore(sandbox, (user, group))
    # After the artifacts, which may lie over these.
    await transfer.reset_folders(sandbox, [VERIFIER_LOGS])


async def verify(
    sandbox: Sandbox, task: Task, step: Step, folder: Path, cache: DownloadCache
) -> Verdict:
    """`folder` gets the verifier's files. The audit decides what follows from any `evidence`."""
    if (folder / OUTPUT).exists():
        folder /= SECOND_RUN
    is_exposed = False
    if not (step.verifier_environment or sandbox.hides_private_folders):
        is_exposed = await bystanders.are_present(sandbox, step.verifier.user)
        await transfer.reset_folders(sandbox, [TESTS, VERIFIER_LOGS])  # One may just have ended.
    for tests in step.tests:
        await transfer.upload(sandbox, tests, TESTS, only=task.files(tests))
    # To a file, where some tests read it back.
    command = f"exec >{VERIFIER_LOGS}/{OUTPUT} 2>&1\n{script_command(f'{TESTS}/test.sh')}"
    evidence = await bystanders.rehearse(sandbox, task, step) if is_exposed else {}
    command = bystanders.TRACING * is_exposed + command
    user, seconds = step.verifier.user, step.verifier.timeout_sec
    deadline = asyncio.timeout(None)
    async with cache.serve(sandbox, task.verifier_policy(step), step, deadline) as downloads:
        env = {**step.verifier_env, **downloads.env}
        folder.mkdir(parents=True, exist_ok=True)  # From here on, the tests may have started.
        # Only a new Bash would read BASH_ENV for a test.sh in another language.
        in_place = "BASH_ENV" not in {*sandbox.spec.image.env, *sandbox.spec.env, *env}
        result = await sandbox.exec(
            command, env=env, user=user, timeout=seconds, deadline=deadline, in_place=in_place
        )
        issues = await _download(sandbox, folder)  # At once, before anything else can write.
    outputs = {n: _read(folder / n) for n in (OUTPUT, *REWARD_FILES) if os.path.isfile(folder / n)}
    untraced = ExecResult(result.exit_code, b"", result.stderr_bytes, result.timed_out)
    verdict = _judge(untraced, seconds, folder, Verdict("failed", 0.0, issues, outputs=outputs))
    if is_exposed and verdict.reward:
        evidence |= await bystanders.review(sandbox, task, step, result, verdict.reward)
    verdict = replace(verdict, evidence=evidence)
    if verdict.reward or (folder / "ctrf.json").exists():
        return verdict
    cause = why_not_started(
        outputs.get(OUTPUT, ""), timed_out=result.timed_out, failed_downloads=downloads.failures
    )
    return replace(verdict, not_started=cause)


def _judge(result: ExecResult, seconds: float | None, folder: Path, so_far: Verdict) -> Verdict:
    if result.timed_out:
        return ended_by("verifier_timeout", f"the tests ran past {seconds:g} s", so_far)
    reward, problems = read_reward({n: folder / n for n in REWARD_FILES if n in so_far.outputs})
    if problems:
        so_far.issues.append(issue("reward_invalid", "; ".join(problems)))
    if reward is None:
        ending = result.failure or "ended with status 0"
        return ended_by("reward_missing", f"no valid reward; test.sh {ending}", so_far)
    outcome: Outcome = "passed" if reward.passes else "failed"
    return Verdict(
        outcome, reward.value, so_far.issues, reward.written, reward.metrics, so_far.outputs
    )


async def _download(sandbox: Sandbox, folder: Path) -> list[Issue]:
    try:
        await transfer.download(sandbox, VERIFIER_LOGS, folder)
    except transfer.Unavailable as reason:
        for name in REWARD_FILES:  # The verdict must not be lost with an outsized log.
            with suppress(transfer.Unavailable):
                await transfer.download(sandbox, f"{VERIFIER_LOGS}/{name}", folder / name)
        return [issue("logs_incomplete", str(reason))]
    return []


def _read(path: Path) -> str:
    return read_capped(path, TEXT_LIMIT).decode("utf-8-sig", errors="replace")
