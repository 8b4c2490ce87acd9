"""From a JOB argument to its directory, or to what was meant by a wrong one."""

import os
from pathlib import Path

from seatrial.errors import UsageError


def job_folder(name: str) -> Path:
    folder = Path(os.path.expanduser(name))
    try:
        if remedy := _remedy(folder):
            raise UsageError(f"{folder} is not a job directory: {remedy}")
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from None
    return folder


def _remedy(folder: Path) -> str | None:
    above = Path(os.path.realpath(folder)).parent
    if _has_result(folder):
        is_trial = _has_result(above) and (above / "config.json").exists()
        is_trial = is_trial and not any(folder.glob("*/result.json"))
        return f"it is one trial of the job {above}" if is_trial else None
    if inside := list(folder.glob("*/result.json")):
        newest = max(inside, key=os.path.getmtime).parent
        return f"name one of the jobs in it, such as {newest}"
    if _has_result("jobs" / folder):
        return f"did you mean {'jobs' / folder}?"
    cause = "it has no result.json" if folder.exists() else "it does not exist"
    return f"{cause}. Jobs are written to jobs/NAME, or under --jobs-dir"


def _has_result(folder: Path) -> bool:
    return (folder / "result.json").is_file()
