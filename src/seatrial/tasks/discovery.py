"""Tell which folders of a local dataset were meant as tasks."""

import os
from pathlib import Path

from seatrial.errors import TaskError, UsageError
from seatrial.tasks.source import problem

_TASK_PARTS = ("task.toml", "instruction.md", "tests", "environment", "solution", "steps")


def task_folders(root: Path) -> list[Path]:
    """Everything that was meant as a task, broken or not."""
    if os.path.lexists(root / "task.toml"):
        return [root]
    children = [root / name for name in sorted(os.listdir(root)) if not name.startswith(".")]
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
    return any(os.path.lexists(f"{folder}/{name}") for name in _TASK_PARTS)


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


def reject_group(folder: Path) -> None:
    if os.path.lexists(f"{folder}/task.toml"):
        return
    folder.stat()  # Names a dangling link or a loop.
    if nested := _nested_task(folder):
        cause = f"is nested too deep; run {nested.parent} by itself, or exclude {folder.name}"
        raise TaskError(problem(nested / "task.toml", cause))
