"""Check that a task's folder holds what its configuration needs."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator

from seatrial.tasks.config import StepConfig, TaskConfig, VerifierConfig
from seatrial.tasks.files import HASHED_FILES, HASHED_FOLDERS, TaskFiles
from seatrial.tasks.source import TEXT_LIMIT, problem, too_large

DOCKERFILE = "Dockerfile"
COMPOSE_FILE = "docker-compose.yaml"
_RECIPES = [f"{f}/{name}" for f in ("environment", "tests") for name in (DOCKERFILE, COMPOSE_FILE)]
_OTHER_COMPOSE_FILES = [
    f"environment/{name}" for name in ("docker-compose.yml", "compose.yaml", "compose.yml")
]
_SCRIPTS = ("tests/test.sh", "solution/solve.sh")
_CRLF = (
    "has Windows (CRLF) line ends, which break Bash; "
    "convert it with dos2unix, or check it out with core.autocrlf=false"
)
_BOM = "starts with a byte-order mark, which spoils its first line; save it without"


def step_prefix(step: StepConfig) -> str:
    """What the names of a step's own files start with. The task's own have no prefix."""
    return f"steps/{step.name}/"


class Layout:
    def __init__(self, files: TaskFiles) -> None:
        self._files, self._root = files, files.root
        self._flaws: dict[str, str | None] = {}

    def has_recipe(self, folder: str) -> bool:
        is_file = self._files.is_file
        return is_file(f"{folder}/{DOCKERFILE}") or is_file(f"{folder}/{COMPOSE_FILE}")

    def has_own_image(self, verifier: VerifierConfig, prefix: str) -> bool:
        is_named = bool(verifier.environment and verifier.environment.docker_image)
        return is_named or self.has_recipe(f"{prefix}tests")

    def check_links(self) -> None:
        """Nothing that is read or uploaded may lead to the host's files.

        Other links in environment/ reach the sandbox as links, so they may point anywhere.
        """
        files = self._files
        for link in filter(files.is_link, (*HASHED_FILES, *HASHED_FOLDERS, *_RECIPES)):
            files.require_inside(link)
        for link in filter(files.is_link, files.uploaded):  # Only now, as it enters those folders.
            files.require_inside(link)

    def problems(self, config: TaskConfig) -> list[str]:
        found = [*self._missing(config), *self._unusable(config)]
        return [problem(self._root / name, cause) for name, cause in found]

    def warnings(self) -> Iterator[str]:
        files = self._files
        # A script that we do not run ourselves may be a test's data, so it is not refused.
        for name in files.uploaded:
            if os.path.splitext(name)[1] == ".sh" and (cause := self._flaw(name)):
                yield problem(self._root / name, cause)
        for name in filter(files.has, _OTHER_COMPOSE_FILES):
            path = self._root / name
            if os.path.exists(path) and not path.with_name(COMPOSE_FILE).exists():
                yield problem(path, f"not used as a Compose file; only {COMPOSE_FILE} is")

    def _missing(self, config: TaskConfig) -> Iterator[tuple[str, str]]:
        if not config.environment.docker_image and not self.has_recipe("environment"):
            cause = "file is missing; add it, or set docker_image in [environment]"
            yield f"environment/{DOCKERFILE}", cause

        stages = [(step_prefix(step), step.verifier) for step in config.steps]
        for prefix, verifier in stages or [("", config.verifier)]:
            separate = (verifier.environment_mode or config.verifier.environment_mode) == "separate"
            if separate and (
                self.has_own_image(verifier, prefix) or self.has_own_image(config.verifier, "")
            ):
                continue
            own = (verifier.environment or config.verifier.environment) if separate else None
            windows = "windows" in (config.environment.os, own and own.os)
            name = "tests/test.bat" if windows else "tests/test.sh"
            script = next(filter(self._files.is_file, (prefix + name, name)), None)
            if script is None:
                yield prefix + name, "file is missing"
            elif self._files.is_ignored(script):
                yield script, "is needed, but .harborignore excludes it"

    def _unusable(self, config: TaskConfig) -> Iterator[tuple[str, str]]:
        steps = list(map(step_prefix, config.steps))
        scripts = [prefix + name for prefix in ("", *steps) for name in _SCRIPTS]
        for script in scripts + [f"{prefix}workdir/setup.sh" for prefix in steps]:
            if self._flaw(script) == _CRLF:
                yield script, _CRLF
        recipes = (prefix + name for prefix in ("", *steps) for name in _RECIPES)
        for recipe in filter(self._files.is_file, recipes):
            if os.path.getsize(f"{self._root}/{recipe}") > TEXT_LIMIT:
                yield recipe, too_large(TEXT_LIMIT)

    def _flaw(self, script: str) -> str | None:
        """Only its first line tells how it was saved: a later CRLF may be a here-document's."""
        if script not in self._flaws and self._files.is_file(script):
            with open(f"{self._root}/{script}", "rb") as file:
                line = file.readline(TEXT_LIMIT)
            is_crlf, has_bom = line.endswith(b"\r\n"), line.startswith(BOM_UTF8)
            self._flaws[script] = _CRLF if is_crlf else _BOM if has_bom else None
        return self._flaws.get(script)
