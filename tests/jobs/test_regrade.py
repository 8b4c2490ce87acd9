import json
import subprocess
import sys

from scripted_model import ScriptedModel, bash, by_turn, say
from support import PASS, make_task, passes_if, seatrial

SEPARATE = 'artifacts = ["/app/tool"]\n[verifier]\nenvironment_mode = "separate"\n'
MADE = "echo 'echo 42' >tool; chmod 700 tool; rm -f given"
WRONG, MENDED = passes_if("[ $(/app/tool) = 41 ]"), passes_if("[ $(/app/tool) = 42 -a ! -e given ]")
CRASHING = """
import os, sys
from seatrial.cli import regrade
from seatrial.jobs import regrading
write = regrading.write_json
def write_or_die(path, document):
    if path.match(sys.argv[2]):
        os._exit(9)
    write(path, document)
regrading.write_json = write_or_die
regrade.main({"job": sys.argv[1]})
"""


def test_mended_tests_grade_saved_work_again_without_the_model(provider, run, tmp_path):
    tasks = tmp_path / "tasks"
    make_task(tasks / "apart", test=WRONG, toml=SEPARATE)
    make_task(tasks / "shared", test=WRONG, files={"environment/given": ""})
    make_task(tasks / "rotten", test="echo VERIFIER INFRA ERROR", toml=SEPARATE)
    with ScriptedModel(then=by_turn(bash(MADE), say("Done."))) as model:
        options = ["--model-base-url", model.url, "--model-api-key", "a-made-up-key"]
        job = run(
            tasks, "bash", "m", *options, "--save-snapshots", "--verifier-retries", 0, on=provider
        )
    assert [trial["outcome"] for trial in job.report["trials"]] == ["failed", "error", "failed"]

    for name in ("apart", "shared", "rotten"):
        (tasks / name / "tests/test.sh").write_text(MENDED)
    done = seatrial("regrade", job.path)
    assert done.returncode == 0, done.stderr
    assert "the task apart has changed: tests/test.sh was edited" in done.stderr
    assert json.loads((job.path / "result.json").read_text())["summary"]["score"] == 1
    for name in ("apart", "shared"):
        result = job.result(name)
        assert result["verifier_result"] == {"rewards": {"reward": 1}}
        assert result["agent_result"]["n_input_tokens"] == 200
        earlier = {"outcome": "failed", "reward": 0, "issues": [], "folder": "earlier/1"}
        assert result["earlier_verdicts"] == [earlier]
        assert job.read("verifier/reward.txt", name) == "1\n"
        assert job.read("earlier/1/verifier/reward.txt", name) == "0\n"
    assert job.result("rotten")["exception_info"] is None


def test_what_cannot_be_graded_again_keeps_its_verdict(native, run, tmp_path):
    tasks = tmp_path / "tasks"
    make_task(tasks / "apart", solve=MADE, test=PASS, toml=SEPARATE)
    make_task(tasks / "shared", test=PASS)
    job = run(tasks, "oracle", on=native)
    refused = seatrial("regrade", job.path, "-t", "shared")
    assert (refused.returncode, "--save-snapshots" in refused.stderr) == (2, True)
    assert "the nearest is apart" in seatrial("regrade", job.path, "-t", "aprat").stderr

    (tasks / "apart/tests/test.sh").write_text("echo VERIFIER INFRA ERROR")
    done = seatrial("regrade", job.path)
    assert (done.returncode, "1 of 2 trials have no snapshot" in done.stderr) == (1, True)
    assert job.verdict("apart") == ("passed", 1)
    assert "earlier_verdicts" not in job.result("apart")

    (tasks / "apart/tests/test.sh").write_text(WRONG)
    for moment in ("earlier/1/result.json", "apart__1/result.json"):
        assert subprocess.run([sys.executable, "-c", CRASHING, job.path, moment]).returncode == 9
        assert job.verdict("apart") == ("passed", 1)
    assert seatrial("regrade", job.path).returncode == 0
    [earlier] = job.result("apart")["earlier_verdicts"]
    assert job.read(f"{earlier['folder']}/verifier/reward.txt", "apart") == "1\n"
    assert job.read("verifier/reward.txt", "apart") == "0\n"
