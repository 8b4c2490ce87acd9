"""Seatrial beside Harbor, inspect-harbor and verifiers, with the ratios from one run.

    .venv/bin/python benchmarks [PART...] [--registry-mirror URL]

It needs root, a Docker engine and Python 3.12, and gives each peer an environment of its own.
"""

import argparse
import compileall
import shutil
import sys
import tempfile
import traceback
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

from bench import ROOT, Bench

sys.path += [str(ROOT / "tests"), str(ROOT / "tests/cluster")]
PARTS = ("races", "agent_setup", "episodes", "viewer", "scale", "driver", "sizes")


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--rows", default="*", metavar="GLOB", help="only these, by their titles")
    parser.add_argument("--without", nargs="+", default=[], metavar="RUNNER", help="columns")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    parser.add_argument("--real-tasks", type=Path, metavar="DIR", help="the parity set")
    parser.add_argument("--peers", type=Path, metavar="DIR", help="keep their environments there")
    parser.add_argument("--registry-mirror", metavar="URL", help="of Docker Hub")
    parser.add_argument("--ca-bundle", type=Path, metavar="FILE", help="behind a proxy")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    if "viewer" in (given.parts or PARTS) and not shutil.which("chromium"):
        parser.error("the part `viewer` needs chromium on the PATH")
    compileall.compile_dir(ROOT / "src", quiet=1)
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(
            folder=Path(folder),
            peers=(given.peers or Path(folder, "peers")).absolute(),
            mirror=given.registry_mirror,
            ca_bundle=given.ca_bundle,
            real_tasks=given.real_tasks and given.real_tasks.absolute(),
            rounds=given.rounds,
            without=given.without,
            wants=lambda title: fnmatchcase(title, given.rows),
        )
        for part in given.parts or PARTS:
            print(f"\n## {part}\n", flush=True)
            try:
                import_module(part).measure(bench)
            except Exception:  # The other parts are still worth having.
                traceback.print_exc()
                failed.append(part)
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


main()
