"""Load one task from its folder."""

import os
import re
from collections.abc import Collection, Mapping
from copy import copy
from itertools import dropwhile
from pathlib import Path

from msgspec.structs import force_setattr, replace

from seatrial.errors import TaskError
from seatrial.tasks.config import EnvironmentConfig, McpServer, StepConfig
from seatrial.tasks.files import TaskFiles
from seatrial.tasks.layout import COMPOSE_FILE, DOCKERFILE, Layout, step_prefix
from seatrial.tasks.parsing import parse_config
from seatrial.tasks.source import MIB, Key, TomlFile, problem, read_text
from seatrial.tasks.task import Environment, Step, Task
from seatrial.tasks.variables import Variables, resolve

INSTRUCTION_LIMIT = 16 * MIB
_CANARY = re.compile(r"(?=.*canary)(#.*|<!--.*-->)", re.IGNORECASE)


def load_task(
    folder: Path,
    allowed_env: Collection[str],
    default_image: str | None = None,
    root: Path | None = None,
) -> Task:
    """`default_image` is for a task that declares no environment. `root` is `folder`, resolved."""
    return _Loader(root or folder.resolve(), allowed_env, default_image).task(folder.name)


class _Loader:
    """Makes the parts of a task, and gathers what is wrong with them."""

    def __init__(self, root: Path, allowed_env: Collection[str], default_image: str | None) -> None:
        self._root, self._allowed_env = root, allowed_env
        self._files = TaskFiles(root)
        self._layout = Layout(self._files)
        self._layout.check_links()
        self._files.read_rules(".gitignore")  # A bad pattern must show now, not at a digest.
        self._toml = TomlFile(path := root / "task.toml", read_text(path))
        config, self._warnings = parse_config(self._toml)
        has_own = config.environment.docker_image or self._layout.has_recipe("environment")
        if default_image and not has_own:
            environment = replace(config.environment, docker_image=default_image)
            config = replace(config, environment=environment)
        self._config, self._problems = config, self._layout.problems(config)

    def task(self, id: str) -> Task:
        config = self._config
        environment = self._agents_environment(config.environment, ("environment",))
        steps = [self._step(step, ("steps", index)) for index, step in enumerate(config.steps)]
        steps = steps or [self._step(None, ())]
        if self._problems:
            raise TaskError("\n".join(dict.fromkeys(self._problems)))
        solution_env, solution_problems = resolve(
            config.solution.env, self._allowed_env, self._toml, ("solution", "env")
        )
        mcp_servers, mcp_problems = self._mcp_servers()
        return Task(
            id=id,
            name=config.task.name if config.task else id,
            path=self._root,
            config=config,
            environment=environment,
            steps=tuple(steps),
            warnings=(*self._warnings, *self._layout.warnings()),
            toml=self._toml,
            _solution_env=solution_env,
            _solution_problems=tuple(solution_problems),
            _mcp_servers=mcp_servers,
            _mcp_problems=mcp_problems,
        ).with_policies()

    def _step(self, declared: StepConfig | None, key: Key) -> Step:
        task, root = self._config, self._root
        own = declared or StepConfig("inherits-everything")
        prefix = step_prefix(own) if declared else ""
        folder = root / prefix if declared else root
        # A table's mode and hosts go together, so start from the one whose mode counts.
        agent = replace(
            own.agent if own.agent.network_mode else task.agent,
            timeout_sec=own.agent.timeout_sec or task.agent.timeout_sec,
            user=task.agent.user if own.agent.user is None else own.agent.user,
        )
        verifier = replace(
            own.verifier if own.verifier.network_mode else task.verifier,
            timeout_sec=(declared or task).verifier.timeout_sec,  # As in Harbor: never inherited.
            user=task.verifier.user if own.verifier.user is None else own.verifier.user,
            collect=task.verifier.collect + own.verifier.collect,
        )
        environment, has_tests = self._verifier_environment(own, prefix, key)
        tests = () if has_tests else dict.fromkeys(["tests", f"{prefix}tests"])
        least = own.min_reward
        return Step(
            name=declared.name if declared else None,
            folder=folder,
            instruction=self._instruction(folder / "instruction.md"),
            agent=agent,
            verifier=verifier,
            verifier_environment=environment,
            verifier_env=Variables(
                self._variables(task.verifier.env, "verifier")
                | self._variables(own.verifier.env, *key, "verifier")
            ),
            tests=tuple(root / name for name in tests if self._files.is_dir(name)),
            solution=(folder if self._files.is_dir(f"{prefix}solution") else root) / "solution",
            artifacts=task.artifacts + own.artifacts,
            healthcheck=own.healthcheck,
            min_reward={"reward": least} if isinstance(least, float) else least or {},
        )

    def _agents_environment(self, settings: EnvironmentConfig, key: Key) -> Environment:
        folder, image = self._root / "environment", self._config.environment.docker_image
        is_bare = self._files.is_dir("environment") and not self._layout.has_recipe("environment")
        return Environment(
            image=image or None,
            context=self._context("environment"),
            loose_files=folder if is_bare and os.listdir(folder) else None,
            compose_file=self._compose_file("environment"),
            env=self._variables(settings.env, *key),
            config=replace(settings, docker_image=image),
        )

    def _mcp_servers(self) -> tuple[tuple[McpServer, ...], tuple[str, ...]]:
        """The servers with their headers resolved, and the problems with that."""
        servers, problems = {}, []
        for index, server in enumerate(self._config.environment.mcp_servers):
            table = ("environment", "mcp_servers", index, "headers")
            headers, missing = resolve(server.headers, self._allowed_env, self._toml, table)
            problems += missing
            servers[server.name] = copy(server)  # As in Harbor, the last of a name counts.
            # Not `replace`, which would check again that no credential is written out.
            force_setattr(servers[server.name], "headers", headers)
        return tuple(servers.values()), tuple(problems)

    def _verifier_environment(
        self, step: StepConfig, prefix: str, key: Key
    ) -> tuple[Environment | None, bool]:
        """The separate verifier's sandbox, if any, and whether its image holds the tests."""
        task = self._config
        if (step.verifier.environment_mode or task.verifier.environment_mode) != "separate":
            return None, False
        if step.verifier.environment:
            settings, key = step.verifier.environment, (*key, "verifier", "environment")
        elif task.verifier.environment:
            settings, key = task.verifier.environment, ("verifier", "environment")
        else:
            settings, key = task.environment, ("environment",)
        # A health check waits for the agent's services, which a verifier's sandbox does not run.
        settings = replace(settings, healthcheck=None)
        # In a task with no steps the two folders are one, and the task's table counts.
        for parent, verifier in {prefix: step.verifier, "": task.verifier}.items():
            if self._layout.has_own_image(verifier, parent):
                image = (verifier.environment.docker_image if verifier.environment else "") or None
                return Environment(
                    image=image,
                    context=None if image else self._context(f"{parent}tests"),
                    loose_files=None,
                    compose_file=self._compose_file(f"{parent}tests"),
                    env=self._variables(settings.env, *key),
                    config=replace(settings, docker_image=image),
                ), True
        return self._agents_environment(settings, key), False

    def _context(self, folder: str) -> Path | None:
        return self._root / folder if self._files.is_file(f"{folder}/{DOCKERFILE}") else None

    def _compose_file(self, folder: str) -> Path | None:
        name = f"{folder}/{COMPOSE_FILE}"
        return self._root / name if self._files.is_file(name) else None

    def _variables(self, env: Mapping[str, str], *table: str | int) -> Variables:
        resolved, missing = resolve(env, self._allowed_env, self._toml, (*table, "env"))
        self._problems += missing
        return resolved

    def _instruction(self, path: Path) -> str:
        try:
            lines = read_text(path, INSTRUCTION_LIMIT).split("\n")
        except TaskError as error:
            self._problems.append(str(error))
            return ""
        after_canary = dropwhile(lambda line: _CANARY.fullmatch(line.strip()), lines)
        if not (text := "\n".join(dropwhile(lambda line: not line.strip(), after_canary))):
            self._warnings.append(problem(path, "the instruction is empty"))
        return text
