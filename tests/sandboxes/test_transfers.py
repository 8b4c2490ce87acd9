"""Conformance: moving files."""

import os
import stat

import pytest
from support import write_files

from seatrial.sandboxes import transfer

ODD_NAMES = ["-rf", "a b", "line\nbreak", "é😀", os.fsdecode(b"\xff\xfe"), "$(x)'\"\\*", "n" * 255]


def contents(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or not path.is_dir()
    }


async def test_any_bytes_and_names_go_in_and_come_out(sandbox, tmp_path):
    files = {f"{name}/{name}": bytes(range(256)) * 9 for name in ODD_NAMES} | {"empty": b""}
    source = write_files(tmp_path / "in", files)
    (source / "link").symlink_to("empty")
    await transfer.upload(sandbox, source, "/new/deep")
    assert (await sandbox.exec("cp -a /new/deep /copy")).exit_code == 0
    await transfer.download(sandbox, "/copy", tmp_path / "out")
    assert contents(tmp_path / "out") == files | {"link": "empty"}
    for number, name in enumerate(ODD_NAMES):
        await transfer.download(sandbox, f"/copy/{name}/{name}", tmp_path / str(number))
        assert (tmp_path / str(number)).read_bytes() == bytes(range(256)) * 9


async def test_an_upload_merges_and_is_readable_by_all(sandbox, tmp_path):
    source = write_files(tmp_path / "in", {"new": "new", "sub/old": "replaced", "tool": "x"})
    for name, mode in {"new": 0o600, "sub": 0o700, "tool": 0o700}.items():
        (source / name).chmod(mode)
    await sandbox.exec("mkdir sub; echo a >sub/old; echo kept >sub/other")
    await transfer.upload(sandbox, source, "/app")
    result = await sandbox.exec("stat -c '%a %u' new sub tool; cat sub/other sub/old", user=99)
    assert result.stdout == "644 0\n755 0\n755 0\nkept\nreplaced"


async def test_transfers_need_no_program_in_the_sandbox(sandbox, tmp_path):
    await sandbox.exec("rm -rf /usr/bin")
    await transfer.upload(sandbox, write_files(tmp_path, {"f": "text"}) / "f", "/app/f")
    await transfer.download(sandbox, "/app/f", tmp_path / "back")
    assert (tmp_path / "back").read_text() == "text"


async def test_links_are_resolved_in_the_sandbox_and_never_on_the_host(sandbox, tmp_path):
    decoy = write_files(tmp_path / "decoy", {"secret": "the host's"})
    await sandbox.exec(f"mkdir -p {decoy}; echo inner >{decoy}/secret; ln -s {decoy} /app/way")
    await transfer.upload(sandbox, write_files(tmp_path / "in", {"planted": "x"}), "/app/way")
    await transfer.download(sandbox, "/app/way", tmp_path / "out")
    assert contents(decoy) == {"secret": b"the host's"}
    assert contents(tmp_path / "out") == {"secret": b"inner\n", "planted": b"x"}


async def test_what_could_harm_the_host_is_left_out_and_listed(sandbox, tmp_path):
    await sandbox.exec(
        "mkdir sub; echo x >file; chmod 6777 file; ln file hard; mkfifo fifo;"
        "ln -s ../file sub/fine;"
        "ln -s /etc/passwd absolute; ln -s ../../etc sub/climbs; ln -s . here; ln -s here/.. chain;"
        "mkdir shut; echo y >shut/in; chmod 0 shut/in shut"
    )
    async with transfer.snapshot(sandbox, "/app", limit=1 << 20) as found:
        await transfer.save(found, tmp_path / "out")
    assert sorted(found.omitted) == ["absolute", "chain", "fifo", "sub/climbs"]
    kept = {"file": b"x\n", "hard": b"x\n", "here": ".", "sub/fine": "../file", "shut/in": b"y\n"}
    assert contents(tmp_path / "out") == kept
    assert stat.S_IMODE((tmp_path / "out/file").stat().st_mode) == 0o755


@pytest.mark.parametrize("path", ["/absent", "/app/file/below", "/app/link", "/app/loop"])
async def test_a_missing_path_is_no_fault_of_ours(sandbox, tmp_path, path):
    await sandbox.exec("touch file; ln -s /etc/passwd link; ln -s loop loop")
    with pytest.raises(transfer.Unavailable, match=path):
        await transfer.download(sandbox, path, tmp_path / "out")


async def test_a_download_stops_at_its_limit(sandbox, tmp_path):
    await sandbox.exec("truncate -s 1T endless")
    with pytest.raises(transfer.Unavailable, match="larger than the limit of 1,000,000 bytes"):
        await transfer.download(sandbox, "/app", tmp_path / "out", limit=1_000_000)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        (["*.log"], ["build/x", "src/build/y", "src/z"]),
        (["build"], ["a.log", "src/z"]),
        (["./build", "src/*/y"], ["a.log", "src/z"]),
    ],
)
async def test_exclusions_match_as_in_tar(sandbox, tmp_path, exclude, left):
    await sandbox.exec("mkdir -p build src/build; touch a.log build/x src/build/y; ln a.log src/z")
    options = " ".join(f"--exclude='{pattern}'" for pattern in exclude)
    by_tar = await sandbox.exec(f"tar c {options} . | tar t | grep -v '/$' | cut -c3- | sort")
    async with transfer.snapshot(sandbox, "/app", limit=1 << 20, exclude=exclude) as found:
        await transfer.save(found, tmp_path / "out")
    assert sorted(contents(tmp_path / "out")) == by_tar.stdout.split() == left
