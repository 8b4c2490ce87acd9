"""`seatrial clean`."""

from typing import Any

from seatrial.cli.signals import run_until_signal
from seatrial.cli.text import printable, say
from seatrial.errors import UsageError
from seatrial.sandboxes import SandboxOptions
from seatrial.sandboxes.cleaning import Cleaner


def main(arguments: dict[str, Any]) -> int:
    return run_until_signal(_clean(arguments["dry_run"], arguments["all"]))


async def _clean(dry_run: bool, everything: bool) -> int:
    def show(name: str, size: int | None) -> None:
        print(printable(f"{'' if size is None else _amount(size):>10}  {name}"), flush=True)

    cleaner = Cleaner(SandboxOptions(notify=say), show, dry_run=dry_run, everything=everything)
    try:
        freed = await cleaner.run()
    except PermissionError as error:
        remedy = "run this as its owner, or set SEATRIAL_CACHE_DIR"
        raise UsageError(f"cannot use the cache: {error}; {remedy}") from None
    print(f"{'Would free up to' if dry_run else 'Freed'} {_amount(freed)}")
    return 0


def _amount(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
