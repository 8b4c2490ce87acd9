"""What a sandbox's control group says of its limits and its use of memory."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

# Each figure's file on cgroup v2, then its hierarchy and file on v1.
_FILES = {
    "peak": ("memory.peak", "memory", "memory.max_usage_in_bytes"),
    "events": ("memory.events", "memory", "memory.oom_control"),
    "limit": ("memory.max", "memory", "memory.limit_in_bytes"),
    "quota": ("cpu.max", "cpu", "cpu.cfs_quota_us"),
    "period": ("cpu.max", "cpu", "cpu.cfs_period_us"),
}
SCRIPT = """
    cd /sys/fs/cgroup
    show() { local text; read -r -d '' text <$2; read -r -d '' text <$3/$4; echo $1 $text; }
""" + "\n".join(f"show {name} {' '.join(files)}" for name, files in _FILES.items())


@dataclass(frozen=True)
class Measured:
    """None where it is unknown, or there is no limit."""

    peak_memory_mb: int | None = None
    oom_kills: int | None = None
    cpus: float | None = None
    memory_mb: int | None = None


def parse(report: str) -> Measured:
    def number(before: str) -> int | None:
        found = re.search(rf"^{before} (\d{{1,18}})\b", report, re.M)  # "No limit" is longer.
        return int(found[1]) if found else None

    peak, limit = number("peak"), number("limit")
    quota, period = number("quota"), number("period.*")
    cpus = quota / period if quota and period else None
    return Measured(peak and peak >> 20, number("events.* oom_kill"), cpus, limit and limit >> 20)


def read(groups: Sequence[Mapping[str, str]]) -> Measured:
    """From outside, for containers with the same limits. Each has its folders by hierarchy."""
    found = [parse(_report(folders)) for folders in groups]
    if not (known := [each for each in found if each.oom_kills is not None]):
        return next(iter(found), Measured())
    peak = max(known, key=lambda each: each.peak_memory_mb or 0)
    return replace(peak, oom_kills=sum(each.oom_kills or 0 for each in known))


def _report(folders: Mapping[str, str]) -> str:
    """What `SCRIPT` would print inside. The hierarchy of v2 has no name."""
    texts = {}
    for name, (new, hierarchy, old) in _FILES.items():
        for folder, file in ((folders.get(""), new), (folders.get(hierarchy), old)):
            with suppress(OSError):
                if folder:
                    texts[name] = " ".join(Path(folder, file).read_text().split())
    return "\n".join(f"{name} {text}" for name, text in texts.items())
