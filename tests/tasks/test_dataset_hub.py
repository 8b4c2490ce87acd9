import os
import tarfile

import pytest
from dataset_servers import archive

from seatrial.tasks import load_tasks


@pytest.fixture
def hub(world):
    server = world.server
    server.publish_dataset("acme/bench", [server.publish_task(f"acme/{name}") for name in "ba"])
    return server


def test_a_dataset_with_its_origins_and_pin(world, hub):
    dataset = world.resolve("acme/bench")
    digest = f"sha256:{hub.datasets[0]['content_hash']}"
    assert (dataset.name, dataset.revision) == ("acme/bench", digest)
    assert dataset.pinned == f"acme/bench@{digest}"
    a, b = load_tasks(dataset)
    assert (a.instruction, b.id) == ("acme/a", "b")
    assert dataset.origins["a"] == {"org": "acme", "name": "a", "ref": a.digest}
    assert os.access(a.path / "tests/test.sh", os.X_OK)


def test_tags_revisions_digests_and_single_tasks(world, hub):
    hub.publish_dataset("acme/bench", [hub.publish_task("acme/c")], tag="4.0")
    assert world.ids("acme/bench@4.0") == ["c"]
    assert world.ids(f"acme/bench@sha256:{hub.datasets[0]['content_hash']}") == ["b", "a"]
    assert (world.ids("acme/bench@1"), world.ids("acme/bench@2")) == (["b", "a"], ["c"])
    single = world.resolve("acme/a")
    assert world.resolve(single.pinned).folders == single.folders
    assert world.refusal("acme/bench@9") == "the Hub has no public package acme/bench@9"


def test_long_lists_come_in_pages(world, hub, monkeypatch):
    monkeypatch.setattr("seatrial.tasks.remote.web.PAGE_SIZE", 1)
    assert world.ids("acme/bench") == ["b", "a"]


def test_terminal_bench_2_1(world, hub):
    tasks = [hub.publish_task(f"terminal-bench/t{number}") for number in range(89)]
    hub.publish_dataset("terminal-bench/terminal-bench-2-1", tasks)
    dataset = world.resolve("terminal_bench_2_1")
    assert dataset.pinned == f"terminal-bench/terminal-bench-2-1@{dataset.revision}"
    hub.publish_dataset("terminal-bench/terminal-bench-2-1", tasks[1:])
    assert "must have 89 tasks" in world.refusal("terminal_bench_2_1")


def test_offline(world, hub):
    online = world.resolve("acme/bench")
    hub.requests.clear()
    assert (world.resolve(online.pinned), hub.requests, world.notices) == (online, [], [])
    hub.stop()
    assert world.resolve("acme/bench") == online
    assert "last resolved to" in world.notices[0]
    assert "cannot get" in world.refusal("acme/other@1")


def test_passing_faults_are_retried_and_a_refusal_is_not_hidden_by_the_cache(world, hub):
    hub.faults = [(503, b""), (200, b"[", {"Content-Length": 99})]
    assert world.ids("acme/bench") == ["b", "a"]
    hub.faults = [(403, b"")]
    assert "403" in world.refusal("acme/bench")


@pytest.mark.parametrize("reply", [b"<html>", b"[1]", b'[{"dataset_version": {"no": 1}}]'])
def test_odd_replies(world, hub, reply):
    hub.faults = [(200, reply)]
    assert "odd reply" in world.refusal("acme/bench@latest")


def test_notices(world, hub):
    hub.publish_dataset("acme/old", hub.tasks, ["metric.py"], yanked_at="x", yanked_reason="leaks")
    world.resolve("acme/old")
    assert world.notices[:2] == [
        "acme/old was yanked: leaks",
        "acme/old comes with metric.py, which is not used",
    ]


def test_bad_task_lists(world, hub):
    hub.publish_dataset("acme/twins", [hub.tasks[1], hub.publish_task("other/a")])
    assert "two tasks have the id a" in world.refusal("acme/twins")
    hub.publish_dataset("acme/empty", [])
    assert "no tasks in acme/empty@" in world.refusal("acme/empty")
    hub.tasks[0]["package"]["name"] = "../b"
    assert "invalid name" in world.refusal("acme/bench")
    hub.datasets[0]["tasks"].pop()
    assert "does not match its content hash" in world.refusal("acme/bench")
    hub.datasets[0]["tasks"].append(None)
    assert "not public" in world.refusal("acme/bench")


def link():
    entry = tarfile.TarInfo("tests")
    entry.type, entry.linkname = tarfile.SYMTYPE, ".."
    return entry


@pytest.mark.parametrize(
    ("packed", "message"),
    [
        (archive({"task.toml": "changed"}), "do not match their content hash"),
        (archive({"../../../escaped": ""}), "outside the destination"),
        (archive({}, link()), "not a plain file"),
        (archive({"big": "x" * 2000}), "too large"),
        (archive({"task.toml": ""})[:40], "cannot unpack"),
    ],
    ids=["changed", "escaping", "link", "large", "cut"],
)
def test_bad_archives_leave_nothing(world, hub, packed, message, monkeypatch):
    monkeypatch.setattr("seatrial.tasks.remote.hub.MAX_TASK_BYTES", 1000)
    hub.archives[hub.tasks[1]["archive_path"]] = packed
    assert message in world.refusal("acme/a")
    assert {path.name for path in world.cache.rglob("*") if path.is_file()} <= {".a.lock"}
