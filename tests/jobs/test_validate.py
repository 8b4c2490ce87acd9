from support import make_task, passes_if, seatrial

SOUND = {"solve": "touch done", "test": passes_if("[ -e done ]")}
SEPARATE = 'verifier.environment_mode = "separate"'


def test_validate_says_what_is_wrong_with_each_task(native, tmp_path):
    tasks = tmp_path / "tasks"
    make_task(tasks / "good", **SOUND)
    logged = "/logs/artifacts/done"
    make_task(
        tasks / "logs", toml=SEPARATE, solve=f"touch {logged}", test=passes_if(f"ls {logged}")
    )
    make_task(tasks / "broken", toml="cpus = [")
    make_task(tasks / "free")
    make_task(tasks / "mute", **SOUND, toml=SEPARATE)
    make_task(tasks / "slip", solve="seq 9; touch /ap/done", test=f"echo no; {SOUND['test']}")
    (make_task(tasks / "unsolved") / "solution/solve.sh").unlink()
    done = seatrial("validate", "tasks", "--job-name", "v", cwd=tmp_path)
    assert done.returncode == 1
    expected = [
        "broken    invalid",
        "broken/task.toml:",
        "free      invalid",
        "nop passed (1): jobs/v-nop/free__1",
        "good      valid",
        "logs      valid",
        "mute      invalid",
        "oracle failed (0): jobs/v-oracle/mute__1",
        "the separate verifier is handed nothing",
        "slip      invalid",
        "oracle failed (0): jobs/v-oracle/slip__1",
        "agent_nonzero_exit",
        "agent/oracle.txt ends:",
        *(f"| {number}" for number in range(6, 10)),
        "| touch: cannot touch '/ap/done'",
        "verifier/test-stdout.txt ends:",
        "| no",
        "unsolved  invalid",
        "solve.sh:1: is missing",
        "",
        "Valid: 2 of 7",
    ]
    for part, line in zip(expected, done.stdout.splitlines(), strict=True):
        assert part in line
    for task, status in (("good", 0), ("broken", 1)):
        assert seatrial("validate", "tasks", "-t", task, cwd=tmp_path).returncode == status


def test_what_the_oracle_cannot_run_is_not_tried_again_with_nop(native, tmp_path):
    check = 'healthcheck = { command = "false", retries = 1 }'
    task = make_task(tmp_path / "task", environment=check)
    done = seatrial("validate", task, "--job-name", "v", "--max-retries", 0, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("healthcheck_failed")) == (1, 1)
    assert not (tmp_path / "jobs/v-nop").exists()
