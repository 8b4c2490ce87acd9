"""What a newcomer types, and what the command answers. No sandbox starts."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from made_jobs import make_job
from support import SEATRIAL, need, need_root_and, seatrial

from seatrial.cli import main
from seatrial.cli.parsing import parse
from seatrial.errors import UsageError
from seatrial.jobs.settling import settings_from, settle

ROOT = Path(__file__).parent.parent


def test_options_may_come_between_the_arguments():
    given = {"dataset": "starter", "agent": "bash", "model": "m", "attempts": 2, "task": ["a", "b"]}
    assert parse(["run", "-t", "a", "starter", "-k", "2", "bash", "-t", "b", "m"]) == ("run", given)
    assert parse(["report", "a", "--json", "b"]) == ("report", {"jobs": ["a", "b"], "form": "json"})
    assert parse(["run", "--config", "c"]) == ("run", {"config": "c"})


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("", "Try: seatrial run starter oracle"),
        ("rnu", "choose from"),
        ("run starter nop --atempts 2", "no option --atempts; the nearest is --attempts"),
        ("run starter nop --api-key=secret", "no option --api-key; the nearest is --model-api-key"),
        ("run -p tasks -a oracle", "no option -p; give DATASET as an argument"),
        ("run starter bash --model m", "no option --model; give MODEL as an argument"),
        ("run starter bash m -t a b", "'b' is one argument too many"),
        ("validate starter -a oracle", "`seatrial validate --help` lists them"),
        ("resume job --xyz", "usage: seatrial resume"),
    ],
)
def test_a_wrong_word_is_explained(capsys, typed, message):
    with pytest.raises(SystemExit, match="2"):
        parse(typed.split())
    out, err = capsys.readouterr()
    assert message in err and "secret" not in err and not out


@pytest.mark.parametrize("command", ["report", "resume", "regrade", "export"])
def test_a_wrong_job_leads_to_the_right_one(tmp_path, monkeypatch, capsys, command):
    job = make_job(tmp_path / "jobs/mine", {"a": [1]})
    monkeypatch.chdir(tmp_path)
    for typed, message in {
        "jobs": "name one of the jobs in it, such as jobs/mine",
        "mine": "did you mean jobs/mine?",
        "jobs/mine/a__1": f"it is one trial of the job {job}",
        "absent": "it does not exist",
    }.items():
        assert main([command, typed]) == 2
        assert message in capsys.readouterr().err


def test_a_config_may_quote_a_number_or_leave_out_a_lists_brackets(tmp_path):
    (config := tmp_path / "job.toml").write_text('attempts = "5"\ntask = "a*"\nmodel = "null"')
    settings = settings_from({"dataset": "starter", "config": config, "exclude": "ab"})
    assert (settings.attempts, settings.model) == (5, "null")
    assert (settings.task, settings.exclude) == (("a*",), ("ab",))
    assert settings_from({"dataset": "starter", "config": None}).attempts == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"limit = 0", "job.toml: limit: expected `int` >= 1"),
        (b'model_api_protocol = "openai"', "'openai' is not one of openai-chat, openai-responses"),
        (b"dry-run = true", "no setting 'dry_run'; they are the long options"),
        (b"env-params.zzz = 1", "no setting 'zzz'; there are resources, run_resources"),
        (b"env-params.run_resources.cpus = 1", "no setting 'cpus'; the nearest is cpu"),
        (b"```toml", "job.toml as TOML: Invalid statement (at line 1"),
        ("limit = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_config_is_explained(tmp_path, text, message):
    (config := tmp_path / "job.toml").write_bytes(text)
    with pytest.raises(UsageError) as refusal:
        settings_from({"dataset": "starter", "config": config})
    assert message in str(refusal.value)


def test_an_empty_dataset_is_looked_up_nowhere(monkeypatch):
    monkeypatch.delattr("seatrial.jobs.settling.find_dataset")
    with pytest.raises(UsageError, match="name a dataset"):
        settle({"dataset": ""}, print)


def test_text_that_does_not_fit_the_locale(tmp_path):
    job, env = make_job(tmp_path / "j", {"é日": [1]}), os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "\\xe9\\u65e5" in seatrial("report", job, env=env, check=True).stdout
    report = json.loads(seatrial("report", job, "--json", env=env, encoding="utf-8").stdout)
    assert report["trials"][0]["task"] == "é日"


def test_output_to_a_full_disk(tmp_path):
    need(os.path.exists("/dev/full"), "/dev/full")
    with open("/dev/full", "w") as full:
        command = [*SEATRIAL, "report", make_job(tmp_path / "j", {"a": [1]})]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    expected = "error: report could not finish: [Errno 28] No space left on device\n"
    assert (done.returncode, done.stderr) == (1, expected)


@pytest.mark.parametrize("typed", ["report shut/job", "view shut", "clean --dry-run"])
def test_another_users_folder(tmp_path, typed):
    need_root_and("setpriv")
    (tmp_path / "shut").mkdir(mode=0o700)
    for name in ("cache/locks", "cache/downloads"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("shut", "cache", "cache/locks"):
        os.chown(tmp_path / name, 54321, 54321)
    env = os.environ | {"SEATRIAL_CACHE_DIR": str(tmp_path / "cache")}
    env["DOCKER_HOST"] = env["CONTAINER_HOST"] = f"unix://{tmp_path}/absent.sock"
    command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *SEATRIAL, *typed.split()]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 2 and "Permission denied" in done.stderr
    assert "Traceback" not in done.stderr


def test_make_and_pip_work_once_the_environment_is_activated(tmp_path):
    need(shutil.which("make"), "make")
    for name in ("Makefile", "constraints.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    script = f"""
        make -s .venv/bin/pip PYTHON={SEATRIAL[0]} && . .venv/bin/activate && pip --version
        $(make -sn install | grep -o '.* install') --help
    """
    found = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True)
    assert f"from {tmp_path}/.venv/" in found and "pip install [options]" in found
