"""Finding and running Compose."""

import json
import os
import re
import tempfile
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
        # Not as its environment, where a task's LD_PRELOAD or COMPOSE_ENV_FILES would act on us.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as own:
            own.writelines(_assignment(name, value) for name, value in self.variables.items())
            own.flush()
            present = filter(Path.is_file, [*env_files, self.folder / ".env"])
            # Ours come first for those files to use, and last to win.
            arguments = [f"--env-file={file}" for file in (own.name, *present, own.name)]
            arguments += [*(f"--file={file}" for file in files), "config", "--format=json"]
            done = await self._run("task", arguments, {})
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


def _assignment(name: str, value: str) -> str:
    escaped = re.sub(r'[\\"$]', r"\\\g<0>", value).replace("\n", r"\n").replace("\r", r"\r")
    return f'{name}="{escaped}"\n' if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else ""


def literal(text: str) -> str:
    return text.replace("$", "$$")


def plain(text: str) -> str:
    return text.replace("$$", "$")
