"""Slips in the use of episodes, which must not pass for faults of ours."""

import pytest
from support import make_task

import seatrial
from seatrial.errors import UsageError


async def test_slips_are_usage_errors(native, tmp_path):
    tasks = seatrial.load_tasks(make_task(tmp_path / "task"))
    with pytest.raises(UsageError, match="takes one task from `load_tasks`, not list"):
        await seatrial.episode(tasks).__aenter__()
    with pytest.raises(UsageError, match="name a new or an empty folder"):
        await seatrial.episode(tasks[0], logs_dir=tmp_path / "task/task.toml").__aenter__()
    async with seatrial.episode(tasks[0], env="native") as episode:
        with pytest.raises(UsageError, match="absent to upload"):
            await episode.upload(tmp_path / "absent", "/app/file")
