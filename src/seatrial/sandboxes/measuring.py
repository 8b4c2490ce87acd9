"""What a sandbox's control group says of its limits and its use of memory."""

import re
from dataclasses import dataclass

# Each figure's file on cgroup v2, then on v1.
SCRIPT = """
    cd /sys/fs/cgroup
    show() { local text; read -r -d '' text <$2; read -r -d '' text <$3; echo $1 $text; }
    show peak memory.peak memory/memory.max_usage_in_bytes
    show events memory.events memory/memory.oom_control
    show limit memory.max memory/memory.limit_in_bytes
    show quota cpu.max cpu/cpu.cfs_quota_us
    show period cpu.max cpu/cpu.cfs_period_us
"""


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
