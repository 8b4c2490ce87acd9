"""`seatrial run` and `report`, as a user calls them."""

import json
import os
import pty
import signal
import subprocess
from datetime import datetime

import pytest
from scripted_model import ScriptedModel, bash, by_turn, error, say
from support import PASS, SEATRIAL, make_task, passes_if, seatrial, write_files

KEY = "made-up-key-0123456789"


def files_under(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(("agent", "score"), [("oracle", 1), ("nop", 0)])
def test_starter(provider, run, agent, score):
    job = run("starter", agent, on=provider)
    assert job.status == 0, job.stdout + job.stderr
    summary, trials = job.report["summary"], job.report["trials"]
    assert (summary["trials"], summary["score"]) == (6, score)
    assert [(trial["env"], trial["reward"]) for trial in trials] == [(provider.name, score)] * 6
    assert f"Score: {score:.1%}" in job.stdout and "[6/6]" in job.stderr


def test_bash_solves_a_task_over_http(provider, run):
    script = [
        error(503, headers={"Retry-After": "0"}),
        bash("ls /tests /solution; env"),
        bash("echo 'Hello, Seatrial!' >hello.txt"),
        say("Done."),
    ]
    with ScriptedModel(*script) as model:
        options = ["--model-base-url", model.url, "--model-api-key", KEY, "-t", "hello-*"]
        job = run(
            "starter", "bash", "my-model", *options, "--model-params", '{"seed": 3}', on=provider
        )
    assert job.verdict("hello-file") == ("passed", 1)
    last = model.requests[-1]
    assert (last.headers["Authorization"], last.body["seed"]) == (f"Bearer {KEY}", 3)
    assert last.messages[1]["content"].startswith("Create `/app/hello.txt`")
    assert last.messages[3]["content"].count("No such file") == 2
    steps = json.loads(job.read("agent/trajectory.json", "hello-file"))["steps"]
    assert [step["source"] for step in steps] == ["system", "user", "agent", "agent", "agent"]
    assert job.result("hello-file")["agent_result"]["n_input_tokens"] == 300
    assert KEY.encode() not in files_under(job.path) + (job.stdout + job.stderr).encode()


def test_an_agents_limits_are_graded_and_not_retried(native, run, tmp_path):
    task = make_task(tmp_path / "task", test=passes_if("[ -e done ]"))
    forge = "touch done; echo forged >/logs/agent/trajectory.json"
    limits = {"agent_timeout": ["--agent-timeout", 2], "agent_turn_limit": ["--max-turns", 1]}
    for code, limit in limits.items():
        with ScriptedModel(then=by_turn(bash(forge), bash("sleep 999"))) as model:
            job = run(task, "bash", "m", "--model-base-url", model.url, "--max-retries", 2, *limit)
        assert job.verdict() == ("passed", 1, code)
        assert json.loads(job.read("agent/trajectory.json"))["agent"]["name"] == "bash"
        assert not (job.path / "task__1/retries").exists()


def test_an_error_is_retried_and_every_try_is_kept(native, run, tmp_path):
    with ScriptedModel(error(400, "a hiccup"), say("Done.")) as model:
        options = ["--model-base-url", model.url, "--max-retries", 1]
        job = run(make_task(tmp_path / "task"), "bash", "m", *options)
    assert (job.status, job.verdict()) == (0, ("passed", 1))
    assert json.loads(job.read("retries/1/result.json"))["outcome"] == "error"


def test_a_wrong_key_stops_the_job(native, run, tmp_path):
    with ScriptedModel(then=error(401, "wrong key")) as model:
        options = ["--model-base-url", model.url, "-k", 9, "-n", 1, "--max-retries", 2]
        job = run(make_task(tmp_path / "task"), "bash", "m", *options)
    summary = job.report["summary"]
    assert (job.status, len(model.requests)) == (1, 1)
    assert (summary["errors"], summary["missing"], summary["score"]) == (1, 8, None)


def test_an_error_withholds_the_score(provider, run, tmp_path):
    sick = r'healthcheck = { command = "printf \"\\e[2Jdown\"; false", retries = 1 }'
    make_task(tmp_path / "tasks/sick", environment=sick)
    make_task(
        tmp_path / "tasks/well", environment='healthcheck.command = "touch ok"', solve="ls ok"
    )
    job = run(tmp_path / "tasks", "oracle", on=provider)
    summary = job.report["summary"]
    assert (job.status, summary["score"], summary["score_so_far"]) == (1, None, 1)
    assert (job.verdict("sick"), job.verdict("well")) == (
        ("error", None, "healthcheck_failed"),
        ("passed", 1),
    )
    assert "withheld" in job.stdout and r"\x1b[2Jdown" in job.stdout and "\x1b" not in job.stdout
    stored = job.result("sick")
    assert stored["verifier_result"] is None
    assert stored["exception_info"]["policy_override"] == {"has_valid_reward": False}


def test_the_job_directory(native, run, tmp_path):
    for name in ("a é", "b", "c"):
        make_task(tmp_path / "my tasks" / name, environment="storage_mb = 10")
    job = run(tmp_path / "my tasks", "oracle", "-k", 2, "-x", "b")
    names = [f"{task}__{attempt}" for task in ("a é", "c") for attempt in (1, 2)]
    documents = ["config.json", "lock.json", "result.json"]
    assert sorted(os.listdir(job.path)) == sorted(names + documents)
    assert sorted(os.listdir(job.path / "c__2")) == sorted(
        ["agent", "artifacts", "verifier", *documents]
    )
    assert (
        job.report["trials"][3].items()
        >= {
            "task": "c",
            "attempt": 2,
            "outcome": "passed",
            "reward": 1,
            "env": "native",
            "issues": [],
            "path": str(job.path / "c__2"),
        }.items()
    )
    result = job.result("c")
    assert (result["format_version"], result["correct"]) == (1, True)
    assert (result["verifier_result"], result["resources"]["storage_mb"]) == (
        {"rewards": {"reward": 1}},
        10,
    )
    stats = json.loads((job.path / "result.json").read_text())["stats"]
    assert stats["evals"]["oracle__my tasks"]["metrics"] == [{"mean": 1}]
    moved = job.path.rename(tmp_path / "moved")
    assert seatrial("report", moved).stdout == job.stdout.replace("job-0", "moved")
    again = seatrial("run", "starter", "nop", "-o", tmp_path, "--job-name", "moved")
    assert again.returncode == 2 and "already exists" in again.stderr


@pytest.mark.parametrize(
    ("environment", "options", "most"),
    [
        ("", ["-n", 3], 3),
        ("cpus = 500", [], 1),
        ("memory_mb = 9000000", [], 1),
        ("cpus = 0.25", [], 4),
    ],
)
def test_concurrency(native, run, tmp_path, environment, options, most):
    task = make_task(tmp_path / "task", environment=environment)
    job = run(task, "nop", "-k", 4, *options)
    spans = [
        [
            datetime.fromisoformat(job.result(attempt=n)[end])
            for end in ("started_at", "finished_at")
        ]
        for n in range(1, 5)
    ]
    assert max(sum(a <= start < b for a, b in spans) for start, _ in spans) == most


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ([], ["agent_timeout", "verifier_timeout"]),
        (["--timeout-multiplier", 500], []),
        (["--timeout-multiplier", 500, "--agent-timeout-multiplier", 1], ["agent_timeout"]),
        (["--agent-timeout", 99], ["verifier_timeout"]),
        (["--verifier-timeout", 99], ["agent_timeout"]),
    ],
)
def test_timeout_options(native, run, tmp_path, options, codes):
    toml = "agent.timeout_sec = 0.1\nverifier.timeout_sec = 0.1"
    task = make_task(tmp_path / "task", toml=toml, solve="sleep .5", test=f"sleep .5; {PASS}")
    assert list(run(task, "oracle", *options).verdict()[2:]) == codes


def test_a_task_gets_only_the_host_variables_that_are_allowed(native, run, tmp_path):
    environment = 'env = { A = "${WANTED}", B = "${OTHER:-default}" }'
    test = passes_if("[[ ${#A} == 22 && $B == default && -z $OTHER ]]")
    task = make_task(tmp_path / "task", environment=environment, test=test)
    host = os.environ | {"WANTED": KEY, "OTHER": KEY}
    refused = run(task, "nop", env=host)
    assert refused.status == 2 and "--allow-env WANTED" in refused.stderr
    job = run(task, "nop", "--allow-env", "WANTED", "--sandbox-env", f"C={KEY}", env=host)
    assert job.verdict() == ("passed", 1)
    assert KEY.encode() not in files_under(job.path)


def test_broken_and_unsupported_tasks_are_named_before_anything_runs(native, run, tmp_path):
    make_task(tmp_path / "tasks/fine")
    make_task(tmp_path / "tasks/tpu", environment='tpu = { type = "v4", topology = "2x2" }')
    make_task(tmp_path / "tasks/gpu", environment="gpus = 999")
    make_task(tmp_path / "tasks/typo", toml='\nname = "open')
    (make_task(tmp_path / "tasks/unsolved") / "solution/solve.sh").unlink()
    job, dry = (run(tmp_path / "tasks", "oracle", *options) for options in ([], ["--dry-run"]))
    assert job.status == dry.status == 2 and not job.path.exists()
    for text in ("tpu/task.toml:4: ", "solution/solve.sh:1: ", "typo/task.toml:1: ", "GPU"):
        assert text in job.stderr and text in dry.stdout
    rows = [line.split(maxsplit=1) for line in dry.stdout.splitlines() if line[0] != " "]
    refused = [[task, "cannot run"] for task in ("gpu", "tpu", "typo", "unsolved")]
    assert rows == [["fine", "native"], *refused]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run starter", "name a dataset and an agent"),
        ("run starter wizard", "no agent 'wizard'"),
        ("run starter bash", "needs a model"),
        ("run starter nop model", "uses no model"),
        ("run starter nop -k 0", "--attempts: expected `int` >= 1"),
        ("run starter nop --timeout-multiplier nan", "--timeout-multiplier: expected"),
        ("run starter nop -t helo-file", "the nearest is hello-file"),
        ("run starter nop --env moon", "--env"),
        ("run starter nop --sandbox-env NAME", "NAME=VALUE"),
        ("run starter nop --ca-bundle absent.pem", "absent.pem"),
        ("run starter nop --registry-mirror ftp://x", "--registry-mirror"),
        ("run starter bash m --model-params {", "not JSON"),
        ("run starter bash m --model-params [1]", "--model-params: expected `object`"),
        ("run starter nop --config absent.toml", "cannot read absent.toml"),
        ("run starter nop --env docker", "Start Docker"),
        ("run starter nop --images absent.json", "--images: there is no file"),
        ("run starter nop --network agnet=public", "'agnet' is not one of setup"),
        ("run starter nop --network offline", "'offline' is not one of public"),
        ("run starter nop --network allowlist", "take :HOST"),
        ("run starter nop --network denylist:http://a.b", "is not a host name"),
        ('run starter nop --benchmark-params {"sample_id":["a"]}', "the nearest is sample_ids"),
        ('run starter nop --benchmark-params {"sample_ids":["helo"]}', "nearest is hello-file"),
        ('run starter nop --benchmark-params {"sample_ids":[]}', "one or more task ids"),
        ('run starter nop --benchmark-params {"tasks_dir":"a","dataset_path":"b"}', "disagree"),
        ('run starter nop --env-params {"resources":{"cpu":8}}', "Use --cpus and --memory-mb"),
        ('run starter nop --env-params {"resources":4}', "expected a JSON object"),
        ('run starter nop --max-turns 1 --harness-params {"max_turns":2}', "disagree"),
        ("validate", "name a dataset"),
        ("report .", "not a job directory"),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    no_docker = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    done = seatrial(*arguments.split(), cwd=tmp_path, env=no_docker)
    assert (done.returncode, done.stdout, os.listdir(tmp_path)) == (2, "", [])
    assert message in done.stderr and "Traceback" not in done.stderr


def test_a_config_file_gives_settings_and_options_win(native, tmp_path):
    config = '\ufeffdataset = "starter"\r\nagent = "nop"\r\nlimit = 1\r\nmax-retries = 0\r\n'
    write_files(tmp_path, {"job.toml": config.encode(), "typo.toml": "atempts = 2"})
    done = seatrial("run", "--config", "job.toml", "--limit", 2, "--dry-run", cwd=tmp_path)
    assert done.stdout == "clean-manifest  native\ncounter-server  native\n"
    assert not (tmp_path / "jobs").exists()
    assert "nearest is attempts" in seatrial("run", "--config", "typo.toml", cwd=tmp_path).stderr


def test_auto_uses_docker_for_an_image_that_only_docker_has(native, docker, run, tmp_path):
    # Nothing listens on port 1, so the pull fails at once.
    name = "127.0.0.1:1/local-only:1"
    subprocess.run(["docker", "tag", "localhost/seatrial-starter:1", name], check=True)
    task = make_task(tmp_path / "task", files={"task.toml": f'environment.docker_image = "{name}"'})
    assert [(t["env"], t["outcome"]) for t in run(task, "nop").report["trials"]] == [
        ("docker", "passed")
    ]


def test_on_a_terminal_progress_is_live(native, tmp_path):
    task = make_task(tmp_path / "[red]task", solve="sleep 1")
    ours, theirs = pty.openpty()
    command = [*SEATRIAL, "run", task, "oracle", "-o", tmp_path]
    terminal = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=terminal) as process:
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError):  # How a terminal ends.
            while True:
                screen += os.read(ours, 4096)
        assert b"Score: 100.0%" in process.stdout.read()
    os.close(ours)
    assert b"Score so far" in screen
    assert b"working" in screen and b"[1/1] [red]task__1: passed" in screen


def test_doctor(native, tmp_path):
    done = seatrial("doctor", env=os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    assert done.returncode == 0
    assert "native: ready" in done.stdout and "limits: cgroup v" in done.stdout
    assert "docker: unavailable" in done.stdout and "absent.sock" in done.stdout


def test_help_loads_none_of_the_engine():
    lines = seatrial("run", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "argparse" in lines and "asyncio" not in lines and "msgspec" not in lines


def test_ctrl_c_says_how_to_go_on(native, tmp_path):
    task = make_task(tmp_path / "task", solve="sleep 600")
    command = [*SEATRIAL, "run", task, "oracle", "--job-name", "my job"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as job:
        next(line for line in job.stderr if line.startswith("Running"))
        job.send_signal(signal.SIGINT)
        assert job.stderr.read().endswith("To finish it: seatrial resume 'jobs/my job'\n")
    assert job.returncode == 130


def test_a_build_that_made_nothing_offers_nothing_to_run(docker, tmp_path):
    task = make_task(tmp_path / "task", docker="COPY absent .")
    done = seatrial("build", task, "--output-dir", tmp_path / "built", "--image", "local/tasks")
    assert done.returncode == 1 and "task  failed" in done.stdout and "--images" not in done.stdout
