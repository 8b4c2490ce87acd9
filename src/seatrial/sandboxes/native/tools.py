"""The programs that `native` stands on: the host's own if they are recent, or conda-forge's."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from seatrial.sandboxes import conda
from seatrial.sandboxes.locks import locked
from seatrial.sandboxes.options import SandboxOptions

# For each program: the oldest version that is tested, and the packages that bring it.
_PROGRAMS = {
    "runc": ((1, 4), ("runc=1.4.1",)),
    "buildah": ((1, 43), ("buildah=1.43.0", "netavark=1.17.2")),
    "pasta": ((2025, 6), ("passt=2025_06_11.0293c6f",)),
}


@dataclass(frozen=True)
class Tools:
    runc: str
    buildah: str
    pasta: str


async def find_tools(options: SandboxOptions) -> Tools:
    on_host = {name: path for name in _PROGRAMS if (path := shutil.which(name))}
    # Asking for versions is slow, so the answer is kept until one of the programs changes.
    state = (_PROGRAMS, [(path, os.stat(path).st_mtime_ns) for path in on_host.values()])
    record = options.cache_dir / "tools" / f"{conda.short_hash(state)}.json"
    if not record.exists():
        async with locked(options.cache_dir / "locks" / "tools"):
            paths = {name: path for name, path in on_host.items() if _is_recent(name, path)}
            if lacking := [name for name in _PROGRAMS if name not in paths]:
                specs = [spec for name in lacking for spec in _PROGRAMS[name][1]]
                prefix = await conda.install_once(specs, ", ".join(lacking), options)
                paths |= {name: str(prefix / "bin" / name) for name in lacking}
            record.parent.mkdir(exist_ok=True)
            record.with_suffix(".new").write_text(json.dumps(paths))
            record.with_suffix(".new").replace(record)
    return Tools(**json.loads(record.read_bytes()))


def _is_recent(name: str, path: str) -> bool:
    answer = subprocess.run([path, "--version"], capture_output=True, check=False).stdout
    version = re.search(rb"(\d+)[._](\d+)", answer)
    return version is not None and tuple(map(int, version.groups())) >= _PROGRAMS[name][0]
