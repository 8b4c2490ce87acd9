"""Finding and running Compose."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seatrial.errors import UsageError
from seatrial.sandboxes import conda
from seatrial.sandboxes.docker.endpoint import config_dir
from seatrial.sandboxes.options import SandboxOptions
from seatrial.sandboxes.programs import Finished, run_program

Model = dict[str, Any]
_PLUGIN_HOMES = ("/usr/local/lib", "/usr/local/libexec", "/usr/lib", "/usr/libexec")


@dataclass(frozen=True)
class Compose:
    """Compose, for one project folder, seeing only `variables`."""

    program: Path
    folder: Path
    variables: Mapping[str, str]

    async def merge(self, files: Sequence[Path], env_files: Sequence[Path] = ()) -> Model:
        """The files as one, with every path and variable resolved. A `$` in it is doubled."""
        arguments = [*(f"--file={file}" for file in files), *(f"--env-file={f}" for f in env_files)]
        done = await self._run("task", [*arguments, "config", "--format=json"], self.variables)
        if done.status:
            raise UsageError(f"Compose refuses the files in {self.folder}: {done.complaint}")
        model: Model = json.loads(done.output)
        return model

    async def act(self, name: str, model: Model, *action: str, env: Mapping[str, str]) -> Finished:
        """`model` names no variable any more, so Compose may have those that find the engine."""
        host = {key: value for key, value in os.environ.items() if not key.startswith("COMPOSE_")}
        arguments = ["--file=-", f"--env-file={os.devnull}", "--ansi=never", *action]
        return await self._run(name, arguments, host | dict(env), json.dumps(model).encode())

    async def _run(
        self, name: str, arguments: Sequence[str], env: Mapping[str, str], stdin: bytes = b""
    ) -> Finished:
        project = [f"--project-name={name}", f"--project-directory={self.folder}"]
        return await run_program([str(self.program), *project, *arguments], env=env, stdin=stdin)


async def find_compose(options: SandboxOptions) -> Path:
    """Docker's plugin, run directly, which saves the start of `docker`; or conda-forge's."""
    homes = [config_dir(), *(Path(home, "docker") for home in _PLUGIN_HOMES)]
    for plugin in (home / "cli-plugins/docker-compose" for home in homes):
        if os.access(plugin, os.X_OK):
            return plugin
    prefix = await conda.install_once(["docker-compose=2.40.1"], "Compose", options)
    return prefix / "bin/docker-compose"


def literal(text: str) -> str:
    return text.replace("$", "$$")


def plain(text: str) -> str:
    return text.replace("$$", "$")
