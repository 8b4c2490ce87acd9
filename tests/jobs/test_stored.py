"""A job that an earlier release wrote must keep opening. Never write these files again."""

import json
import shutil
from pathlib import Path

from support import seatrial

STORED = Path(__file__).parent / "stored"


def test_format_1_opens():
    report = json.loads(seatrial("report", STORED / "format-1", "--json").stdout)
    trials = [(trial["task"], trial["outcome"], trial["reward"]) for trial in report["trials"]]
    assert trials == [("half", "failed", 0.5), ("sick", "error", None), ("solved", "passed", 1)]
    assert (report["summary"]["score"], report["summary"]["score_so_far"]) == (None, 0.5)
    assert report["trials"][1]["issues"][0]["code"] == "healthcheck_failed"


def test_a_newer_format_is_refused(tmp_path):
    result = shutil.copytree(STORED / "format-1", tmp_path / "job") / "result.json"
    result.write_text(json.dumps(json.loads(result.read_text()) | {"format_version": 99}))
    done = seatrial("report", result.parent)
    assert done.returncode == 2 and "newer Seatrial" in done.stderr
