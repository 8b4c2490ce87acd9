"""Running a program on the host, such as a builder."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO


@dataclass(frozen=True)
class Finished:
    status: int
    output: bytes
    complaint: str


async def run_program(
    argv: Sequence[str], *, env: Mapping[str, str], stdin: bytes = b""
) -> Finished:
    """If the caller is cancelled, the program is killed with its children."""
    with tempfile.TemporaryFile() as log:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=log, env=env, start_new_session=True
        )
        try:
            output, _ = await process.communicate(stdin or b"\n")
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
        return Finished(await process.wait(), output, failure_text(log))


def failure_text(log: IO[bytes]) -> str:
    """The end of a program's output, where the cause is."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - 3000))
    return log.read().decode(errors="replace").strip()
