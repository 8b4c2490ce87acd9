"""Find the tasks of a dataset, select among them, and load them."""

import fnmatch
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from seatrial.errors import TaskError, UsageError
from seatrial.tasks.discovery import reject_group, task_folders
from seatrial.tasks.loading import load_task
from seatrial.tasks.parsing import nearest
from seatrial.tasks.source import reading
from seatrial.tasks.task import Task

STARTER_DIR = Path(__file__).resolve().parent.parent / "starter"
GRADED_SEPARATELY = {"terminal_bench_4"}


@dataclass(frozen=True)
class Member:
    folder: Path  # Its name is the task's id.
    origin: Mapping[str, str] = field(hash=False)  # Harbor's form of a task id.


@dataclass(frozen=True)
class Dataset:
    name: str
    pinned: str  # A reference to the same content, as far as its source allows.
    members: tuple[Member, ...] = field(repr=False)
    revision: str | None = None
    settings: Mapping[str, object] = field(default_factory=dict, repr=False, hash=False)
    graded_separately: bool = False

    @property
    def folders(self) -> dict[str, Path]:
        return {member.folder.name: member.folder for member in self.members}

    @property
    def origins(self) -> dict[str, Mapping[str, str]]:
        return {member.folder.name: member.origin for member in self.members}


def default_cache_dir() -> Path:
    import platformdirs

    chosen = os.environ.get("SEATRIAL_CACHE_DIR") or platformdirs.user_cache_dir("seatrial")
    root = Path(chosen).expanduser().resolve()
    # `clean` and the cache's limits remove what has these names. Ours never come alone.
    names = ("agents", "compose", "conda", "downloads", "tools")
    taken = [name for name in names if os.path.exists(root / name)]
    if taken and not any(any(root.glob(sign)) for sign in ("locks", "claims", "native-*")):
        remedy = "set SEATRIAL_CACHE_DIR to a folder for Seatrial alone"
        raise UsageError(f"{root / taken[0]} is not Seatrial's, and might be removed; {remedy}")
    return root


def resolve_dataset(
    reference: str | Path,
    *,
    cache_dir: Path | None = None,
    repo: str | None = None,
    registry_path: Path | None = None,
    registry_url: str | None = None,
    ca_bundle: Path | None = None,
    notify: Callable[[str], None] = lambda message: None,
) -> Dataset:
    """Find, and if need be download, a dataset. `notify` may be called from other threads."""
    if not (repo or registry_path or registry_url):
        if reference == "starter":
            return Dataset("starter", "starter", local_dataset(STARTER_DIR).members)
        if os.path.isdir(os.path.expanduser(reference)):
            return local_dataset(reference)

    from seatrial.tasks.remote.cache import Cache
    from seatrial.tasks.remote.references import remote_dataset

    cache = Cache((cache_dir or default_cache_dir()).absolute() / "datasets", ca_bundle, notify)
    try:
        dataset = remote_dataset(cache, reference, repo, registry_path, registry_url)
    except OSError as error:
        raise UsageError(f"cannot get the dataset: {error}") from None
    cache.save_answers()
    if not dataset.members:
        raise UsageError(f"no tasks in {dataset.pinned}")
    seen: dict[str, Member] = {}
    for member in dataset.members:
        if (first := seen.setdefault(member.folder.name, member)) is not member:
            raise UsageError(
                f"two tasks have the id {member.folder.name}: {first.origin} and {member.origin}"
            )
    return dataset


def load_tasks(
    dataset: str | Path | Dataset,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    limit: int | None = None,
    allowed_env: Collection[str] = (),
) -> list[Task]:
    """Load the tasks of a dataset, or of a reference to one.

    `include` and `exclude` are globs over task ids. One `TaskError` names every broken task.
    """
    if not isinstance(dataset, Dataset):
        dataset = resolve_dataset(dataset)
    tasks, broken = load_each(dataset, include, exclude, limit, allowed_env)
    if broken:
        raise TaskError("\n".join(broken.values()))
    return tasks


def load_each(
    dataset: Dataset,
    include: Sequence[str],
    exclude: Sequence[str],
    limit: int | None,
    allowed_env: Collection[str],
    default_image: str | None = None,
) -> tuple[list[Task], dict[str, str]]:
    """The selected tasks that load, and by id what is wrong with the others."""
    if limit is not None and limit < 1:
        raise UsageError(f"the task limit must be at least 1, not {limit}")
    folders, tasks, broken = dataset.folders, [], {}
    real_parent = cache(os.path.realpath)  # Most tasks share one, so it is resolved once.
    for id in _select(folders.keys(), include, exclude)[:limit]:
        try:
            with reading(folder := folders[id]):
                reject_group(folder)
                parent = os.path.dirname(folder)
                is_real = real_parent(parent) == parent and not os.path.islink(folder)
                root = folder if is_real else None
                task = load_task(folder, frozenset(allowed_env), default_image, root)
            if dataset.graded_separately and not all(s.verifier_environment for s in task.steps):
                cause = f'must be "separate" in {dataset.name}'
                raise TaskError(task.toml.problem(("verifier", "environment_mode"), cause))
            tasks.append(task)
        except TaskError as error:
            broken[id] = str(error)
    return tasks, broken


def local_dataset(path: str | Path) -> Dataset:
    root = local_member(path).folder
    with reading(root):
        return Dataset(root.name, str(root), tuple(map(local_member, task_folders(root))))


def local_member(path: str | Path) -> Member:
    absolute = os.path.abspath(os.path.expanduser(path))
    return Member(Path(absolute), {"path": absolute})


def _select(ids: Set[str], include: Sequence[str], exclude: Sequence[str]) -> list[str]:
    def matching(pattern: str) -> set[str]:
        # A plain id is looked up, as a list of them may be as long as the dataset.
        by_glob = fnmatch.filter(ids, pattern) if re.search(r"[*?[]", pattern) else ()
        return {*by_glob, *(ids & {pattern})}

    selected = set() if include else set(ids)
    for pattern in include:
        if not (found := matching(pattern)):
            meant = nearest(pattern, list(ids), 0)
            raise UsageError(f"no task matches {pattern!r}; the nearest is {meant}")
        selected |= found
    if not (selected := selected.difference(*map(matching, exclude))):
        raise UsageError(f"no task is left after excluding {', '.join(exclude)}")
    return sorted(selected)
