"""`seatrial doctor`."""

from typing import Any

from seatrial.cli.signals import run_until_signal
from seatrial.cli.text import printable, say
from seatrial.errors import SandboxError
from seatrial.sandboxes import PROVIDER_NAMES, Providers, SandboxOptions


def main(arguments: dict[str, Any]) -> int:
    return run_until_signal(_examine())


async def _examine() -> int:
    options, usable = SandboxOptions(notify=say), False
    print(printable(f"cache: {options.cache_dir}"))
    async with Providers("auto", options) as providers:
        for name in PROVIDER_NAMES:
            try:
                provider = await providers.open(name)
            except SandboxError as error:
                print(printable(f"\n{name}: unavailable\n  {error}"))
                continue
            usable, capacity = True, provider.capacity
            print(f"\n{name}: ready, with {capacity.cpus:g} CPUs and {capacity.memory_mb} MiB")
            for topic, fact in (await provider.facts()).items():
                print(printable(f"  {topic}: {fact}"))
    return 0 if usable else 1
