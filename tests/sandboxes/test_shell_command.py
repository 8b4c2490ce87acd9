"""`seatrial shell`, on a real terminal."""

import os
import pty
import shutil
import signal
import subprocess
import termios

from support import BASE, SEATRIAL, arguments_for, make_task, seatrial

# Blocked first, since Python misses a signal that comes just before it starts to wait.
AWAITS_CTRL_C = (
    b"from signal import *; pthread_sigmask(SIG_BLOCK, [SIGINT]); "
    b'print("ready", 6 * 7, flush=True); print("got", sigwait([SIGINT]).name)'
)


def test_a_terminal_inside_the_task(provider, tmp_path):
    task = make_task(tmp_path / "task", toml="agent.user = 1234")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (33, 101))
    before = termios.tcgetattr(theirs)

    def converse(keys, expected):
        os.write(ours, keys)
        screen = b""
        while expected not in screen:
            screen += os.read(ours, 4096)

    command = [*SEATRIAL, "shell", task, *arguments_for(provider)]
    shell = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        converse(b"", b"$ ")
        converse(
            b"echo $(id -u) $PWD $(stty size) /tests/* /solution/*\r",
            b"1234 /app 33 101 /tests/test.sh /solution/solve.sh\r\n",
        )
        converse(b"sleep 999 & python -c '%b'\r" % AWAITS_CTRL_C, b"ready 42")
        converse(b"\x03", b"got SIGINT")
        termios.tcsetwinsize(theirs, (20, 70))
        shell.send_signal(signal.SIGWINCH)
        converse(b"until stty size | grep 70; do sleep .05; done\r", b"20 ")
        converse(b"exit\r", b"exit")
        assert shell.wait(60) == 0
    finally:
        shell.terminate()
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)


def test_a_script_on_standard_input(native):
    script = "bash /solution/solve.sh; bash /tests/test.sh; cat /logs/verifier/reward.txt; exit 3"
    done = seatrial("shell", "starter", "-t", "hello-file", input=script)
    assert (done.stdout, done.returncode) == ("1\n", 3)
    assert "choose one with -t" in seatrial("shell", "starter", input="").stderr


def test_the_first_step_is_set_up_as_in_a_trial(native, tmp_path):
    files = {"steps/one/instruction.md": "Go.", "steps/one/workdir/setup.sh": "echo ready >note"}
    task = make_task(tmp_path / "task", toml='steps = [{name = "one"}]', files=files)
    assert seatrial("shell", task, input="cat note").stdout == "ready\n"


def test_it_needs_neither_a_solution_nor_the_separate_verifiers_image(native, tmp_path):
    files = {"tests/Dockerfile": f"FROM {BASE}\nRUN false"}
    task = make_task(tmp_path / "task", toml='verifier.environment_mode = "separate"', files=files)
    shutil.rmtree(task / "solution")
    done = seatrial("shell", task, input="ls /tests/test.sh")
    assert (done.stdout, done.returncode) == ("/tests/test.sh\n", 0), done.stderr
    assert "Building" not in done.stderr
