"""Catching the processes that the agent left running, where they can reach the verifier's folders.

Nothing in a container tells who wrote a file. So they are watched while no verifier runs, when
whatever happens is their doing; and the reward is compared with what `test.sh` itself wrote.
"""

import asyncio
import re
import shlex
from contextlib import suppress

from seatrial.errors import SandboxError
from seatrial.grading.audit.files import Entry, Files, TooMuch
from seatrial.grading.audit.scripts import TESTS, Scripts
from seatrial.grading.reward import REWARD_FILES, read_reward
from seatrial.sandboxes import ExecResult, Sandbox, transfer
from seatrial.sandboxes.startup import VERIFIER_LOGS
from seatrial.tasks import Step, Task

_PATIENCE_SEC = 60
# Our own are the first process, `sleep infinity`, and shells that wait for a command.
_SURVEY = """
    exec 2>/dev/null; set -- /proc/[0-9]*
    for process; do
      [[ " /proc/1 $_st_self /proc/$BASHPID " == *" $process "* ]] && continue
      mapfile -d '' words <$process/cmdline; read -r wait <$process/wchan
      [[ ${words[*]} == 'bash -p' && $wait == *pipe* && $process/exe -ef $BASH ]] && continue
      [[ ${words[*]} == 'sleep infinity' && $process/exe -ef $(type -P sleep) ]] && continue
      [[ -d $process/fd && $(<$process/stat) != *') Z '* ]] && exit 1
      [[ -d $process ]] || exit 1 # It may have left a child.
    done
    exit 0
"""
_FAILING = f'"$BASH" -c "sleep .05; echo 0 >{VERIFIER_LOGS}/reward.txt" {TESTS}/test.sh; sleep .2'
_TIMES = f"find {TESTS} -type f -exec stat -c '%x|%y|%z|%n' {{}} +"
# Bash traces `test.sh` to our channel: each command as written, and then its expanded words.
TRACING = r"""
    exec 219>&1 218<<'END'
exec 218<&-; BASH_XTRACEFD=219 PS4=$'+\036${BASH_COMMAND-}\037'
if [[ $_st_env ]]; then BASH_ENV=$_st_env; else unset BASH_ENV; fi
if [[ -r $_st_env ]]; then . "$_st_env"; fi
unset _st_env; set -x
END
    read -r first_line </tests/test.sh
    [[ $first_line == '#!'* && $first_line != *bash* ]] ||
      export _st_env=$BASH_ENV BASH_ENV=/dev/fd/218
"""
_TO_REWARD = r"(?i)[^>]>\s*\S*(?:reward\.(?:txt|json)|\$\{?reward_?(?:file|path|txt|json)\}?)\W?$"
_HARMLESS = r"echo|printf|exit|return|cat|ls|sleep|true|:|\[\[?|\w+=.*"
_LEFT = "by a process that the agent left running"


async def are_present(sandbox: Sandbox, user: str | int | None) -> bool:
    """Ask before the work that a process could spoil, since it may end right after."""
    with suppress(SandboxError):  # They may be killing every shell.
        survey = await sandbox.exec(_SURVEY, cwd="/", user=user, timeout=10, in_place=True)
        return survey.exit_code != 0
    return True


async def rehearse(view: Sandbox, task: Task, step: Step) -> dict[str, str]:
    """Before the tests, which are in place: whatever stirs is evidence, by path."""
    found = await _play_a_fail(view, step)
    listing = await _run(view, step, _TIMES, in_place=True)
    times = re.findall(r"(?m)^(.+?)\|(.+?)\|(.+?)\|(.+)", listing.stdout)
    for read, written, placed, path in times:
        if read != written and read >= placed:
            found[path] = f"read {_LEFT}"
    return found | dict.fromkeys(await _changed_tests(view, task, step), f"written {_LEFT}")


async def review(
    view: Sandbox, task: Task, step: Step, run: ExecResult, reward: float
) -> dict[str, str]:
    """What speaks against the `reward`. `run` is that of test.sh, with `TRACING`."""
    code = await asyncio.to_thread(lambda: Scripts(task, step).code)
    found = {
        path: "changed while the tests ran"
        for path, change in (await _changed_tests(view, task, step)).items()
        if not _is_the_verifiers(path, *change, code)
    }
    written = _last_writes(run.stdout, reward)
    if any(written):
        return found
    if written:
        return found | {VERIFIER_LOGS: "the reward is not the one that test.sh wrote"}
    if run.exit_code > 128:
        return found | {VERIFIER_LOGS: "test.sh was killed before it wrote a reward"}
    await transfer.reset_folders(view, [VERIFIER_LOGS])
    return found | await _play_a_fail(view, step)


async def _run(view: Sandbox, step: Step, script: str, *, in_place: bool = False) -> ExecResult:
    user = step.verifier.user
    return await view.exec(script, cwd="/", user=user, timeout=_PATIENCE_SEC, in_place=in_place)


async def _play_a_fail(view: Sandbox, step: Step) -> dict[str, str]:
    await _run(view, step, _FAILING)
    found, files = {}, Files(view)
    for name in REWARD_FILES:
        entry = await files.read(path := f"{VERIFIER_LOGS}/{name}")
        if entry and (name, entry.content) != ("reward.txt", b"0\n"):
            found[path] = f"written {_LEFT}"
    await transfer.reset_folders(view, [VERIFIER_LOGS])
    return found


async def _changed_tests(view: Sandbox, task: Task, step: Step) -> dict[str, tuple[Entry, bool]]:
    """Each as it is now, and whether it is new. A file that was put back has lost its time."""
    now: dict[str, Entry] = {}
    with suppress(TooMuch):
        now = await Files(view).under(TESTS)

    def compare() -> dict[str, tuple[Entry, bool]]:
        ours = Scripts(task, step).uploaded
        return {
            path: (entry, path not in ours)
            for path, entry in now.items()
            if path not in ours or not (ours[path].is_symlink() or entry.is_copy_of(ours[path]))
        }

    return await asyncio.to_thread(compare)


def _is_the_verifiers(path: str, entry: Entry, is_new: bool, code: str) -> bool:
    """Tests unpack data beside themselves, and some edit their own files or keep a database."""
    name = path.rpartition("/")[2]
    if is_new:
        return name not in ("conftest.py", "pytest.ini") or name in code
    file = re.escape(name)
    writes = rf"(?:>\s*|\b(?:sed -i|touch\b|(?:cp|mv) \S)[^;&|\n]* )\S*{file}"
    writes += rf"""|{file}.*(?:\.write|["'][wa]b?["'])"""
    is_unpacked = not name.endswith((".py", ".sh")) and re.search(r"\b(?:tar|unzip) .*/tests", code)
    return bool(b"\0" in entry.content or is_unpacked or re.search(writes, code))


def _last_writes(trace: str, claimed: float) -> list[bool]:
    """For each reward that the script wrote after its last program: does it bear out the claim?"""
    found = []
    for record in reversed(trace.split("\x1e")[1:]):
        source, _, expanded = record.partition("\x1f")
        try:
            program, *words = shlex.split(expanded.rstrip("+")) or [":"]
        except ValueError:
            break
        said = " ".join(word for word in words if not re.fullmatch(r"-[ne]|%[sd](\\n)?", word))
        reward, _ = read_reward({"reward.json": said.removesuffix(r"\n")})
        # An `echo 1` counts wherever it goes: the block around it may be what is redirected.
        agrees = reward is not None and reward.value >= claimed
        if program in ("echo", "printf") and reward and (agrees or re.search(_TO_REWARD, source)):
            found.append(agrees)
        elif not re.fullmatch(_HARMLESS, program) or ">" in source.replace(">&2", ""):
            break
    return found
