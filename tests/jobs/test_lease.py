"""A sandbox that starts before it is needed."""

import asyncio

import pytest
from support import make_task

from seatrial.jobs import lease as leases
from seatrial.tasks import load_tasks


@pytest.fixture
def events(native, monkeypatch):
    """Each sandbox as it is made, and again as it is discarded."""
    seen, create, discard = asyncio.Queue(), native.create, native.discard

    async def creating(*arguments):
        seen.put_nowait(sandbox := await create(*arguments))
        return sandbox

    monkeypatch.setattr(native, "create", creating)
    monkeypatch.setattr(native, "discard", lambda each: (seen.put_nowait(each), discard(each)))
    return seen


@pytest.fixture
async def lease(native, tmp_path):
    [task] = load_tasks(make_task(tmp_path / "task"))
    lease = leases.Lease(native, task.environment, ())
    yield lease
    await lease.close()


async def test_a_quick_agent_gets_the_one_that_started_early(lease, events):
    lease.start_in_case()
    early = await asyncio.wait_for(events.get(), 60)
    assert await lease.start() is early and events.empty()


async def test_an_idle_one_is_given_back_and_replaced_on_demand(lease, events, monkeypatch):
    monkeypatch.setattr(leases, "IDLE_SEC", 0)
    lease.start_in_case()
    early = await asyncio.wait_for(events.get(), 60)
    assert await asyncio.wait_for(events.get(), 60) is early
    late = await lease.start()
    assert late is not early and (await late.exec("echo up")).stdout == "up\n"


async def test_one_that_is_never_used_is_discarded(lease, events):
    lease.start_in_case()
    early = await asyncio.wait_for(events.get(), 60)
    await lease.close()
    assert events.get_nowait() is early
