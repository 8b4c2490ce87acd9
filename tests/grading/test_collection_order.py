"""Collection from a sandbox with a sidecar, each of which is played by a real sandbox."""

import asyncio

import pytest
from support import make_task

from seatrial.errors import TransferError
from seatrial.grading import Artifacts
from seatrial.tasks import load_tasks

TOML = """
    artifacts = [{ source = "/tmp/dump", service = "db" }, "/tmp/work"]
    verifier.collect = [
        { command = "echo dumped >>/tmp/dump; false", service = "db" },
        { command = "echo flushed >>/tmp/work" },
    ]
"""


@pytest.fixture
def step(tmp_path):
    return load_tasks(make_task(tmp_path / "task", toml=TOML))[0].steps[0]


@pytest.mark.parametrize(("stop_main", "dump"), [(True, "stopped\ndumped\n"), (False, "dumped\n")])
async def test_main_is_collected_and_stopped_first(native, start, step, tmp_path, stop_main, dump):
    main, db = await start(native), await start(native)

    async def stop():
        await main.exec("rm /tmp/work")
        await db.exec("echo stopped >>/tmp/dump")

    main.service, main.stop = {"main": main, "db": db}.get, stop
    artifacts = Artifacts(tmp_path / "out", None)
    await artifacts.collect(main, step, stop_main=stop_main)
    await artifacts.close()
    saved = [(tmp_path / "out/tmp" / name).read_text() for name in ("work", "dump")]
    assert saved == ["flushed\n", dump]
    assert [issue.code for issue in artifacts.issues] == ["artifact_collect_failed"]


async def test_a_download_that_hangs_is_our_error(native, start, step, tmp_path):
    main = await start(native)
    main.get_archive = lambda *arguments: asyncio.Event().wait()
    with pytest.raises(TransferError, match="--artifact-timeout"):
        await Artifacts(tmp_path / "out", 0.01).collect(main, step, stop_main=False)
