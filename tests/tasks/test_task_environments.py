import pytest
from task_folders import STEP_FILES, load, refusal, relative, write_task

from seatrial.errors import TaskError
from seatrial.tasks import unsupported, unsupported_by_model_agents

IMAGE = 'environment.docker_image = "agent:1"\n'
SEPARATE = 'verifier.environment_mode = "separate"\n'
OWN_IMAGE = 'verifier.environment.docker_image = "grader:1"\n'
NO_DOCKERFILE = {"environment/Dockerfile": None}
LOOSE = {**NO_DOCKERFILE, "environment/data": ""}
BAKED = {"tests/Dockerfile": "", "tests/test.sh": None}
COMPOSE = "environment/docker-compose.yaml"


def sources(environment, folder):
    paths = (environment.context, environment.loose_files, environment.compose_file)
    return (environment.image, *(path and str(path.relative_to(folder)) for path in paths))


@pytest.mark.parametrize(
    ("toml", "files", "expected"),
    [
        ("", {"tests/Dockerfile": ""}, (None, "environment", None, None)),
        (IMAGE, {}, ("agent:1", "environment", None, None)),
        (IMAGE, NO_DOCKERFILE, ("agent:1", None, None, None)),
        (IMAGE, LOOSE, ("agent:1", None, "environment", None)),
        (IMAGE, {**LOOSE, COMPOSE: ""}, ("agent:1", None, None, COMPOSE)),
    ],
)
def test_the_agents_sandbox(tmp_path, toml, files, expected):
    task = load(tmp_path, toml, files)
    assert sources(task.environment, tmp_path) == expected
    assert (task.verifier_environment, task.uploads_tests) == (None, True)


@pytest.mark.parametrize(
    ("toml", "files", "expected", "uploads"),
    [
        (IMAGE + OWN_IMAGE, BAKED, ("grader:1", None, None, None), False),
        (OWN_IMAGE, {"tests/test.sh": None}, ("grader:1", None, None, None), False),
        (IMAGE + SEPARATE, BAKED, (None, "tests", None, None), False),
        (SEPARATE, {}, (None, "environment", None, None), True),
        (IMAGE + "[verifier.environment]", LOOSE, ("agent:1", None, "environment", None), True),
    ],
)
def test_a_separate_verifiers_sandbox(tmp_path, toml, files, expected, uploads):
    task = load(tmp_path, toml, files)
    assert (sources(task.verifier_environment, tmp_path), task.uploads_tests) == (expected, uploads)
    assert task.verifier_environment.config.docker_image == expected[0]


def test_verifier_settings_are_copied_or_declared_but_never_merged(tmp_path):
    agent = (
        '[environment]\ncpus = 2\nenv.A = "1"\nallow_internet = false\nhealthcheck.command = "x"'
    )
    copied = load(tmp_path, SEPARATE + agent).verifier_environment
    assert (copied.config.cpus, copied.config.network_mode) == (2, "no-network")
    assert (copied.env, copied.config.healthcheck) == ({"A": "1"}, None)
    declared = load(tmp_path, 'verifier.environment.env.B = "2"\n' + agent).verifier_environment
    assert (declared.config.cpus, declared.config.network_mode) == (None, "public")
    assert declared.env == {"B": "2"}


@pytest.fixture(autouse=True)
def host_variables(monkeypatch):
    monkeypatch.setenv("DEMO_SET", "s3cret")
    monkeypatch.setenv("DEMO_EMPTY", "")
    monkeypatch.delenv("DEMO_UNSET", raising=False)


@pytest.mark.parametrize(
    ("value", "allowed", "expected"),
    [
        ("${DEMO_SET}", ["DEMO_SET"], "s3cret"),
        ("${DEMO_SET:-x}", ["DEMO_SET"], "s3cret"),
        ("${DEMO_SET:-x}", [], "x"),
        ("${DEMO_SET:-}", ["A"], ""),
        ("${DEMO_UNSET:-a:-}b}", ["DEMO_UNSET"], "a:-}b"),
        ("${DEMO_EMPTY:-x}", ["DEMO_EMPTY"], ""),
        ("a-${DEMO_SET}", ["DEMO_SET"], "a-${DEMO_SET}"),
    ],
)
def test_variables(tmp_path, value, allowed, expected):
    tables = ("environment", "verifier", "verifier.environment", "solution")
    toml = "".join(f'{table}.env.A = "{value}"\n' for table in tables)
    task = load(tmp_path, toml, allowed_env=allowed)
    sandboxes = (task.environment, task.verifier_environment)
    envs = [*(sandbox.env for sandbox in sandboxes), task.verifier_env, task.solution_env()]
    assert envs == [{"A": expected}] * 4
    assert "s3cret" not in repr([task, task.config, vars(task), sandboxes, envs])


def test_every_missing_variable_is_named(tmp_path):
    toml = SEPARATE + 'verifier.env.B = "${DEMO_UNSET}"\n[environment.env]\nA = "${DEMO_SET}"'
    assert refusal(write_task(tmp_path, toml), allowed_env=["DEMO_UNSET"]).splitlines() == [
        "task.toml:4: environment.env.A: needs the host variable DEMO_SET; "
        "pass --allow-env DEMO_SET",
        "task.toml:2: verifier.env.B: needs the host variable DEMO_UNSET, which is not set",
    ]


def test_a_missing_solution_variable_stops_only_the_oracle(tmp_path):
    task = load(tmp_path, '[solution.env]\nA = "${DEMO_SET}"')
    with pytest.raises(TaskError, match=r"task\.toml:2: .*--allow-env DEMO_SET"):
        task.solution_env()


OFFLINE = "environment.allow_internet = false\n"


@pytest.mark.parametrize(
    "toml",
    [
        "environment.gpus = 0\nenvironment.mcp_servers = []\nsteps = []",
        OFFLINE + 'agent.network_mode = "no-network"\nverifier.network_mode = "no-network"',
        OFFLINE + 'verifier.environment = {}\nverifier.network_mode = "public"',
        'artifacts = [{source = "/a", service = "main"}]\nverifier.collect = [{command = "x"}]',
    ],
)
def test_supported(tmp_path, toml):
    task = load(tmp_path, toml)
    assert unsupported(task) == unsupported_by_model_agents(task) == []


@pytest.mark.parametrize(
    ("toml", "files", "expected"),
    [
        (SEPARATE, {COMPOSE: ""}, f"{COMPOSE}:1: Compose files"),
        (SEPARATE, {"tests/docker-compose.yaml": ""}, "tests/docker-compose.yaml:1: Compose"),
        ('\n[[steps]]\nname = "one"', STEP_FILES, "task.toml:2: steps: multi-step"),
        ("[verifier.environment]\ngpus = 1", {}, "task.toml:2: verifier.environment.gpus: GPUs"),
        ('[environment.tpu]\ntype = "v4"\ntopology = "2x2"', {}, "task.toml:1: environment.tpu"),
        ('environment.os = "Windows"', {"tests/test.bat": ""}, "task.toml:1: environment.os"),
        ('environment.network_mode = "allowlist"', {}, "task.toml:1: environment.network_mode"),
        ('agent.network_mode = "allowlist"', {}, "task.toml:1: agent.network_mode: network allow"),
        (OFFLINE + 'verifier.network_mode = "public"', {}, "task.toml:2: verifier.network_mode"),
        ('agent.network_mode = "no-network"', {}, "task.toml:1: agent.network_mode: network chan"),
        ('artifacts = ["/a",\n{source = "/b", service = "db"}]', {}, "task.toml:2: artifacts[1]"),
        ('[[verifier.collect]]\ncommand = "x"\nservice = "db"', {}, "task.toml:3: verifier.coll"),
    ],
)
def test_unsupported(tmp_path, toml, files, expected):
    (reason,) = relative(unsupported(load(tmp_path, toml, files)), tmp_path)
    assert reason.startswith(expected)
    assert reason.endswith("not supported yet")


def test_needs_that_only_a_model_agent_has(tmp_path):
    toml = '[environment]\nskills_dir = "/s"\n[[environment.mcp_servers]]\nname = "a"\nurl = "u"'
    task = load(tmp_path, toml, {"trajectory.json": "{}"})
    assert unsupported(task) == []
    assert relative(unsupported_by_model_agents(task), tmp_path) == [
        "task.toml:3: environment.mcp_servers: MCP servers are not supported yet",
        "task.toml:2: environment.skills_dir: skills are not supported yet",
        "trajectory.json:1: preloaded trajectories are not supported yet",
    ]
