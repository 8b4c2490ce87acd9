"""Multi-step tasks."""

import pytest
from scripted_model import ScriptedModel, say
from support import PASS, make_task, passes_if


def make_steps(folder, steps, toml="", files=None):
    """`steps` has, by name, the lines of the step's table and its files."""
    files = dict(files or {})
    for name, (table, own) in steps.items():
        toml += f'\n[[steps]]\nname = "{name}"\n{table}'
        own = {"instruction.md": f"Do {name}.", **own}
        files |= {f"steps/{name}/{path}": text for path, text in own.items()}
    return make_task(folder, toml=toml, solve="echo root >>trail", files=files)


def scoring(reward):
    return {"tests/test.sh": f"echo {reward} >/logs/verifier/reward.txt"}


def test_steps_share_a_sandbox_and_nothing_of_their_grading(provider, run, tmp_path):
    first = {
        "solution/solve.sh": "echo one >>trail; touch /logs/agent/old",
        "tests/secret": "",
        "tests/test.sh": passes_if("[[ -e /tests/common && -e /tests/secret ]]"),
    }
    second = {
        "workdir/setup.sh": "cat given >>trail; find /tests /logs/{agent,verifier} -type f >seen",
        "workdir/given": "given\n",
        "tests/test.sh": passes_if("[[ ! -s seen && ! -e /tests/secret && $WORD == two ]]"),
    }
    third = {"tests/test.sh": passes_if("[[ $(echo $(<trail)) == 'one given root root' ]]")}
    steps = {
        "one": ("min_reward = 1", first),
        "two": ('verifier.env.WORD = "two"\nhealthcheck.command = "test -e seen"', second),
        "three": ('artifacts = ["trail"]\nverifier.environment_mode = "separate"', third),
    }
    job = run(
        make_steps(tmp_path / "task", steps, files={"tests/common": ""}), "oracle", on=provider
    )
    assert job.verdict() == ("passed", 1)
    assert [(s["step_name"], s["verifier_result"]) for s in job.result()["step_results"]] == [
        (name, {"rewards": {"reward": 1}}) for name in steps
    ]
    assert job.read("steps/three/artifacts/trail") == "one\ngiven\nroot\nroot\n"
    assert job.read("steps/one/agent/old") == ""
    assert job.read("steps/two/verifier/reward.txt") == "1\n"


CUT_SHORT = "steps_not_reached"
FINAL = 'multi_step_reward_strategy = "final"'


@pytest.mark.parametrize(
    ("toml", "table", "first", "verdict"),
    [
        ("", "", scoring(0.5), ("failed", 0.75)),
        (FINAL, "", scoring(0), ("passed", 1)),
        ("", "min_reward = 0.6", scoring(0.5), ("failed", 0.25, CUT_SHORT)),
        ("", "min_reward.style = 0", scoring(1), ("failed", 0.5, CUT_SHORT)),
        (FINAL, "min_reward = 2", scoring(1), ("failed", 0, CUT_SHORT)),
        ("", "", {"tests/test.sh": "true"}, ("failed", 0, "reward_missing", CUT_SHORT)),
        ("", "", {"workdir/setup.sh": "false"}, ("error", None, "step_setup_failed")),
    ],
)
def test_the_trials_reward(native, run, tmp_path, toml, table, first, verdict):
    task = make_steps(tmp_path / "task", {"a": (table, first), "b": ("", {})}, toml)
    assert run(task, "nop").verdict() == verdict


def test_a_later_steps_set_up_depends_on_the_agent_so_it_is_no_error(native, run, tmp_path):
    check = 'healthcheck = { command = "test -e trail", retries = 1 }'
    task = make_steps(tmp_path / "task", {"a": ("", {"tests/test.sh": PASS}), "b": (check, {})})
    assert run(task, "nop").verdict() == ("failed", 0.5, "step_setup_failed")
    assert run(task, "oracle").verdict() == ("passed", 1)


def test_a_steps_files_arrive_whatever_the_agent_made_of_the_workdir(provider, run, tmp_path):
    first = {"solution/solve.sh": "cd /; rm -r /app; ln -s app /app", "tests/test.sh": PASS}
    second = {"workdir/given": "", "tests/test.sh": passes_if("[ -e /app/given ]")}
    task = make_steps(tmp_path / "task", {"a": ("", first), "b": ("", second)})
    assert run(task, "oracle", on=provider).verdict() == ("passed", 1)


def test_a_steps_set_up_runs_as_its_agent(native, run, tmp_path):
    is_agent = "test $(id -u) = 1234"
    table = f'agent.user = 1234\nhealthcheck = {{ command = "{is_agent}", retries = 1 }}'
    task = make_steps(tmp_path / "task", {"a": (table, {"workdir/setup.sh": is_agent})})
    assert run(task, "nop").verdict() == ("passed", 1)


def test_a_model_gets_each_steps_instruction(native, run, tmp_path):
    task = make_steps(tmp_path / "task", {"a": ("", {}), "b": ("", {})})
    with ScriptedModel(then=say("Done.")) as model:
        result = run(task, "bash", "m", "--model-base-url", model.url).result()
    assert [request.messages[-1]["content"] for request in model.requests] == ["Do a.", "Do b."]
    tokens = [each["agent_result"]["n_input_tokens"] for each in (result, *result["step_results"])]
    assert tokens == [200, 100, 100]
