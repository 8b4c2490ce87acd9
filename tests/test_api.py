import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_model import ScriptedModel, bash, by_turn, say
from support import command_lines, make_task, passes_if, wait_until
from support import seatrial as command

import seatrial
from seatrial.errors import UsageError

EXAMPLES = Path(__file__).parent.parent / "examples"


def load(tmp_path, **details):
    [task] = seatrial.load_tasks(make_task(tmp_path / "task", **details))
    return task


async def test_a_job_runs_inside_a_running_loop_both_ways(native, tmp_path):
    task = make_task(tmp_path / "task", solve="touch done", test=passes_if("[ -e done ]"))
    options = {"env": "native", "jobs_dir": tmp_path / "jobs"}
    job = seatrial.run(task, "oracle", attempts=2, **options)
    assert (job.summary.score, len(job.trials)) == (1, 2)
    assert (job.path / "task__2/result.json").exists()
    assert (await seatrial.arun(task, "nop", **options)).summary.score == 0
    with pytest.raises(UsageError, match="no setting 'attemps'; the nearest is"):
        seatrial.run(task, "nop", attemps=2)


def test_many_episodes_fit_under_a_low_limit_on_open_files(native, tmp_path):
    program = """if True:
        import asyncio, contextlib, resource, seatrial, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 4096))
        async def main(task):
            async with contextlib.AsyncExitStack() as held:
                for _ in range(12):
                    await held.enter_async_context(seatrial.episode(task, env="native"))
                print("all are open")
        asyncio.run(main(*seatrial.load_tasks(sys.argv[1])))
    """
    command = [sys.executable, "-c", program, make_task(tmp_path / "task")]
    assert subprocess.check_output(command, text=True) == "all are open\n"


async def test_a_fork_is_graded_without_showing_the_tests_to_its_parent(provider, tmp_path):
    files = {"environment/given.txt": "from the task"}
    task = load(tmp_path, test=passes_if("[ -e one -a -e two -a ! -e given.txt ]"), files=files)
    async with seatrial.episode(task, env=provider.name) as episode:
        assert episode.instruction == "Do the task.\n"
        assert (await episode.exec("rm given.txt && touch one; sleep 4321 &")).exit_code == 0
        await episode.exec("echo 127.0.0.7 mine.test >>/etc/hosts")
        async with episode.fork() as branch:
            hosts = "grep -c -e mine.test -e ^127.0.0.1 -e $HOSTNAME /etc/hosts"
            assert (await branch.exec(hosts)).stdout == (await episode.exec(hosts)).stdout
            assert (await branch.exec("touch two; pgrep -f 'sleep 432[1]'")).exit_code == 1
            assert (await branch.grade()).outcome == "passed"
            with pytest.raises(UsageError, match="has been graded"):
                await branch.exec("cat /tests/test.sh")
        assert (await episode.exec("ls; ls /tests")).stdout == "one\n"
        assert ((await episode.grade()).outcome, episode.verdict.reward) == ("failed", 0)
    assert not any("sleep 4321" in line for line in command_lines())


async def test_what_bash_prints_as_it_starts_stays_out_of_a_forks_hosts(provider, tmp_path):
    task = load(tmp_path, toml='[environment.env]\nBASH_ENV = "/etc/greeting"\n')
    async with seatrial.episode(task, env=provider.name) as episode:
        await episode.exec("echo 'echo Welcome' >/etc/greeting")
        async with episode.fork() as branch:
            assert (await branch.exec("grep -c Welcome /etc/hosts")).stdout == "Welcome\n0\n"


async def test_a_fork_that_cannot_start_leaves_its_parent_usable(provider, tmp_path):
    task = load(tmp_path, test=passes_if("[ -e done ]"))
    async with seatrial.episode(task, env=provider.name) as episode:
        await episode.exec("touch done")
        with pytest.raises(UsageError, match="is not empty"):
            async with episode.fork(logs_dir=tmp_path):
                pass
        assert (await episode.grade()).outcome == "passed"


async def test_an_episode_cannot_go_on_once_its_tests_may_have_started(native, tmp_path):
    async with seatrial.episode(load(tmp_path, test="sleep 600"), env="native") as episode:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(episode.grade(), 0.1)
        for again in episode.exec("cat /tests/test.sh"), episode.grade():
            with pytest.raises(UsageError, match="has been graded"):
                await again


async def test_an_episode_takes_a_tasks_steps_in_turn(native, tmp_path):
    files = {}
    for name in ("first", "second"):
        files[f"steps/{name}/instruction.md"] = f"touch {name}"
        files[f"steps/{name}/tests/test.sh"] = passes_if(f"[ -e first -a -e {name} ]")
    task = load(tmp_path, toml='[[steps]]\nname = "first"\n[[steps]]\nname = "second"', files=files)
    async with seatrial.episode(task, env="native", logs_dir=tmp_path / "logs") as episode:
        await episode.exec(episode.instruction)
        assert await episode.next_step()
        async with episode.fork() as branch:
            await branch.exec(branch.instruction)
            assert not await branch.next_step()
            assert (branch.verdict.outcome, branch.verdict.reward) == ("passed", 1)
        assert not await episode.next_step()
        assert episode.verdict.reward == 0.5
    assert (tmp_path / "logs/steps/first/verifier/reward.txt").read_text() == "1\n"


async def test_a_cancelled_episode_leaves_nothing(provider, tmp_path):
    task, name = load(tmp_path), f"sleep 77{os.getpid()}"

    async def roll():
        async with seatrial.episode(task, env=provider.name) as episode:
            await episode.exec(f"{name} & {name}")

    rollouts = [asyncio.create_task(roll()) for _ in range(2)]
    while not any(line.startswith(name) for line in command_lines()):
        await asyncio.sleep(0.01)
    rollouts.append(asyncio.create_task(roll()))  # This one is still starting.
    for _ in range(3):
        await asyncio.sleep(0.01)
        for each in rollouts:
            each.cancel()
    await asyncio.wait(rollouts)
    assert all(each.cancelled() for each in rollouts)
    assert not any(name in line for line in command_lines())


def test_ctrl_c_ends_a_blocking_run_and_its_sandbox(native, tmp_path):
    name = f"sleep 78{os.getpid()}"
    make_task(tmp_path / "task", solve=name)
    program = [sys.executable, "-c", "import seatrial; seatrial.run('task', 'oracle')"]
    with subprocess.Popen(program, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: any(line.startswith(name) for line in command_lines()))
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith("KeyboardInterrupt\n")
    assert not any(name in line for line in command_lines())


def test_the_rollout_example_runs_in_several_workers_on_one_cache(native):
    example = [sys.executable, "-Werror", EXAMPLES / "grouped_rollouts.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    outputs = {each.communicate()[0] for each in [subprocess.Popen(example, **pipes) for _ in "ab"]}
    [output] = outputs
    advantages = json.loads(output.removeprefix("hello-file "))
    assert (len(advantages), sum(advantages), max(advantages) - min(advantages)) == (8, 0, 1)


def test_datasets_loads_an_exported_job(native, run, tmp_path):
    task = make_task(tmp_path / "task", test=passes_if("[ -e done ]"))
    last = say("Done.")
    last.body["prompt_token_ids"] = list(range(100))
    logprobs = {"content": [{"token": "x", "logprob": -0.25}] * 10}
    last.body["choices"][0] |= {"token_ids": list(range(10)), "logprobs": logprobs}
    with ScriptedModel(then=by_turn(bash("touch done; echo é"), last)) as model:
        params = '{"stream": false, "logprobs": true, "return_token_ids": true}'
        job = run(task, "bash", "m", "--model-base-url", model.url, "--model-params", params, "-k2")
    (tmp_path / "rows.jsonl").write_text(command("export", job.path, check=True).stdout)
    loader = (
        "import datasets, json\n"
        "print(json.dumps(datasets.Dataset.from_json('rows.jsonl', cache_dir='cache').to_list()))"
    )
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    first, second = json.loads(
        subprocess.check_output([sys.executable, "-c", loader], cwd=tmp_path, env=env)
    )
    assert (first["reward"], first["is_whole"], second["attempt"]) == (1, True, 2)
    _, user, call, result, answer = first["messages"]
    assert (user["content"], answer["content"]) == ("Do the task.\n", "Done.")
    assert (result["role"], result["content"]) == ("tool", "é\n[exit code 0]")
    assert result["tool_call_id"] == call["tool_calls"][0]["id"]
    assert json.loads(first["tools"])[0]["function"]["name"] == "bash"
    assert first["tokens"] == [
        {
            "prompt_token_ids": list(range(100)),
            "completion_token_ids": list(range(10)),
            "logprobs": [-0.25] * 10,
        }
    ]


async def test_agent_and_verifier_are_scheduled_as_usual_with_no_variable_of_ours(native, tmp_path):
    look = "cat /proc/self/timerslack_ns; cut -d' ' -f19,41 /proc/self/stat; env | grep -c ^_st_"
    expected = Path("/proc/self/timerslack_ns").read_text()
    expected += f"{os.nice(0)} {os.sched_getscheduler(0)}\n0\n"
    async with seatrial.episode(load(tmp_path, test=look), env="native") as episode:
        assert (await episode.exec(look)).stdout == expected
        assert (await episode.grade()).outputs["test-stdout.txt"] == expected


async def test_collect_hooks_run_also_where_no_logs_are_kept(native, tmp_path):
    hook = '[[verifier.collect]]\ncommand = "touch /app/dumped"'
    task = load(tmp_path, toml=hook, test=passes_if("[ -e dumped ]"))
    async with seatrial.episode(task, env="native") as episode:
        assert (await episode.grade()).outcome == "passed"


async def test_bash_env_reaches_a_test_script_in_another_language(provider, tmp_path):
    test = """
        #!/usr/bin/env python
        import os
        open("/logs/verifier/reward.txt", "w").write(os.environ["REWARD"])
    """
    docker = "RUN echo export REWARD=1 >/etc/mine.sh\nENV BASH_ENV=/etc/mine.sh"
    async with seatrial.episode(load(tmp_path, test=test, docker=docker), env=provider.name) as one:
        assert (await one.grade()).outcome == "passed"
