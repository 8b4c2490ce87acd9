"""Load one task from its folder."""

import re
from collections.abc import Collection, Mapping
from itertools import dropwhile
from pathlib import Path

from msgspec.structs import replace

from seatrial.errors import TaskError
from seatrial.tasks import layout
from seatrial.tasks.config import EnvironmentConfig
from seatrial.tasks.files import TaskFiles
from seatrial.tasks.parsing import parse_config
from seatrial.tasks.source import TomlFile, problem, read_text
from seatrial.tasks.task import Environment, Policy, Task
from seatrial.tasks.variables import resolve

_CANARY = re.compile(r"#.*canary.*|<!--.*canary.*-->", re.IGNORECASE)


def load_task(folder: Path, allowed_env: Collection[str]) -> Task:
    root = folder.resolve()
    files = TaskFiles(root)
    layout.check_links(files)
    files.read_rules(root / ".gitignore")  # A bad pattern must show now, not at the first digest.
    toml = TomlFile(root / "task.toml", read_text(root / "task.toml"))
    config, warnings = parse_config(toml)
    problems = [*layout.layout_problems(files, config), *layout.script_problems(root, config)]

    def variables(env: Mapping[str, str], *table: str) -> Mapping[str, str]:
        resolved, missing = resolve(env, allowed_env, toml, table)
        problems.extend(missing)
        return resolved

    agent_env = variables(config.environment.env, "environment")
    verifier_env = variables(config.verifier.env, "verifier")
    solution_env, solution_problems = resolve(config.solution.env, allowed_env, toml, ("solution",))

    verifier_environment, uploads_tests = None, True
    if config.verifier.environment_mode == "separate":
        own = config.verifier.environment
        env = variables(own.env, "verifier", "environment") if own else agent_env
        # A health check waits for the agent's services, which a verifier's sandbox does not run.
        settings = replace(own or config.environment, healthcheck=None)
        uploads_tests = not layout.has_own_image(config.verifier, root / "tests")
        if uploads_tests:
            settings = replace(settings, docker_image=config.environment.docker_image)
            verifier_environment = _environment(root / "environment", settings, env)
        else:
            settings = replace(settings, docker_image=own.docker_image if own else None)
            verifier_environment = _verifier_image(root / "tests", settings, env)

    try:
        instruction = "" if config.steps else _without_canary(read_text(root / "instruction.md"))
    except TaskError as error:
        problems.append(str(error))
    if problems:
        raise TaskError("\n".join(problems))
    if not instruction and not config.steps:
        warnings.append(problem(root / "instruction.md", "the instruction is empty"))
    return Task(
        id=folder.name,
        name=config.task.name if config.task else folder.name,
        path=root,
        instruction=instruction,
        config=config,
        environment=_environment(root / "environment", config.environment, agent_env),
        verifier_environment=verifier_environment,
        uploads_tests=uploads_tests,
        verifier_env=verifier_env,
        warnings=(*warnings, *layout.layout_warnings(root)),
        toml=toml,
        _solution_env=solution_env,
        _solution_problems=tuple(solution_problems),
    )


def _without_canary(text: str) -> str:
    lines = dropwhile(lambda line: _CANARY.fullmatch(line.strip()), text.split("\n"))
    return "\n".join(dropwhile(lambda line: not line.strip(), lines))


def _environment(folder: Path, config: EnvironmentConfig, env: Mapping[str, str]) -> Environment:
    context = folder if (folder / layout.DOCKERFILE).is_file() else None
    loose = folder.is_dir() and not layout.has_recipe(folder) and any(folder.iterdir())
    image = config.docker_image or None
    policies = (Policy(config.network_mode, config.allowed_hosts),)
    loose_files = folder if loose else None
    return Environment(image, context, loose_files, _compose(folder), env, config, policies)


def _verifier_image(tests: Path, config: EnvironmentConfig, env: Mapping[str, str]) -> Environment:
    image = config.docker_image or None
    context = tests if not image and (tests / layout.DOCKERFILE).is_file() else None
    policies = (Policy(config.network_mode, config.allowed_hosts),)
    return Environment(image, context, None, _compose(tests), env, config, policies)


def _compose(folder: Path) -> Path | None:
    path = folder / layout.COMPOSE_FILE
    return path if path.is_file() else None
