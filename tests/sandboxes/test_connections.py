import asyncio
import hashlib
import os
import tempfile
from contextlib import closing
from pathlib import Path

from support import make_task

from seatrial.sandboxes import copies, start_sandbox
from seatrial.tasks import load_tasks


def serving(handler):
    return lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), handler)


async def test_a_port_leads_to_the_host_under_no_network_and_then_closes(provider, start):
    sandbox = await start(provider, environment='network_mode = "no-network"')
    large = os.urandom(20_000_000)

    async def answer(reader, writer):
        with closing(writer):
            writer.write(large if await reader.readline() == b"large\n" else b"small")
            await writer.drain()

    async with sandbox.serve(serving(answer)) as port:
        ask = f"exec 3<>/dev/tcp/127.0.0.1/{port}"
        # A reader that never reads holds up no other.
        await sandbox.exec(f"{ask}; echo large >&3; sleep 600 &>/dev/null &")
        result = await sandbox.exec(f"{ask}; echo large >&3; sha256sum <&3", timeout=120)
        assert result.stdout.split()[0] == hashlib.sha256(large).hexdigest()
        await sandbox.exec("pkill -9 python")
        assert (await sandbox.exec(f"{ask}; echo >&3; cat <&3", timeout=60)).stdout == "small"
    assert (await sandbox.exec(f"{ask} && echo >&3 && cat <&3", timeout=60)).stdout == ""


async def test_the_host_reaches_a_server_on_the_sandboxs_loopback(sandbox):
    await sandbox.exec(
        "echo hello >page; python -m http.server -b 127.0.0.1 8123 &>/dev/null &\n"
        "until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.05; done"
    )

    async def fetch(port):
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/socket"
            async with await asyncio.start_unix_server(
                lambda *streams: sandbox.carry("localhost", port, *streams), path
            ):
                reader, writer = await asyncio.open_unix_connection(path)
                with closing(writer):
                    writer.write(b"GET /page HTTP/1.0\r\n\r\n")
                    return await reader.read()

    assert (await fetch(8123)).endswith(b"\r\n\r\nhello\n")
    assert await fetch(8124) == b""


async def test_a_spawned_program_reads_what_we_write(sandbox):
    process = await sandbox.spawn(
        'read -r line; echo "$PWD $GREETING $line"', env={"GREETING": "é"}
    )
    process.write(b"you\n")
    assert await process.read() == (1, "/app é you\n".encode())


async def test_a_spawned_program_gets_what_bash_env_sets_but_not_what_it_prints(sandbox):
    await sandbox.exec("echo 'echo Welcome; export SET=yes' >/etc/greeting")
    process = await sandbox.spawn("printenv SET", env={"BASH_ENV": "/etc/greeting"})
    assert await process.read() == (1, b"yes\n")


async def test_a_mount_is_read_only(provider):
    folder = Path(os.environ["SEATRIAL_CACHE_DIR"], "test-mount-1")
    folder.mkdir(exist_ok=True)
    (folder / "tool").write_text("#!/bin/sh\necho mounted")
    (folder / "tool").chmod(0o755)
    with tempfile.TemporaryDirectory() as scratch:
        [task] = load_tasks(make_task(Path(scratch, "task")))
        async with start_sandbox(provider, task.environment, (), {"/opt/x": folder}) as sandbox:
            assert (await sandbox.exec("/opt/x/tool", user=1234)).stdout == "mounted\n"
            assert "Read-only" in (await sandbox.exec("touch /opt/x/new")).stderr


async def test_saved_files_come_back_in_a_fresh_sandbox(provider, start, tmp_path):
    image = "RUN mkdir -p /app/old/deep /app/moved && touch /app/old/deep/a /app/gone /app/moved/m"
    first, second = [await start(provider, docker=image) for _ in range(2)]
    await first.exec(
        "cd /app; rm -r old gone; mkdir old; touch old/new; mv moved renamed; echo x >'é b'\n"
        "ln 'é b' hard; ln -s /etc/passwd link; chown -h 12:34 hard link; chmod 4750 hard"
    )
    changes = await first.changes()
    assert (changes["/app/gone"], changes["/app/é b"]) == ("removed", "written")
    await copies.save_files(first, tmp_path / "copy")
    await copies.restore_files(second, tmp_path / "copy")
    look = r"find /app \( -type d -printf '%p %m\n' -o -printf '%p %m %U:%G %n %s %l\n' \) | sort"
    listing = (await second.exec(look)).stdout
    assert listing == (await first.exec(look)).stdout
    assert "/app/hard 4750 12:34 2 2" in listing and "/app/renamed/m" in listing
