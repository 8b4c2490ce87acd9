"""What all parts of the benchmark share: the user's options, the peers, and a stopwatch."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from seatrial.tasks import default_cache_dir

ROOT = Path(__file__).absolute().parents[1]
BIN = Path(sys.executable).parent
PEERS = {
    "harbor": ["harbor==0.26.0"],
    "inspect": ["inspect-harbor==1.0.0"],
    "verifiers": ["verifiers[harbor]==0.4.0", f"--editable={ROOT}[verifiers]"],
}
_NO_CALLS_HOME = {
    "HARBOR_TELEMETRY": "0",
    "HARBOR_SUPABASE_URL": "http://127.0.0.1:1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "PRIME_API_BASE_URL": "http://127.0.0.1:1",
}


@dataclass(frozen=True)
class Bench:
    folder: Path
    peers: Path
    mirror: str | None
    ca_bundle: Path | None
    real_tasks: Path | None
    rounds: int
    without: Collection[str]
    wants: Callable[[str], bool]

    @property
    def env(self) -> dict[str, str]:
        """Its home is the folder, where verifiers looks for datasets."""
        return {
            "DOCKER_CONFIG": str(Path.home() / ".docker"),
            **os.environ,
            **_NO_CALLS_HOME,
            "HOME": str(self.folder),
            "PYTHONPATH": str(ROOT / "benchmarks/timers"),
            "OPENAI_API_KEY": "unused",
            "SEATRIAL_CACHE_DIR": str(default_cache_dir()),
            "SEATRIAL_REGISTRY_MIRROR": self.mirror or "",
        }

    def program(self, peer: str, name: str) -> Path:
        done, wanted = self.peers / peer / "installed", " ".join(PEERS[peer])
        if not done.exists() or done.read_text() != wanted:
            uv, venv = [BIN / "uv", "--quiet", "--no-python-downloads"], done.parent
            subprocess.run([*uv, "venv", "--allow-existing", "--python=3.12", venv], check=True)
            install = ["pip", "install", "--compile-bytecode", "--python", venv, *PEERS[peer]]
            subprocess.run([*uv, *install], check=True)
            done.write_text(wanted)
        return self.peers / peer / "bin" / name

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def timed(self, *command: object) -> tuple[float, str]:
        """The seconds that it took, and what it printed."""
        os.sync()  # So that none pays for what the one before it wrote.
        start = time.perf_counter()
        done = subprocess.run(
            list(map(str, command)), cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        return time.perf_counter() - start, done.stdout + done.stderr


def write(folder: Path, files: Mapping[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def show(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.2 else f"{seconds * 1000:.1f} ms"


def print_head(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
