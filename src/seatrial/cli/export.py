"""`seatrial export`."""

import sys
from typing import Any

import msgspec

from seatrial.cli.folders import job_folder
from seatrial.cli.text import say
from seatrial.errors import UsageError
from seatrial.jobs.export import rows


def main(arguments: dict[str, Any]) -> int:
    count = 0
    for row in rows(job_folder(arguments["job"]), say):
        sys.stdout.buffer.write(msgspec.json.encode(row) + b"\n")
        count += 1
    if not count:
        raise UsageError("no scored trial of this job has a trajectory; oracle and nop write none")
    say(f"Exported {count} {'trajectory' if count == 1 else 'trajectories'}")
    return 0
