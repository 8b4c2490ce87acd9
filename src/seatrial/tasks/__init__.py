"""Turn a dataset reference into validated, immutable tasks."""

from seatrial.tasks.config import (
    AgentConfig,
    Artifact,
    Author,
    CollectHook,
    EnvironmentConfig,
    Healthcheck,
    McpServer,
    NetworkMode,
    Package,
    SolutionConfig,
    Step,
    TaskConfig,
    Tpu,
    VerifierConfig,
)
from seatrial.tasks.dataset import STARTER_DIR, load_tasks
from seatrial.tasks.support import unsupported, unsupported_by_model_agents
from seatrial.tasks.task import Environment, Task

__all__ = [
    "STARTER_DIR",
    "AgentConfig",
    "Artifact",
    "Author",
    "CollectHook",
    "Environment",
    "EnvironmentConfig",
    "Healthcheck",
    "McpServer",
    "NetworkMode",
    "Package",
    "SolutionConfig",
    "Step",
    "Task",
    "TaskConfig",
    "Tpu",
    "VerifierConfig",
    "load_tasks",
    "unsupported",
    "unsupported_by_model_agents",
]
