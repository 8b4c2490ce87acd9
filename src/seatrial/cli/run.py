"""`seatrial run`."""

import os
import sys
import tomllib
from pathlib import Path
from typing import Any

from seatrial.cli.progress import PlainProgress
from seatrial.cli.report import print_report
from seatrial.cli.signals import run_until_signal
from seatrial.cli.text import printable
from seatrial.errors import UsageError
from seatrial.jobs.job import Job
from seatrial.jobs.settings import Settings, make_settings

_VARIABLES = {"registry_mirror": "SEATRIAL_REGISTRY_MIRROR", "ca_bundle": "SEATRIAL_CA_BUNDLE"}


def main(arguments: dict[str, Any]) -> int:
    dry_run = arguments.pop("dry_run", False)
    values = {key: os.environ[name] for key, name in _VARIABLES.items() if os.environ.get(name)}
    if "config" in arguments:
        values |= _read_config(Path(arguments.pop("config")))
    values |= arguments
    if not {"dataset", "agent"} <= values.keys():
        raise UsageError("name a dataset and an agent, as in: seatrial run starter oracle")
    return run_until_signal(_run(make_settings(values), dry_run))


async def _run(settings: Settings, dry_run: bool) -> int:
    progress = PlainProgress()
    if sys.stderr.isatty():
        from seatrial.cli.live import LiveProgress

        progress = LiveProgress()
    async with Job(settings, progress) as job:
        if dry_run:
            for task in job.tasks:
                print(printable(f"{task.id}: {job.chosen[task.id].name}"))
            return 0
        try:
            report = await job.run()
        finally:
            progress.close()
        print_report(report)
    return 0 if report.summary.score is not None else 1


def _read_config(path: Path) -> dict[str, Any]:
    from difflib import get_close_matches

    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    values = {key.replace("-", "_"): value for key, value in table.items()}
    for key in values.keys() - Settings.__struct_fields__:
        [nearest] = get_close_matches(key, Settings.__struct_fields__, 1, 0)
        raise UsageError(f"{path}: there is no setting {key!r}; the nearest is {nearest}")
    return values
