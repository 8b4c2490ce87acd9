"""Compose's `build` sections as recipes, so that their images are cached like any other."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from seatrial.errors import UsageError
from seatrial.sandboxes.compose.program import Model, plain
from seatrial.sandboxes.recipes import Recipe, Source


@dataclass(frozen=True)
class Sources:
    model: Model
    builds_win: bool
    """Over the `image` of a service that has both. Otherwise that is tried first."""
    secret_env: dict[str, str]
    scratch: Path

    def of(self, name: str) -> Source:
        services = self.model["services"]
        service, image = services[name], services[name].get("image")
        makers = (
            s for s in services.values() if "build" in s and image and s.get("image") == image
        )
        maker = service if "build" in service else next(makers, None)
        return self._recipe(maker) if maker else plain(image)

    def _recipe(self, service: Model) -> Recipe:
        build = service["build"]
        context = Path(plain(build["context"]))
        dockerfile = context / plain(build.get("dockerfile", "Dockerfile"))
        if "dockerfile_inline" in build:
            dockerfile = self._file(plain(build["dockerfile_inline"]))
        contexts = tuple(
            (name, self._context(plain(place)))
            for name, place in build.get("additional_contexts", {}).items()
        )
        secrets = (self.model["secrets"][use["source"]] for use in build.get("secrets", []))
        names = (secret["environment"] for secret in secrets if "environment" in secret)
        must_build = self.builds_win or service.get("pull_policy") == "build"
        return Recipe(
            context,
            dockerfile,
            flags=tuple(map(plain, self._flags(service))),
            named_contexts=contexts,
            secret_env=tuple((name, self.secret_env[name]) for name in names),
            ready_made=None if must_build else plain(service.get("image", "")) or None,
        )

    def _context(self, place: str) -> Path | Source:
        if place.startswith("service:"):
            source = self.of(place.removeprefix("service:"))
            return f"docker-image://{source}" if isinstance(source, str) else source
        return Path(place) if place.startswith("/") else place

    def _flags(self, service: Model) -> Iterator[str]:
        build = service["build"]
        arguments = build.get("args", {}).items()
        yield from (f"--build-arg={name}={value}" for name, value in arguments if value is not None)
        yield from (f"--{key}={build[key]}" for key in ("target", "network") if build.get(key))
        yield from (f"--add-host={host}" for host in build.get("extra_hosts", []))
        yield from (f"--ssh={agent.replace(': ', '=')}" for agent in build.get("ssh", []))
        if service.get("platform"):
            yield f"--platform={service['platform']}"
        for use in build.get("secrets", []):
            secret = self.model["secrets"][use["source"]]
            name = Path(use.get("target") or use["source"]).name
            value = f"src={secret['file']}" if "file" in secret else f"env={secret['environment']}"
            if "," in name + value:  # What followed could name any file or variable of the host's.
                raise UsageError(f"the build secret {name!r} has a comma in its name or path")
            yield f"--secret=id={name},{value}"

    def _file(self, text: str) -> Path:
        self.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.scratch / hashlib.sha256(text.encode()).hexdigest()
        if not path.exists():
            path.write_text(text)
        return path
