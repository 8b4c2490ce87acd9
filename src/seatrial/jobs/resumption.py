"""From a stored job back to its settings and tasks."""

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import msgspec

from seatrial.errors import UsageError
from seatrial.jobs.conditions import (
    Conditions,
    Record,
    condition_changes,
    has_new_environment,
    task_changes,
)
from seatrial.jobs.documents import harbors_task
from seatrial.jobs.selection import Selection, find_dataset, select_tasks
from seatrial.jobs.settings import Settings, make_settings, without_cloud_settings
from seatrial.sandboxes.cloud.options import CLOUD_NAMES
from seatrial.tasks import Dataset

_NO_REGISTRY = dict.fromkeys(("repo", "registry_path", "registry_url"))


def settings_again(record: Record, given: Mapping[str, Any]) -> Settings:
    names = {pair.partition("=")[0] for pair in given.get("sandbox_env", ())}
    recorded = set(record.settings["sandbox_env"])
    if extra := sorted(names - recorded):
        refuse([f"--sandbox-env {name} was not set" for name in extra])
    needed = [f"--sandbox-env {name}=VALUE" for name in sorted(recorded - names)]
    conditions = record.conditions
    if conditions and "model_base_url" in conditions.secrets and "model_base_url" not in given:
        needed.append("--model-base-url URL")
    _require(needed)
    resolved: dict[str, str | None] = dict(conditions.endpoint if conditions else {})
    if conditions and conditions.agent_version and record.settings["agent_version"]:
        resolved["agent_version"] = conditions.agent_version  # A tag may have moved.
    whole = {"task": (), "exclude": (), "limit": None, "sandbox_env": ()}
    values = {**record.settings, **resolved, **whole, **given}
    return make_settings(values if values["env"] in CLOUD_NAMES else without_cloud_settings(values))


def select_again(
    record: Record, settings: Settings, notify: Callable[[str], None], for_grading: bool
) -> Selection:
    """It blocks, and may download. `for_grading`, a task's tests may have been mended."""
    dataset = _find_again(record, settings, notify)
    members = tuple(each for each in dataset.members if each.folder.name in record.tasks)
    dataset = replace(dataset, members=members, **msgspec.structs.asdict(record.dataset))
    if gone := sorted(record.tasks.keys() - dataset.folders.keys()):
        refuse([f"the task {task} is gone from the dataset" for task in gone])
    selection = select_tasks(settings, dataset, notify)
    selection.require_none_broken()
    tasks = selection.tasks
    if for_grading:
        for change in task_changes(record, tasks):
            notify(change)
        tasks = [task for task in tasks if has_new_environment(record, task)]
    if changes := list(task_changes(record, tasks)):
        refuse(changes)
    return selection


def require_same(old: Conditions | None, new: Conditions) -> None:
    if old and (changes := list(condition_changes(old, new))):
        refuse(changes)
    if old and "model_api_key" in set(old.secrets) - set(new.secrets):
        _require(["--model-api-key KEY (or MODEL_API_KEY)"])


def refuse(changes: list[str]) -> NoReturn:
    lines = "".join(f"  {change}\n" for change in changes)
    raise UsageError(
        f"the rest of this job would not be comparable with its start:\n{lines}"
        "Undo that, or start a new job."
    )


def _require(options: list[str]) -> None:
    if options:
        raise UsageError(f"a job records no secrets, so give these again: {', '.join(options)}")


def _find_again(record: Record, settings: Settings, notify: Callable[[str], None]) -> Dataset:
    def find(reference: str, **changes: object) -> Dataset:
        return find_dataset(msgspec.structs.replace(settings, dataset=reference, **changes), notify)

    pinned = record.dataset.pinned
    if settings.dataset_path and os.path.exists(os.path.expanduser(settings.dataset_path)):
        return find(settings.dataset, **_NO_REGISTRY)
    if os.path.isabs(pinned) and not os.path.exists(pinned):
        if os.path.exists(settings.dataset):  # It has moved with the working directory.
            return find(settings.dataset, dataset_path=None)
        raise UsageError(f"the tasks were in {pinned}; say where they are with --dataset-path")
    is_whole = os.path.isabs(pinned) or "/" in pinned
    dataset = find(pinned, dataset_path=None, **(_NO_REGISTRY if is_whole else {}))
    origins = [task.origin for task in record.tasks.values()]
    found = list(dataset.origins.values())
    if all(origin in found or origin.keys() == {"path"} for origin in origins):
        return dataset
    # A registry or a job config now leads elsewhere, so name each task's own revision.
    with tempfile.NamedTemporaryFile(suffix=".json", buffering=0) as config:
        config.write(msgspec.json.encode({"tasks": list(map(harbors_task, origins))}))
        return find(config.name, dataset_path=None, **_NO_REGISTRY)
