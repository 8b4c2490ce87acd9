"""Find the tasks of a dataset, select among them, and load them."""

import os
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from seatrial.errors import TaskError, UsageError
from seatrial.tasks.loading import load_task
from seatrial.tasks.parsing import nearest
from seatrial.tasks.source import problem, reading
from seatrial.tasks.task import Task

STARTER_DIR = Path(__file__).resolve().parent.parent / "starter"
_TASK_PARTS = ("task.toml", "instruction.md", "tests", "environment", "solution", "steps")


def load_tasks(
    dataset: str | Path,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    limit: int | None = None,
    allowed_env: Collection[str] = (),
) -> list[Task]:
    """Load `starter`, one task folder, or a folder of tasks.

    `include` and `exclude` are globs over task ids. One `TaskError` names every broken task.
    """
    if limit is not None and limit < 1:
        raise UsageError(f"the task limit must be at least 1, not {limit}")
    root = _locate(dataset)
    with reading(root):
        folders = _select(_task_folders(root), include, exclude)[:limit]
    tasks, broken = [], []
    for folder in folders:
        try:
            with reading(folder):
                _reject_group(folder)
                tasks.append(load_task(folder, frozenset(allowed_env)))
        except TaskError as error:
            broken.append(str(error))
    if broken:
        raise TaskError("\n".join(broken))
    return tasks


def _locate(dataset: str | Path) -> Path:
    if dataset == "starter":
        return STARTER_DIR
    path = os.path.expanduser(dataset)
    if os.path.isdir(path):
        return Path(os.path.abspath(path))
    if os.path.exists(path):
        raise UsageError(f"{dataset} is a file; pass a task's folder, or a folder of tasks")
    raise UsageError(
        f"no folder named {str(dataset)!r}. Named datasets, git URLs and Hub packages are not "
        "built yet: download the tasks and pass their folder, or try `starter`"
    )


def _task_folders(root: Path) -> list[Path]:
    """Everything that was meant as a task, broken or not."""
    if os.path.lexists(root / "task.toml"):
        return [root]
    children = [path for path in sorted(root.iterdir()) if not path.name.startswith(".")]
    # A repository of tasks may have a tests/ folder of its own.
    if _looks_like_task(root) and not any(map(_nested_task, children)):
        return [root]
    folders = [
        path for path in children if _looks_like_task(path) or _is_shut(path) or _nested_task(path)
    ]
    if not folders:
        raise UsageError(f"no tasks in {root}: a task is a folder that holds a task.toml")
    return folders


def _looks_like_task(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _TASK_PARTS)


def _is_shut(path: Path) -> bool:
    """A dangling link or an unreadable folder, either of which may stand for a task."""
    return not os.path.exists(path) or (path.is_dir() and not os.access(path, os.R_OK | os.X_OK))


def _nested_task(folder: Path) -> Path | None:
    for parent, folders, _ in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        # Look into each folder from here, because the walk does not enter links.
        for name in (".", *folders):
            if os.path.lexists(os.path.join(parent, name, "task.toml")):
                return Path(parent, name)
    return None


def _reject_group(folder: Path) -> None:
    folder.stat()  # Names a dangling link or a loop.
    if not os.path.lexists(folder / "task.toml") and (nested := _nested_task(folder)):
        cause = f"is nested too deep; run {nested.parent} by itself, or exclude {folder.name}"
        raise TaskError(problem(nested / "task.toml", cause))


def _select(folders: list[Path], include: Sequence[str], exclude: Sequence[str]) -> list[Path]:
    def matches(name: str, patterns: Sequence[str]) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)

    ids = [folder.name for folder in folders]
    for pattern in include:
        if not any(matches(name, [pattern]) for name in ids):
            raise UsageError(
                f"no task matches {pattern!r}; the nearest is {nearest(pattern, ids, 0)}"
            )
    selected = [
        folder
        for folder in folders
        if (not include or matches(folder.name, include)) and not matches(folder.name, exclude)
    ]
    if not selected:
        raise UsageError(f"no task is left after excluding {', '.join(exclude)}")
    return selected
