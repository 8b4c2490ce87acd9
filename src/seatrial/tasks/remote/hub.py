"""Datasets and single tasks from Harbor's Hub, read without an account."""

import hashlib
import re
import tarfile
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import msgspec

from seatrial.errors import UsageError
from seatrial.tasks.dataset import Dataset, Member
from seatrial.tasks.files import content_hash, file_digest
from seatrial.tasks.remote.cache import Cache, Unreachable
from seatrial.tasks.remote.web import Supabase, download
from seatrial.tasks.urls import without_credentials

_NAME = r"[A-Za-z0-9][\w.-]*"
PACKAGE = re.compile(rf"({_NAME})/({_NAME})(?:@([\w.:-]+))?", re.ASCII)
# Harbor publishes this key for anonymous readers.
_HUB = "https://ofhuhcpkvzjlejydnvyd.supabase.co", "sb_publishable_Z-vuQbpvpG-PStjbh4yE0Q_e-d3MTIH"
_OWNER = "package:package_id!inner(*,org:org_id!inner(name))"
_MEMBER = "task_version:task_version_id(content_hash,package:package_id(name,org:org_id(name)))"
MAX_TASK_BYTES = 20 * 2**30
MAX_TASK_FILES = 500_000


class _Version(msgspec.Struct):
    digest: str
    tasks: list[tuple[str, str, str]]  # Organisation, name, digest.
    warnings: list[str]


def hub_dataset(cache: Cache, reference: str, *, task_only: bool = False) -> Dataset:
    if not (parts := PACKAGE.fullmatch(reference)):
        raise UsageError(f"{reference!r} is not a Hub package, org/name[@ref]")
    org, name, ref = parts.groups("latest")
    hub = Supabase(cache, *_HUB)

    def ask() -> _Version:
        try:
            version = None if task_only else _dataset_version(hub, org, name, ref)
            version = version or _task_version(hub, org, name, ref)
        except (LookupError, TypeError, AttributeError) as error:
            raise Unreachable(f"the Hub gave an odd reply for {reference}: {error!r}") from None
        if ref.startswith("sha256:") and version.digest != ref:
            raise UsageError(f"the Hub answered {reference} with {version.digest}")
        return version

    def key(ref: str) -> str:
        return f"{org}/{name}@{ref} on {without_credentials(hub.url)}"

    version = cache.look_up(key(ref), _Version, ask, fixed=ref.startswith("sha256:"))
    cache.remember(key(version.digest), version)
    for warning in version.warnings:
        cache.notify(f"{org}/{name} {warning}")
    with ThreadPoolExecutor(8) as pool:
        members = tuple(pool.map(lambda task: _member(hub, *task), version.tasks))
    return Dataset(f"{org}/{name}", f"{org}/{name}@{version.digest}", members, version.digest)


def _dataset_version(hub: Supabase, org: str, name: str, ref: str) -> _Version | None:
    query = {"package.name": f"eq.{name}", "package.org.name": f"eq.{org}"}
    query["package.type"] = "eq.dataset"
    if ref.isdigit() or ref.startswith("sha256:"):
        query["revision" if ref.isdigit() else "content_hash"] = f"eq.{_bare(ref)}"
        found = hub.rows("dataset_version", {**query, "select": f"*,{_OWNER}"})
    else:
        query |= {"tag": f"eq.{ref}", "select": f"dataset_version:dataset_version_id(*),{_OWNER}"}
        found = [row["dataset_version"] for row in hub.rows("dataset_version_tag", query)]
    if not found:
        return None

    def listed(table: str, order: str, select: str) -> list[Any]:
        version_id = f"eq.{found[0]['id']}"
        return hub.rows(table, {"dataset_version_id": version_id, "order": order, "select": select})

    tasks = []
    for row in listed("dataset_version_task", "task_version_id", f"task_version_id,{_MEMBER}"):
        if (task := row["task_version"]) is None:
            raise UsageError(f"{org}/{name}@{ref} holds a task that is not public")
        tasks.append((task["package"]["org"]["name"], task["package"]["name"], _digest(task)))
    files = listed("dataset_version_file", "id", "path,content_hash")
    content = ",".join(sorted(_bare(digest) for _, _, digest in tasks))
    if files:
        pairs = (f"{file['path']}:{_bare(file['content_hash'])}" for file in files)
        content += ";" + ",".join(sorted(pairs))
    if hashlib.sha256(content.encode()).hexdigest() != _bare(_digest(found[0])):
        raise UsageError(f"the task list of {org}/{name}@{ref} does not match its content hash")
    unused = [f"comes with {file['path']}, which is not used" for file in files]
    return _Version(_digest(found[0]), tasks, _yanked(found[0]) + unused)


def _task_version(hub: Supabase, org: str, name: str, ref: str) -> _Version:
    row = _task_row(hub, org, name, ref)
    return _Version(_digest(row), [(org, name, _digest(row))], _yanked(row))


def _task_row(hub: Supabase, org: str, name: str, ref: str) -> dict[str, Any]:
    row = hub.call("resolve_task_version", p_org=org, p_name=name, p_ref=ref)
    if not isinstance(row, dict) or not isinstance(row.get("archive_path"), str):
        raise UsageError(f"the Hub has no public package {org}/{name}@{ref}")
    return row


def _bare(digest: str) -> str:
    return digest.removeprefix("sha256:")


def _digest(row: dict[str, Any]) -> str:
    return f"sha256:{_bare(row['content_hash'])}"


def _yanked(row: dict[str, Any]) -> list[str]:
    reason = row.get("yanked_reason") or "no reason"
    return [f"was yanked: {reason}"] if row.get("yanked_at") else []


def _member(hub: Supabase, org: str, name: str, digest: str) -> Member:
    # The server chose these, and they become a path.
    if not (re.fullmatch(_NAME, name) and re.fullmatch("sha256:[0-9a-f]{64}", digest)):
        raise UsageError(f"the Hub lists a task with an invalid name or hash: {name!r} {digest!r}")

    def fill(folder: Path) -> None:
        hub.cache.notify(f"downloading {org}/{name}")
        path = quote(_task_row(hub, org, name, digest)["archive_path"])
        with tempfile.TemporaryFile(dir=folder) as archive:
            download(
                hub.cache, f"{hub.url}/storage/v1/object/packages/{path}", archive, hub.headers
            )
            try:
                _unpack(archive, folder)
            except (tarfile.TarError, EOFError, zlib.error, OSError, ValueError) as error:
                raise UsageError(f"cannot unpack {org}/{name}: {error}") from None
        if _hash_files(folder) != digest:
            raise UsageError(f"the files of {org}/{name} do not match their content hash {digest}")

    folder = hub.cache.folder(f"hub/{_bare(digest)}/{name}", fill)
    return Member(folder, {"org": org, "name": name, "ref": digest})


def _unpack(archive: IO[bytes], folder: Path) -> None:
    size = 0
    with tarfile.open(fileobj=archive, mode="r:gz") as tar:
        for count, entry in enumerate(tar, 1):
            if not (entry.isfile() or entry.isdir()):
                raise ValueError(f"{entry.name!r} is not a plain file")
            size += entry.size
            if size > MAX_TASK_BYTES or count > MAX_TASK_FILES:
                limits = f"{MAX_TASK_BYTES >> 30} GiB and {MAX_TASK_FILES:,} entries"
                raise ValueError(f"it is too large: the limits are {limits}")
            tar.extract(entry, folder, filter="data")


def _hash_files(folder: Path) -> str:
    """Of every file: the ignore rules that applied when it was published are not packed."""
    files = filter(Path.is_file, folder.rglob("*"))
    return content_hash({path.relative_to(folder).as_posix(): file_digest(path) for path in files})
