"""The package as a user installs it, away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import need

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_starter_runs_from_an_installed_copy(native, tmp_path, source):
    need(shutil.which("git") and (ROOT / ".git").exists(), "a git checkout")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        [package] = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, package], check=True)
    # With -S, the dependencies are found, and the editable install of the checkout is not.
    program = (
        f"import sys; sys.path += [{str(site)!r}, {sysconfig.get_path('purelib')!r}];"
        "from seatrial.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-S", "-c", program, "run", "starter", "oracle"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Score: 100.0% (6/6)" in done.stdout, done.stderr
    assert (site / "bin/seatrial").exists() and (site / "seatrial/py.typed").exists()
