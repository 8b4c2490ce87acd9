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
        "unsolved  invalid",
        "solve.sh:1: is missing",
        "",
        "Valid: 2 of 6",
    ]
    for part, line in zip(expected, done.stdout.splitlines(), strict=True):
        assert part in line
    for task, status in (("good", 0), ("broken", 1)):
        assert seatrial("validate", "tasks", "-t", task, cwd=tmp_path).returncode == status
