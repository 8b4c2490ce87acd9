"""What a container must be given to be as under Docker, on an engine with other defaults."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Corrections:
    capabilities: tuple[str, ...] = ()
    leaked_variables: tuple[str, ...] = ()
    """Those that the engine copies from its own environment, unless they are given."""
    hides_gpus: bool = False
    """NVIDIA's runtime gives a CUDA image every GPU. Those that we ask for still arrive."""

    def added_capabilities(self, dropped: Iterable[str]) -> list[str]:
        unwanted = {name.upper().removeprefix("CAP_") for name in dropped}
        return [name for name in self.capabilities if not unwanted & {name, "ALL"}]

    def env(self, image_env: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
        """An empty `http_proxy` would cancel a wanted `HTTP_PROXY`, so it takes that value."""
        wanted = {**image_env, **own}
        covers = {
            name: wanted.get(name, wanted.get(name.swapcase(), ""))
            for name in self.leaked_variables
        }
        return covers | dict(own) | ({"NVIDIA_VISIBLE_DEVICES": "void"} if self.hides_gpus else {})
