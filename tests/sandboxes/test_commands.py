"""Conformance: running commands. Every test here runs on every provider."""

import asyncio
import subprocess

import pytest

from seatrial.errors import BrokenBashError, SandboxError
from seatrial.sandboxes.output import OUTPUT_LIMIT

USERS = """
RUN echo 'sailor:x:1234:2345::/home/sailor:/bin/bash' >>/etc/passwd \\
 && printf 'crew:x:2345:\\nwatch:x:77:other,sailor\\n' >>/etc/group
"""


async def sleepers(sandbox):
    listing = await sandbox.exec("pgrep -ax sleep")
    return sorted(
        int(n) for line in listing.stdout.splitlines() if (n := line.split()[-1]).isdigit()
    )


async def test_streams_and_exit_code_are_kept_apart(sandbox):
    result = await sandbox.exec("printf out; printf err >/dev/stderr; exit 7")
    assert (result.stdout, result.stderr, result.exit_code) == ("out", "err", 7)
    assert not result.timed_out and not result.truncated


async def test_any_bytes_come_out(sandbox):
    program = "import os; data = bytes(range(256)) * 999; os.write(1, data); os.write(2, data)"
    result = await sandbox.exec(f"python -c '{program}'")
    assert result.stdout_bytes == result.stderr_bytes == bytes(range(256)) * 999


@pytest.mark.parametrize("repeats", [1, 3000])
async def test_any_bytes_go_in_at_any_length(sandbox, repeats):
    raw = bytes(byte for byte in range(1, 256) if byte != ord("'")) * repeats + "é€😀".encode()
    result = await sandbox.exec(f"printf %s '{raw.decode(errors='surrogateescape')}'")
    assert result.stdout_bytes == raw


async def test_variables_and_folder_hold_for_one_command(sandbox):
    value = 'it\'s "$(id)" \\n\n`x` é'
    first = await sandbox.exec(
        'printf %s "$V@$PWD"; export W=1; cd /', env={"V": value}, cwd="/tmp"
    )
    second = await sandbox.exec('echo "[$V$W]" $PWD')
    assert (first.stdout, second.stdout) == (f"{value}@/tmp", "[] /app\n")


async def test_input_is_empty_and_no_signal_is_ignored(sandbox):
    assert (await sandbox.exec("cat; echo end")).stdout == "end\n"
    assert (await sandbox.exec("exec python -c 'import os; os.kill(0, 2)'")).exit_code == 130
    assert (await sandbox.exec("yes | head -n1; echo ${PIPESTATUS[0]}")).stdout == "y\n141\n"


@pytest.mark.parametrize("command", ["echo 'open", "-x", "if", "exec >&- 2>&-; exit 2"])
async def test_a_bad_command_spoils_nothing(sandbox, command):
    assert (await sandbox.exec(command)).exit_code in (2, 127)
    assert (await sandbox.exec("echo fine")).stdout == "fine\n"


async def test_commands_run_side_by_side(sandbox):
    waiting = asyncio.create_task(sandbox.exec("until [ -e go ]; do sleep .02; done; echo went"))
    await asyncio.sleep(0)
    await sandbox.exec("touch go")
    assert (await waiting).stdout == "went\n"


@pytest.mark.parametrize("launch", ["{} &", "setsid -f {}", "({} &)"])
async def test_a_background_child_holds_nothing_open_and_may_go_on_writing(sandbox, launch):
    await sandbox.exec(
        "echo 'while echo noise && echo noise >&2; do echo >>beats; sleep .01; done' >talk"
    )
    detach = 'python -c \'import subprocess as s; s.Popen(["bash", "talk"], process_group=0)\''
    command = detach if "setsid" in launch else launch.format("bash talk")
    assert (await sandbox.exec(command)).exit_code == 0
    # Longer than Docker keeps the pipes of a finished `exec` open.
    result = await sandbox.exec("sleep 2.5; rm beats; sleep .3; test -e beats && echo alive")
    assert (result.stdout, result.stderr) == ("alive\n", "")


async def test_a_timeout_kills_all_that_the_command_started_and_nothing_else(sandbox):
    await sandbox.exec("sleep 1000 &")
    command = "echo begun; sleep 1001 & (sleep 1002 &); trap '' TERM; timeout 99 sleep 1003"
    result = await sandbox.exec(command, timeout=1)
    assert (result.timed_out, result.exit_code, result.stdout) == (True, 137, "begun\n")
    assert await sleepers(sandbox) == [1000]


async def test_cancelling_kills_the_foreground_and_spares_the_background(sandbox, tmp_path):
    # This server takes its signals back, as Node does.
    server = "import signal, socket, time; signal.signal(2, signal.SIG_DFL); "
    server += "s = socket.create_server(('', 80)); open('up', 'w'); time.sleep(999)"
    script = f"""
        echo begun; : | sleep 1001 & (sleep 1002 &); python -c "{server}" &
        until [ -e up ]; do sleep .02; done
        python -c 'import os; os.system("sleep 1003"); os.system("sleep 1005")' |
          sh -c 'sleep 1004; sleep 1006' </dev/null
    """
    running = asyncio.create_task(sandbox.exec(script, log=tmp_path / "log"))
    await sandbox.exec("until (($(pgrep -cf '^sleep 100[34]') == 2)); do sleep .02; done")
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert await sleepers(sandbox) == [1001, 1002]
    assert "T" not in (await sandbox.exec("ps -o stat= -C sleep,python")).stdout
    assert (await sandbox.exec(": </dev/tcp/127.0.0.1/80 && pgrep -c python")).stdout == "1\n"
    assert (tmp_path / "log").read_text() == "begun\n"


async def test_a_timeout_that_comes_before_the_start_still_kills(sandbox):
    for _ in range(3):
        assert (await sandbox.exec("sleep 1001", timeout=1e-6)).timed_out
    assert await sleepers(sandbox) == []


@pytest.mark.parametrize(
    "massacre", ["kill -9 -1", "kill -9 $PPID", "kill -9 1; kill -INT 1; kill -TERM 1"]
)
async def test_a_command_that_kills_the_others_is_still_waited_for(sandbox, massacre):
    await sandbox.exec(f"{massacre}; sleep .5; echo done >finished")
    assert (await sandbox.exec("cat finished")).stdout == "done\n"


@pytest.mark.parametrize("massacre", ["pkill -9 .", "kill -9 0", "kill -STOP -1; kill -STOP $$"])
async def test_the_sandbox_outlives_a_command_that_kills_itself_too(sandbox, massacre):
    await asyncio.gather(sandbox.exec("sleep .1"), sandbox.exec("sleep .1"))  # Two idle shells.
    assert (await sandbox.exec(massacre, timeout=2)).exit_code > 128
    assert (await sandbox.exec("pgrep -fc '[k]ill -'", timeout=60)).stdout == "0\n"


async def test_orphans_are_reaped(sandbox):
    await sandbox.exec("(true &); sleep .2")
    assert "Z" not in (await sandbox.exec("ps -eo stat=")).stdout


async def test_output_is_capped_and_keeps_both_ends(sandbox):
    result = await sandbox.exec("echo first; yes | head -c 30000000; echo last")
    assert result.truncated and len(result.stdout_bytes) < OUTPUT_LIMIT + 100
    assert result.stdout.startswith("first\ny\n") and result.stdout.endswith("y\nlast\n")
    endless = await sandbox.exec("yes", timeout=1)
    assert endless.timed_out and len(endless.stdout_bytes) < OUTPUT_LIMIT + 100


async def test_a_log_keeps_the_order_of_both_streams(sandbox, tmp_path):
    await sandbox.exec("for n in 1 2 3; do echo $n; echo -$n >&2; done", log=tmp_path / "log")
    assert (tmp_path / "log").read_text().split() == ["1", "-1", "2", "-2", "3", "-3"]


async def test_users(provider, start):
    sandbox = await start(provider, docker=USERS + "USER sailor")

    async def identity(user):
        return (await sandbox.exec("echo $(id -u) $(id -G) $HOME >/dev/stdout", user=user)).stdout

    assert await identity(None) == await identity(1234) == "1234 2345 77 /home/sailor\n"
    assert await identity("root") == "0 0 /root\n"
    assert await identity("sailor:watch") == "1234 77 /home/sailor\n"
    assert await identity(4321) == "4321 0 /\n"
    assert (await sandbox.exec("touch /etc/new")).exit_code == 1
    assert (await sandbox.exec("sleep 1001", timeout=0.5)).timed_out
    assert await sleepers(sandbox) == []
    with pytest.raises(SandboxError, match="stowaway"):
        await identity("stowaway")


@pytest.mark.parametrize(
    "damage",
    [
        "rm /usr/bin/bash",
        "rm /usr/lib/libtinfo*",
        "cp --remove-destination /bin/false /bin/bash",
        "while :; do kill -9 -1; done &>/dev/null &",
    ],
)
async def test_a_sandbox_that_its_commands_have_broken_says_so(sandbox, damage):
    with pytest.raises(BrokenBashError):
        await sandbox.exec(damage)
        for _ in range(20):
            await sandbox.close_shells()
            await sandbox.exec("true")


async def test_a_sandbox_that_the_engine_has_lost_is_our_fault(docker, start):
    sandbox = await start(docker)
    await sandbox.exec("true")
    subprocess.run(["docker", "kill", sandbox.container.name], check=True)
    with pytest.raises(SandboxError) as raised:
        await sandbox.exec("true")
    assert raised.type is SandboxError


@pytest.mark.parametrize("user", [None, 1234])
async def test_the_shell_that_starts_early_is_used_or_closed(docker, start, user):
    sandbox = await start(docker)
    only_one = "until (($(pgrep -cxf 'bash -p') == 1)); do sleep .05; done; :"
    assert (await sandbox.exec(only_one, user=user, timeout=60)).exit_code == 0


async def test_a_removed_workdir_can_be_made_again(sandbox):
    await sandbox.exec("rm -r /app")
    assert (await sandbox.exec("mkdir /app")).stderr == "[cannot enter /app, so this runs in /]\n"
    assert (await sandbox.exec("pwd")).stdout == "/app\n"


@pytest.mark.parametrize(
    "mess",
    ["touch /logs/verifier/old", "rm -r /logs; touch /logs", "rm -r /logs; ln -s logs /logs"],
)
@pytest.mark.parametrize("volume", ["", "VOLUME /tests"])
async def test_a_verifiers_view(provider, start, mess, volume):
    sandbox = await start(provider, docker=volume)
    await sandbox.exec(f"{mess}; mkdir /tests; touch /tests/old /made /dev/made")
    for _ in range(2):
        view = await sandbox.verifier_view(["/tests", "/logs/verifier"])
        look = "find /tests /logs/verifier -printf '%m\\n'; ls /made /dev/made; touch /tests/new"
        assert (await view.exec(look)).stdout == "777\n777\n/dev/made\n/made\n"
        await view.close()


async def test_peak_memory_and_kills_are_measured(provider, start):
    sandbox = await start(provider, environment="memory_mb = 100")
    await sandbox.exec("python -c 'b\"x\" * (50 << 20)'")
    before = await sandbox.measure()
    await sandbox.exec("python -c 'b\"x\" * (500 << 20)'")
    assert (before.memory_mb, before.cpus) == (100, None)
    assert 50 <= before.peak_memory_mb <= 100 and before.oom_kills == 0
    assert (await sandbox.measure()).oom_kills == 1
