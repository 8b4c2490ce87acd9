"""AgentCompass's JSON objects, which are another spelling of our settings."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from seatrial.errors import UsageError
from seatrial.sandboxes.cloud.options import Budget
from seatrial.tasks.parsing import nearest

_FEW = 10
# For keys that stay together, as the setting that has their object's name.
_TOGETHER = object()
_OUTER_BUDGET = dict.fromkeys(Budget.__struct_fields__, _TOGETHER)
# Each key's setting, or the keys of the object that it holds.
_PARAMS: dict[str, Any] = {
    "benchmark_params": {
        "sample_ids": "task",
        "dataset_path": "dataset_path",
        "tasks_dir": "dataset_path",
        "job_config": "dataset_path",
        "primary_metric": "primary_metric",
    },
    "env_params": {
        "resources": {**_OUTER_BUDGET, "ignore_gpu_type": "ignore_gpu_type"},
        "run_resources": _OUTER_BUDGET,
        "evaluation_resources": _OUTER_BUDGET,
        "dind_image": "dind_image",
        "helper_image": "helper_image",
        "compose_override": "compose_override",
        "evaluation_setup": {"build_timeout_seconds": "verifier_build_timeout"},
    },
    "harness_params": {
        "max_turns": "max_turns",
        "max_episodes": "max_turns",
        "context_window_tokens": "context_window",
        "reasoning_effort": "reasoning_effort",
    },
}


def translate_params(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` with each of the objects replaced by the settings that it stands for."""
    settings = {key: value for key, value in values.items() if key not in _PARAMS}
    given_by = {key: f"--{key.replace('_', '-')}" for key in values}
    if isinstance(harness := values.get("harness_params"), dict):  # The agent checks its own.
        ours = {key: harness[key] for key in harness.keys() & _PARAMS["harness_params"].keys()}
        settings["harness_params"] = {key: harness[key] for key in harness if key not in ours}
        values = {**values, "harness_params": ours}
    for name in sorted(_PARAMS.keys() & values.keys()):
        for place, setting, value in _walk(given_by[name], values[name], _PARAMS[name]):
            if setting == "task" and not (value and isinstance(value, list)):
                raise UsageError(f"{place}: expected a list of one or more task ids")
            earlier = settings.setdefault(setting, value)
            if _plain(setting, earlier) != _plain(setting, value):
                raise UsageError(f"{place} and {given_by[setting]} disagree; give one of them")
            given_by[setting] = place
    return settings


def reject_unknown(place: str, keys: Iterable[str], known: Iterable[str]) -> None:
    choices = list(known)
    for key in keys:
        if key not in choices:
            if meant := nearest(key, choices, 0.6):
                hint = f"the nearest is {meant}"
            elif len(choices) <= _FEW:
                hint = f"there are {', '.join(choices)}"
            else:
                hint = "they are the long options of `seatrial run`, less --dry-run"
            raise UsageError(f"{place}: there is no setting {key!r}; {hint}")


def _walk(place: str, given: object, known: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    if not isinstance(given, dict):
        raise UsageError(f"{place}: expected a JSON object")
    reject_unknown(place, given, known)
    given = {key: value for key, value in given.items() if value is not None}
    if together := {key: value for key, value in given.items() if known[key] is _TOGETHER}:
        yield place, place.rpartition(" ")[2], together
    for key, value in given.items():
        if isinstance(known[key], str):
            yield f"{place} {key}", known[key], value
        elif known[key] is not _TOGETHER:
            yield from _walk(f"{place} {key}", value, known[key])


def _plain(setting: str, value: object) -> object:
    return os.path.realpath(os.path.expanduser(str(value))) if setting == "dataset_path" else value
