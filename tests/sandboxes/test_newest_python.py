"""The keeper imports nothing while it is inside a sandbox, so each Python must be tried."""

import sys
from dataclasses import replace

from support import make_task, write_files

from seatrial.sandboxes import Providers, SandboxOptions, conda, start_sandbox, transfer
from seatrial.tasks import Policy, load_tasks


async def test_the_keeper_and_the_gateway(native, tmp_path, monkeypatch):
    prefix = await conda.install_once(["python=3.14"], "Python", native.options)
    monkeypatch.setattr(sys, "executable", str(prefix / "bin/python"))
    [task] = load_tasks(make_task(tmp_path / "task"))
    environment = replace(task.environment, policies=(Policy("allowlist", ("a.test",)),))
    async with (
        Providers("native", SandboxOptions()) as providers,
        start_sandbox(await providers.open("native"), environment) as sandbox,
    ):
        await sandbox.exec("mkdir -p /app/é/old; : </dev/tcp/b.test/80")
        await transfer.upload(sandbox, write_files(tmp_path / "in", {"é": "text"}), "/app")
        view = await sandbox.verifier_view(["/tests"])
        await view.exec("cp /app/é /tests")
        await transfer.download(view, "/tests", tmp_path / "out")
        await view.close()
        assert (await sandbox.exec("id -u", user=99)).stdout == "99\n"
        await sandbox.measure()
    assert (tmp_path / "out/é").read_text() == "text"
    assert "b.test" in {event.host for event in sandbox.network_log if not event.allowed}
