"""Read a git reference, and find the tasks that it names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from seatrial.errors import UsageError
from seatrial.tasks.dataset import Dataset, Member
from seatrial.tasks.remote.cache import Cache
from seatrial.tasks.remote.git import URL, Repository, require_inside

GITHUB = "https://github.com"
_TREE = re.compile(r"(https?://[^/]+/[^/]+/[^@#]+?)(?:/-)?/tree/([^/]+)/?(.*)")
_REFERENCE = re.compile(rf"({URL}[^@#]+)(?:@([^#]+))?(?:#(.*))?")


def open_reference(cache: Cache, reference: str) -> tuple[Repository, str, str]:
    """The repository, commit and subfolder (or "") of `URL[@REF][#FOLDER]` or a `/tree/` URL."""
    if re.match(r"\w[\w-]*\.[\w.-]+/", reference):
        reference = f"https://{reference}"
    elif re.match(r"\w[\w-]*/", reference):
        reference = f"{GITHUB}/{reference}"
    if tree := _TREE.fullmatch(reference):
        url, ref, folder = tree[1], unquote(tree[2]), unquote(tree[3])
    elif plain := _REFERENCE.fullmatch(reference):
        url, ref, folder = plain.groups("")
    else:
        raise UsageError("a git dataset must look like https://HOST/PATH[@REF][#FOLDER]")
    repository = Repository(cache, url)
    return repository, repository.commit(ref), folder


def git_dataset(cache: Cache, reference: str, folder: str | None = None) -> Dataset:
    repository, commit, folder_in_reference = open_reference(cache, reference)
    folder = folder or folder_in_reference
    path = PurePosixPath(folder).as_posix()
    root = repository.checkout(commit, [path])
    found = _tasks_in(root / path) if folder else _find_tasks(root, repository.url)
    if not found:
        raise UsageError(f"no tasks in {path} of {repository.url} at {commit}")
    members = tuple(_member(repository, commit, root, task) for task in found)
    pinned = f"{repository.url}@{commit}" + (f"#{path}" if folder else "")
    return Dataset(repository.name, pinned, members, commit)


def git_members(cache: Cache, places: Sequence[tuple[str, str | None, str]]) -> list[Member]:
    """The task at each (URL, ref, path), with one download for each commit."""
    paths: dict[tuple[str, str | None], list[str]] = {}
    for url, ref, path in places:
        paths.setdefault((url, ref), []).append(os.path.normpath(path))
    checkouts = {}
    for (url, ref), wanted in paths.items():
        repository = Repository(cache, url)
        commit = repository.commit(ref)
        checkouts[url, ref] = repository, commit, repository.checkout(commit, wanted)
    return [
        _member(*checkouts[url, ref], checkouts[url, ref][2] / os.path.normpath(path))
        for url, ref, path in places
    ]


def _member(repository: Repository, commit: str, root: Path, task: Path) -> Member:
    require_inside(root, task)
    path = task.relative_to(root).as_posix()
    return Member(task, {"git_url": repository.url, "git_commit_id": commit, "path": path})


def _tasks_in(folder: Path) -> list[Path]:
    if os.path.lexists(folder / "task.toml"):
        return [folder]
    return sorted(toml.parent for toml in folder.glob("[!.]*/task.toml"))


def _find_tasks(root: Path, url: str) -> list[Path]:
    """In `tasks/`, else at the root, else in the only folder that has any."""
    if not (root / "task.toml").exists() and (found := _tasks_in(root / "tasks")):
        return found
    if found := _tasks_in(root):
        return found
    groups = sorted({toml.parents[1].relative_to(root) for toml in root.rglob("task.toml")})
    if len(groups) > 1:
        choices = ", ".join(f"#{group}" for group in groups[:10])
        raise UsageError(f"{url} has several folders of tasks; add one of {choices}")
    return _tasks_in(root / groups[0]) if groups else []
