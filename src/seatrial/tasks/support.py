"""What a valid task may need that Seatrial has not built yet."""

from collections.abc import Iterator

from seatrial.tasks.config import EnvironmentConfig, NetworkPolicy
from seatrial.tasks.source import Key, problem
from seatrial.tasks.task import Task

_NOT_YET = "not supported yet"


def unsupported(task: Task) -> list[str]:
    """Why no agent can run `task`, each reason as `file:line: cause`."""
    sandboxes = filter(None, (task.environment, task.verifier_environment))
    compose_files = sorted({sandbox.compose_file for sandbox in sandboxes if sandbox.compose_file})
    return [problem(path, f"Compose files are {_NOT_YET}") for path in compose_files] + [
        task.toml.problem(key, f"{feature} are {_NOT_YET}") for key, feature in _needs(task)
    ]


def unsupported_by_model_agents(task: Task) -> list[str]:
    """Further reasons, for every agent but `oracle` and `nop`."""
    reasons = [
        task.toml.problem(("environment", key), f"{feature} are {_NOT_YET}")
        for key, feature in (("mcp_servers", "MCP servers"), ("skills_dir", "skills"))
        if getattr(task.config.environment, key)
    ]
    if (trajectory := task.path / "trajectory.json").exists():
        reasons.append(problem(trajectory, f"preloaded trajectories are {_NOT_YET}"))
    return reasons


def _needs(task: Task) -> Iterator[tuple[Key, str]]:
    config, verifier = task.config, task.config.verifier
    if config.steps:
        yield ("steps",), "multi-step tasks"
    yield from _sandbox_needs(config.environment, ("environment",))
    if verifier.environment:
        yield from _sandbox_needs(verifier.environment, ("verifier", "environment"))
    yield from _phase_needs(config.agent, config.environment, "agent")
    yield from _phase_needs(verifier, verifier.environment or config.environment, "verifier")
    for index, artifact in enumerate(config.artifacts):
        if artifact.service != "main":
            yield ("artifacts", index, "service"), "artifacts from sidecars"
    for index, hook in enumerate(verifier.collect):
        if hook.service != "main":
            yield ("verifier", "collect", index, "service"), "hooks in sidecars"


def _sandbox_needs(config: EnvironmentConfig, table: Key) -> Iterator[tuple[Key, str]]:
    for key, feature, needed in (
        ("gpus", "GPUs", config.gpus),
        ("tpu", "TPUs", config.tpu),
        ("os", "Windows containers", config.os == "windows"),
        ("network_mode", "network allowlists", config.network_mode == "allowlist"),
    ):
        if needed:
            yield (*table, key), feature


def _phase_needs(
    phase: NetworkPolicy, baseline: EnvironmentConfig, table: str
) -> Iterator[tuple[Key, str]]:
    if phase.network_mode == "allowlist":
        yield (table, "network_mode"), "network allowlists"
    elif phase.network_mode not in (None, baseline.network_mode):
        change = f"{baseline.network_mode} to {phase.network_mode}"
        yield (table, "network_mode"), f"network changes between phases ({change})"
