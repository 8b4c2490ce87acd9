import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from base64 import b64encode

import pytest
import trustme
from dataset_servers import StandIn, commit, git, needs
from task_folders import write_task

from seatrial.errors import TaskError
from seatrial.tasks import load_tasks
from seatrial.tasks.remote.references import NAMED

pytestmark = needs("git")
URL = "https://github.com/acme/bench"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 5\n"


@pytest.fixture
def repo(world):
    return world.forge / "acme/bench"


def test_a_repository_with_its_origins_and_pin(world, repo):
    head = commit(repo, "tasks/b", "tasks/a", "archive/old")
    dataset = world.resolve(URL)
    assert (dataset.name, dataset.revision, dataset.pinned) == ("bench", head, f"{URL}@{head}")
    assert dataset.origins["a"] == {"git_url": URL, "git_commit_id": head, "path": "tasks/a"}
    assert [task.id for task in load_tasks(dataset)] == ["a", "b"]
    assert load_tasks(URL)[0].digest == load_tasks(repo / "tasks/a")[0].digest
    assert not list(world.cache.rglob(".git"))


def test_refs_and_subfolders(world, repo):
    first = commit(repo, "tasks/a", "more [1]/x")
    git(repo, "tag", "-a", "v1", "-m", "One")
    git(repo, "branch", "old/main")
    commit(repo, "tasks/b")
    for ref in ("v1", "old/main", first):
        dataset = world.resolve(f"{URL}@{ref}")
        assert (list(dataset.folders), dataset.revision) == (["a"], first)
    assert world.ids(f"{URL}/tree/v1/more%20[1]") == world.ids(f"{URL}#more [1]/") == ["x"]
    assert world.ids("github.com/acme/bench@main#tasks/b") == ["b"]
    assert world.ids("./tasks", repo="acme/bench@v1") == ["a"]
    assert world.ids(".", repo="acme/bench#more [1]") == ["x"]
    part = world.resolve(f"file://{repo}@v1#tasks")
    assert part.pinned == f"file://{repo}@{first}#tasks"
    assert os.listdir(part.folders["a"].parents[1]) == ["tasks"]
    assert "no branch or tag 'mian'; the nearest is main" in world.refusal(f"{URL}@mian")
    assert "all 40 digits" in world.refusal(f"{URL}@{first[:9]}")
    assert "has no nowhere at" in world.refusal(f"{URL}#nowhere")


@pytest.mark.parametrize(
    ("paths", "ids"), [(["."], ["bench"]), (["a", "docs/x/y"], ["a"]), (["data/v1/a"], ["a"])]
)
def test_layouts(world, repo, paths, ids):
    commit(repo, *paths)
    assert [task.id for task in load_tasks(URL)] == ids


def test_no_clear_folder_of_tasks(world, repo):
    commit(repo)
    assert "no tasks in" in world.refusal(URL)
    commit(repo, "easy/a", "hard/b")
    assert "add one of #easy, #hard" in world.refusal(URL)


def test_offline_a_ref_stands_for_the_last_commit_that_was_downloaded(world, repo):
    commit(repo, "a")
    world.resolve(URL)
    head = commit(repo, "b")
    assert world.ids(URL) == ["a", "b"]
    (repo / "c").symlink_to(write_task(world.root / "private"))
    commit(repo)
    assert world.refusal(URL) == "c links to a place outside its repository"
    shutil.rmtree(repo)
    assert world.resolve(URL).revision == head
    assert world.notices[0].startswith(f"using what {URL}@HEAD last resolved to")
    assert (world.ids(f"{URL}@{head}"), world.notices) == (["a", "b"], [])
    assert "git cannot get" in world.refusal(f"{URL}@other")


def test_the_users_git_settings_do_not_change_the_files(world, repo, monkeypatch):
    repo.mkdir(parents=True)
    (repo / ".gitattributes").write_text("*.md filter=shout\n")
    write_task(repo / "a").joinpath("tests/test.sh").chmod(0o755)
    (repo / "a/README.md").symlink_to("instruction.md")
    commit(repo)
    (hook := world.root / "post-checkout").write_text("#!/bin/sh\necho x > a/instruction.md\n")
    hook.chmod(0o755)
    (world.root / "attributes").write_text("* text eol=crlf\n")
    with world.git_config.open("a") as config:
        config.write(
            f"[core]\nautocrlf = true\nsymlinks = false\nhooksPath = {world.root}\n"
            f'attributesFile = {world.root}/attributes\n[filter "shout"]\nsmudge = tr a-z A-Z\n'
        )
    monkeypatch.setenv("GIT_DIR", str(world.root / "elsewhere"))
    folder = world.resolve(URL).folders["a"]
    assert (folder / "instruction.md").read_bytes() == b"Do it.\n"
    assert (folder / "README.md").is_symlink()
    assert os.access(folder / "tests/test.sh", os.X_OK)
    assert not (world.root / "elsewhere").exists()


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (f"{URL}@--upload-pack=true", "not the name of a branch"),
        (f"{URL}@main:refs/heads/x", "not the name of a branch"),
        ("ssh://-oProxyCommand=true/x", "must look like"),
        ("git@127.0.0.1:-x/y", "must look like"),
        ("ext://true", "must look like"),
        ("https://me:pass/word@127.0.0.1/x", "must look like"),
        (f"{URL}#../..", "not a path inside"),
        (f"{URL}#/etc", "not a path inside"),
    ],
)
def test_bad_references(world, repo, reference, message):
    commit(repo, "a")
    assert message in world.refusal(reference)


def test_credentials_are_used_and_never_kept(world, repo):
    commit(repo, "tasks/a")
    world.server.login = "Basic " + b64encode(b"me:hunter2").decode()
    public = f"{world.server.url}/git/acme/bench"
    assert "terminal prompts disabled" in world.refusal(public)
    assert "hunter" not in world.refusal(public.replace("://", "://hunter3@"))
    dataset = world.resolve(public.replace("://", "://me:hunter2@") + "#tasks")
    assert dataset.origins["a"]["git_url"] == public
    assert "hunter" not in f"{dataset} {world.notices} {world.cached_text()}"


def test_a_private_certificate_authority(world, repo):
    commit(repo, "a")
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(bundle := world.root / "ca.pem")
    server = StandIn(world.forge, tls)
    tasks = [{"path": "a", "git_url": f"{server.url}/git/acme/bench"}]
    server.registry = [{"name": "demo", "version": "1", "tasks": tasks}]
    options = {"registry_url": f"{server.url}/registry.json"}
    try:
        assert "CERTIFICATE_VERIFY_FAILED" in world.refusal("demo", **options)
        assert world.ids("demo", ca_bundle=bundle, **options) == ["a"]
    finally:
        server.stop()


def test_a_silent_server_times_out(world, monkeypatch):
    monkeypatch.setattr("seatrial.tasks.remote.git.TIMEOUT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "took over 0.3 s" in world.refusal(f"http://127.0.0.1:{server.getsockname()[1]}/x")


@needs("git-lfs")
@pytest.mark.parametrize("folder", ["", "#tasks"])
def test_lfs_files_arrive_whatever_the_users_settings(world, repo, folder, monkeypatch):
    commit(repo)
    git(repo, "lfs", "install", "--local")
    git(repo, "lfs", "track", "*.bin")
    write_task(repo / "tasks/a", files={"tests/big [1].bin": b"\0payload"})
    commit(repo)
    assert git(repo, "show", "HEAD:tasks/a/tests/big [1].bin").startswith("version https")
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    with world.git_config.open("a") as config:
        config.write("[lfs]\nfetchexclude = *\n")
    (repo / ".git/lfs").rename(world.root / "lfs")
    assert "big [1].bin" in world.refusal(f"file://{repo}{folder}")
    shutil.rmtree(repo / ".git/lfs", ignore_errors=True)
    (world.root / "lfs").rename(repo / ".git/lfs")
    world.server.login = "Basic " + b64encode(b"me:hunter2").decode()
    served = world.server.url.replace("://", "://me:hunter2@") + "/git/acme/bench"
    for url in (f"file://{repo}", served):
        task = world.resolve(url + folder).folders["a"]
        assert (task / "tests/big [1].bin").read_bytes() == b"\0payload"
    assert "hunter" not in world.cached_text()


def test_pointers_without_git_lfs(world, repo, monkeypatch):
    write_task(repo / "a", files={"tests/x.bin": POINTER})
    commit(repo)
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "git-lfs" else which(name))
    world.resolve(URL)
    assert world.notices[1].startswith("a/tests/x.bin is a Git LFS pointer")
    (repo / ".gitattributes").write_text("*.bin filter=lfs\n")
    commit(repo)
    assert world.refusal(URL) == f"{URL} keeps a/tests/x.bin in Git LFS; install git-lfs"


def test_many_processes_download_once_after_one_was_killed(world, repo):
    commit(repo, "a")
    start = "import os, shutil, sys; from seatrial.tasks import resolve_dataset\n"
    die = "shutil.rmtree = lambda path, **_: path.name == '.git' and os.kill(os.getpid(), 9)\n"
    die = f"import tempfile; tempfile.TemporaryDirectory._rmtree = lambda *_, **__: 0\n{die}"
    resolve = "print(*resolve_dataset(sys.argv[1], notify=print).folders)"
    env = os.environ | {"TMPDIR": str(world.root)}
    killed = subprocess.run([sys.executable, "-c", start + die + resolve, URL], env=env)
    assert killed.returncode == -signal.SIGKILL
    assert list(world.cache.rglob("*.partial"))
    command = [sys.executable, "-c", start + resolve, URL]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    lines = sorted(line[:11] for p in processes for line in p.communicate()[0].splitlines())
    assert lines == ["a", "a", "a", "a", "downloading"]
    assert not list(world.cache.rglob("*.partial"))


def test_a_named_dataset_is_counted_and_graded_separately(world, repo, monkeypatch):
    commit(repo, "tasks/a", toml='[verifier]\nenvironment_mode = "separate"')
    head = commit(repo, "tasks/b")
    monkeypatch.setitem(NAMED, "terminal_bench_4", (f"{URL}@{head}", 66))
    assert "must have 66 tasks" in world.refusal("terminal_bench_4")
    monkeypatch.setitem(NAMED, "terminal_bench_4", (f"{URL}@{head}", 2))
    dataset = world.resolve("terminal_bench_4")
    assert (dataset.name, dataset.pinned, dataset.revision) == (*["terminal_bench_4"] * 2, head)
    assert len(load_tasks(dataset, include=["a"])) == 1
    with pytest.raises(TaskError, match=r'b/task.toml:1: .* must be "separate"'):
        load_tasks(dataset)
