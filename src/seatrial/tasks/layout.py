"""Check that a task's folder holds what its configuration needs."""

from collections.abc import Iterator
from pathlib import Path

from seatrial.tasks.config import TaskConfig, VerifierConfig
from seatrial.tasks.files import HASHED_FILES, HASHED_FOLDERS, TaskFiles
from seatrial.tasks.source import problem

DOCKERFILE = "Dockerfile"
COMPOSE_FILE = "docker-compose.yaml"
_SCRIPTS = ("tests/test.sh", "solution/solve.sh")


def has_recipe(folder: Path) -> bool:
    return (folder / DOCKERFILE).is_file() or (folder / COMPOSE_FILE).is_file()


def has_own_image(verifier: VerifierConfig, tests: Path) -> bool:
    return bool(verifier.environment and verifier.environment.docker_image) or has_recipe(tests)


def check_links(files: TaskFiles) -> None:
    """Nothing that is read or uploaded may lead to the host's files.

    Other links in environment/ reach the sandbox as links, so they may point anywhere.
    """
    root = files.root
    recipes = [f"{f}/{n}" for f in ("environment", "tests") for n in (DOCKERFILE, COMPOSE_FILE)]
    for name in (*HASHED_FILES, *HASHED_FOLDERS, *recipes):
        if (root / name).is_symlink():
            files.require_inside(root / name)
    for name in ("tests", "solution", "steps"):
        for path in files.walk(root / name):
            if path.is_symlink():
                files.require_inside(path)


def layout_problems(files: TaskFiles, config: TaskConfig) -> Iterator[str]:
    root = files.root
    if not config.environment.docker_image and not has_recipe(root / "environment"):
        cause = "file is missing; add it, or set docker_image in [environment]"
        yield problem(root / "environment" / DOCKERFILE, cause)

    stages = [(root / "steps" / step.name, step.verifier) for step in config.steps]
    for folder, verifier in stages or [(root, config.verifier)]:
        separate = (verifier.environment_mode or config.verifier.environment_mode) == "separate"
        if separate and (
            has_own_image(verifier, folder / "tests")
            or has_own_image(config.verifier, root / "tests")
        ):
            continue
        own = (verifier.environment or config.verifier.environment) if separate else None
        windows = "windows" in (config.environment.os, own and own.os)
        scripts = [
            base / "tests" / ("test.bat" if windows else "test.sh") for base in (folder, root)
        ]
        script = next(filter(Path.is_file, scripts), None)
        if script is None:
            yield problem(scripts[0], "file is missing")
        elif files.is_ignored(script):
            yield problem(script, "is needed, but .harborignore excludes it")


def script_problems(root: Path, config: TaskConfig) -> Iterator[str]:
    for folder in (root, *(root / "steps" / step.name for step in config.steps)):
        for script in filter(Path.is_file, (folder / name for name in _SCRIPTS)):
            with script.open("rb") as file:
                # Only the first line: a later CRLF may be data in a here-document.
                crlf = file.readline().endswith(b"\r\n")
            if crlf:
                fix = "convert it with dos2unix, or check it out with core.autocrlf=false"
                yield problem(script, f"has Windows (CRLF) line ends, which break Bash; {fix}")


def layout_warnings(root: Path) -> Iterator[str]:
    folder = root / "environment"
    for name in ("docker-compose.yml", "compose.yaml", "compose.yml"):
        if (folder / name).exists() and not (folder / COMPOSE_FILE).exists():
            yield problem(folder / name, f"not used as a Compose file; only {COMPOSE_FILE} is")
