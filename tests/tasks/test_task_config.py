import random
import re

import msgspec
import pytest
from task_folders import EVERY_KEY, STEP_FILES, load, refusal, relative, write_task

from seatrial import tasks
from seatrial.errors import TaskError


def test_every_key_is_read(tmp_path):
    task = load(tmp_path, EVERY_KEY, STEP_FILES)
    assert (task.name, task.warnings) == ("acme/demo", ())
    assert task.config == tasks.TaskConfig(
        schema_version="1.3",
        source="here",
        multi_step_reward_strategy="final",
        artifacts=(tasks.Artifact("/app/out"), tasks.Artifact("/var/db", "db", ("*.tmp",), "db")),
        task=tasks.Package(
            "acme/demo",
            "2",
            "timeout_sec = 1\n[agent]\n",
            (tasks.Author("Ann", "ann@example.com"),),
            ("shell",),
        ),
        metadata={"minutes": 5},
        agent=tasks.AgentConfig("allowlist", ("example.com",), timeout_sec=90, user="dev"),
        verifier=tasks.VerifierConfig(
            "no-network",
            timeout_sec=30.5,
            user=1000,
            env={"LEVEL": "${DEMO_LEVEL:-2}"},
            environment=tasks.EnvironmentConfig("no-network", memory_mb=1024, build_timeout_sec=60),
            collect=(tasks.CollectHook("sync", "db", 5, "root"),),
        ),
        solution=tasks.SolutionConfig({"SEED": "1"}),
        environment=tasks.EnvironmentConfig(
            build_timeout_sec=60,
            docker_image="demo:1",
            cpus=0.5,
            memory_mb=512,
            storage_mb=1024,
            gpus=1,
            gpu_types=("H100",),
            tpu=tasks.Tpu("v4", "2x2x1"),
            workdir="/app",
            skills_dir="/skills",
            env={"MODE": "test"},
            healthcheck=tasks.Healthcheck("true", 1, 2, 3, 4, 5),
            mcp_servers=(
                tasks.McpServer(
                    "web",
                    "streamable-http",
                    "http://web/mcp",
                    headers={"Authorization": "Bearer ${TOKEN}"},
                ),
                tasks.McpServer("local", "stdio", command="serve", args=("-v",)),
            ),
        ),
        steps=(
            tasks.StepConfig(
                "one",
                tasks.AgentConfig(timeout_sec=7),
                tasks.VerifierConfig(timeout_sec=8),
                {"style": 0.5},
                tasks.Healthcheck("test -e /app"),
                (tasks.Artifact("/app/one"),),
            ),
        ),
    )


def test_an_empty_file_gives_the_defaults(tmp_path):
    config = load(tmp_path).config
    environment = config.environment
    assert (config.agent.timeout_sec, config.verifier.timeout_sec) == (None, 600)
    assert (environment.build_timeout_sec, environment.network_mode) == (600, "public")
    assert (environment.cpus, environment.memory_mb, environment.gpus) == (None, None, 0)


@pytest.mark.parametrize("table", ["environment", "verifier.environment"])
@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ('memory = " 1.5g "', "memory_mb", 1536),
        ('memory = "512M"\nmemory_mb = 512', "memory_mb", 512),
        ('storage = "3000K"', "storage_mb", 2),
        ("memory = 2048", "memory_mb", None),
        ('memory_mb = "256"', "memory_mb", 256),
        ("memory_mb = 256.0", "memory_mb", 256),
        ('cpus = "2"', "cpus", 2),
        ('os = "Linux"', "os", "linux"),
        ("allow_internet = false", "network_mode", "no-network"),
        ('allow_internet = "false"', "network_mode", "no-network"),
        ("allow_internet = true", "network_mode", "public"),
        ('allow_internet = false\nnetwork_mode = "public"', "network_mode", "public"),
        (
            'network_mode = "allowlist"\n'
            'allowed_hosts = [" *.Example.COM. ", "192.0.2.0/24", "2001:DB8:0::1"]',
            "allowed_hosts",
            ("*.example.com", "192.0.2.0/24", "2001:db8::1"),
        ),
    ],
)
def test_spellings(tmp_path, table, text, key, expected):
    config = load(tmp_path, f"[{table}]\n{text}").config
    assert getattr(config.verifier.environment or config.environment, key) == expected


def test_the_new_version_key_wins(tmp_path):
    assert load(tmp_path, 'version = "1.0"').config.schema_version == "1.0"
    assert load(tmp_path, 'version = 1\nschema_version = "1.2"').config.schema_version == "1.2"


def test_an_empty_destination_is_unset(tmp_path):
    config = load(tmp_path, 'artifacts = [{source = "/a", destination = ""}]').config
    assert config.artifacts[0].destination is None


MCP = '[[environment.mcp_servers]]\nname = "a"\n'


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        ('\n[environment]\nnetwork_mode = "no-network\ncpus = 1', "3: invalid TOML"),
        ('\nsource = """open\n', "2: invalid TOML"),
        ("[agent]\n[agent]", "2: invalid TOML"),
        ("\nversion = 1.0", "2: version: must be in quotes"),
        ("\nagent = 1", "2: agent: expected `table`, got `int`"),
        ("[agent]\n\ntimeout_sec = 0", "3: agent.timeout_sec: expected `float` > 0"),
        ("[agent]\ntimeout_sec = inf", "2: agent.timeout_sec: expected `float` <="),
        ("[agent]\ntimeout_sec = nan", "2: agent.timeout_sec: expected `float`"),
        ('[agent]\ntimeout_sec = "null"', "2: agent.timeout_sec: TOML has no null"),
        ('[agent]\ntimeout_sec = "1h"', "2: agent.timeout_sec: expected `float`, got `str`"),
        ("[agent]\ntimeout_sec = 1\n[verifier]\ntimeout_sec = -1", "4: verifier.timeout_sec"),
        ('source = """\n[agent]\nuser = 1\n"""\n"agent".user = true', "5: agent.user"),
        ("[environment]\ncpus = 0", "2: environment.cpus"),
        ("[environment]\nmemory_mb = 1.5", "2: environment.memory_mb"),
        ("[environment]\ngpus = -1", "2: environment.gpus"),
        ('[environment]\nmemory = "2GB"', "2: environment.memory: '2GB' is not a size"),
        ('[environment]\nmemory = "infG"', "2: environment.memory: 'infG' is not a size"),
        ('[environment]\nmemory = "0G"', "2: environment.memory: out of range"),
        ('[environment]\nmemory_mb = 1\nmemory = "1G"', "3: environment.memory: is 1024 MB, but"),
        ('[environment]\nallow_internet = "maybe"', "2: environment.allow_internet: must be"),
        ('[environment]\nos = "mac"', "2: environment.os: 'mac' is not one of linux, windows"),
        ('[agent]\nnetwork_mode = "none"', "2: agent.network_mode: 'none' is not one of public"),
        ('[environment.env]\nA = "1"\nB = 2', "3: environment.env.B: must be a string"),
        ('[solution.env]\n"A=B" = ""', "2: solution.env.A=B: not a valid name"),
        ('[verifier.env]\nA = "\\u0000"', "2: verifier.env.A: must not contain a NUL"),
        ("\n[environment.healthcheck]\nretries = 1", "2: environment.healthcheck: missing"),
        ('[environment]\ntpu = {type = "v4", topology = "8"}', "2: environment.tpu.topology"),
        ('[agent]\nallowed_hosts = ["a.com"]', "2: agent.allowed_hosts: needs network_mode"),
        ('[task]\nname = "demo"', "2: task.name: must be org/name"),
        ('[task]\nname = "a/b..c"', "2: task.name: must be org/name"),
        ('[verifier]\nenvironment_mode = "shared"\nenvironment = {}', "2: verifier.environment_m"),
        ('artifacts = [\n"/a",\n# why\n"/b/../c",\n]', "4: artifacts[1].source: must not"),
        ('artifacts = [\n"/a",\n{source = "b", service = "db"}]', "3: artifacts[1].source"),
        ('artifacts = [{source = "/a", exclude = [\n"x",\n1,\n]}]', "3: artifacts[0].exclude[1]"),
        ('[[artifacts]]\nsource = "/a"\ndestination = "../a"', "3: artifacts[0].destination"),
        ('[[artifacts]]\nsource = "/a"\ndestination = "/a"', "3: artifacts[0].destination"),
        ('[[artifacts]]\nsource = "/a"\ndestination = "./manifest.json"', "3: artifacts[0].dest"),
        (
            '[[verifier.collect]]\ncommand = "a"\nservice = "a"\n'
            '[[verifier.collect]]\ncommand = "b"\nservice = "a b"',
            "6: verifier.collect[1].service",
        ),
        (MCP, "1: environment.mcp_servers[0].url: required by the sse transport"),
        (MCP + 'transport = "stdio"', "1: environment.mcp_servers[0].command: required"),
        (MCP + 'url = "u"\nheaders.X-Key = "abc"', "4: environment.mcp_servers[0].headers.X-Key"),
        (MCP + 'url = "u"\nheaders.A = "a\\nb"', "4: environment.mcp_servers[0].headers.A: not"),
        ('[[steps]]\nname = "../up"', "2: steps[0].name: must be a portable"),
        ('[[steps]]\nname = "a"\n[[steps]]\nname = "A"', "4: steps[1].name: used by an earlier"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, toml, expected):
    assert refusal(write_task(tmp_path, toml)).startswith(f"task.toml:{expected}")


@pytest.mark.parametrize(
    "host",
    ["", "https://a.com", "a.com:80", "a_b.com", "a.*.com", "*.192.0.2.1", "192.0.2.1/24", "::1%a"],
)
def test_bad_hosts(tmp_path, host):
    toml = f'[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = [\n"ok.com",\n"{host}"]'
    assert refusal(write_task(tmp_path, toml)).startswith("task.toml:5: agent.allowed_hosts[1]: ")


def test_only_keys_that_look_like_mistakes_are_warned_about(tmp_path):
    toml = (
        'name = "x"\n[metadata]\ntimeout_secs = 1\n[agent]\ntimeout_secs = 1\ncolour = 1\n'
        "[environment]\nmemory = 2048\nallow_internt = false\n[verifer]"
    )
    assert relative(load(tmp_path, toml).warnings, tmp_path) == [
        "task.toml:5: agent.timeout_secs: unknown key, ignored; did you mean timeout_sec?",
        'task.toml:8: environment.memory: ignored, as it is not a size such as "2G"; use memory_mb',
        "task.toml:9: environment.allow_internt: unknown key, ignored; "
        "did you mean allow_internet?",
        "task.toml:10: verifer: unknown key, ignored; did you mean verifier?",
    ]


@pytest.mark.parametrize("newer", ['network_mode = "public"', "allowed_hosts = []"])
def test_an_overruled_allow_internet_is_warned_about(tmp_path, newer):
    task = load(tmp_path, f"[environment]\nallow_internet = false\n{newer}")
    assert task.config.environment.network_mode == "public"
    assert "task.toml:2: environment.allow_internet: ignored" in task.warnings[0]


def test_files_saved_on_windows_load_like_clean_ones(tmp_path):
    def windows(text):
        return text.replace("\n", "\r\n").encode("utf-8-sig")

    clean = load(tmp_path / "clean", EVERY_KEY, STEP_FILES)
    assert load(tmp_path / "a", windows(EVERY_KEY), STEP_FILES).config == clean.config
    files = {"instruction.md": windows("# canary\n\nCafé\nNow.\n")}
    assert load(tmp_path / "b", "", files).instruction == "Café\nNow.\n"
    broken = write_task(tmp_path / "c", windows("[agent]\n\nuser = 1.5\n"))
    assert refusal(broken).startswith("task.toml:3: agent.user")


VALUES = [
    *["0", "-1", "1e999", "nan", "true", "1979-05-27", "07:32:00", "9" * 30, "9" * 5000],
    *['""', '"null"', '"${X}"', '"\\u0000"', '"../.."', f'"{"x" * 300}"', '"nanG"', '" - at `$"'],
    *["[]", "[[]]", "[1]", '["a"]', "[{}]", "{}", "{a = 1}", "{source = 1}", "[" * 2000],
]


def mutate(text, rng):
    lines = text.split("\n")
    for _ in range(rng.randint(1, 2)):
        at, other = rng.randrange(len(lines)), rng.choice(lines)
        line = lines[at]
        cut = rng.randint(0, len(line))
        lines[at] = rng.choice(
            [
                *[f"{line.partition(' = ')[0]} = {rng.choice(VALUES)}"] * 5,
                line.partition(" = ")[0] + " = " + other.partition(" = ")[2],
                line[:cut] + rng.choice("\"'[]{}.=#\\\0é\r") + line[cut + 1 :],
                line[:cut] + line[cut + 1 :],
                line.replace("[[", "[").replace("]]", "]") if "[[" in line else f"[{line}]",
                other,
                "",
            ]
        )
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(4))
def test_any_mutation_gives_a_task_or_a_task_error(tmp_path, seed):
    rng, loaded = random.Random(seed), 0
    write_task(tmp_path, "", STEP_FILES)
    for _ in range(100):
        text = mutate(EVERY_KEY, rng)
        (tmp_path / "task.toml").write_text(text, encoding="utf-8")
        try:
            (task,) = tasks.load_tasks(tmp_path)
        except TaskError as error:
            assert re.match(rf"{re.escape(str(tmp_path))}.*:[1-9]\d*: \w", str(error)), text
        else:
            loaded += 1
            msgspec.json.encode(task.config)
    assert 10 < loaded < 90
