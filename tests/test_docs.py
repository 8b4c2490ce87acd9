"""Every fenced example of the README and the manual, and their links and options.

Shell and Python examples really run, on starter tasks and a scripted model, but for the commands
in `NOT_RUN`. A file's example names that file in its first line, and goes to the real loader.
"""

import argparse
import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path
from urllib.request import urlopen

import pytest
import registry
import trustme
from scripted_model import USAGE, ScriptedModel, say
from support import BASE, CI_DIR, make_task, need, seatrial, write_files

from seatrial.agents import Agent
from seatrial.agents.terminus.replies import parse_json
from seatrial.cli.arguments import make_parser
from seatrial.jobs.agents import ENTRY_POINTS
from seatrial.jobs.settling import settings_from
from seatrial.tasks import STARTER_DIR, load_tasks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
OPTION = re.compile(r"(?<![\w-])--[a-z][\w.-]*")

# `./tasks` holds one starter task, and `jobs/A` and `jobs/B` are real jobs on it.
PLACEHOLDERS = {
    r"terminal_bench_\w+|starter(?= .*(my-model|Qwen))": lambda model: os.path.abspath("tasks"),
    r"http://(localhost:8000/v1|proxy\.example\.com:3128)": lambda model: model.url,
    r"example\.com/team": lambda model: f"{registry.address()}/docs",
}
# What an example's command needs beyond the tests' own environment.
NEEDS = {
    r"^harbor | harbor:": CI_DIR / "harbor/venv/bin",
    r"^vf-|^# eval\.toml": CI_DIR / "verifiers/venv/bin",
    r"^seatrial .* (claude-code|codex) ": CI_DIR / "installed-agents",
}
# Options that the manual names as Harbor's or AgentCompass's.
THEIRS = """--ae --ak --api-format --base-url --effort --mounts --no-delete --stream
    --execution-params --k --results-dir --reuse --task-concurrency""".split()


@dataclass
class Example:
    place: str
    language: str
    code: str


def examples_in(page):
    text = page.read_text()
    for fence in FENCE.finditer(text):
        line = text.count("\n", 0, fence.start()) + 1
        yield Example(f"{page.name}:{line}", *fence.groups())


EXAMPLES = [example for page in PAGES for example in examples_in(page)]


def examples(*languages):
    chosen = [each for each in EXAMPLES if each.language in languages]
    return pytest.mark.parametrize("example", chosen, ids=lambda each: each.place)


def shell(script):
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{script}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def parses(words):
    arguments = vars(make_parser().parse_args(words[1:]))
    del arguments["command"]
    assert settings_from(arguments).sandbox_options(print)


def runs_dry(words):
    assert "native" in shell(shlex.join([*words, "--dry-run"]))


def names_an_extra(words):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(words[2].strip(".[]").split(",")) <= set(extras["optional-dependencies"])


def names_a_target(words):
    assert shell(shlex.join([*words, "--dry-run", "-C", str(ROOT), "--no-print-directory"]))


def names_a_script(words):
    assert (ROOT / words[1]).is_file()


def agrees_with_help(words):
    described = shell(f"cd {shlex.quote(str(ROOT))}; {Path(words[0]).name} {words[1]} --help")
    assert set(OPTION.findall(" ".join(words))) <= set(OPTION.findall(described))


# Each command that is not run: what it would need, and the check that it gets instead.
NOT_RUN = {
    r"pip install '\.\[": ("to install packages", names_an_extra),
    r"make ": ("to install packages, and to run these tests", names_a_target),
    r"seatrial .* harbor:": ("a network, for the agent to install tmux", runs_dry),
    r"seatrial .* --env (daytona|prime)": ("a cloud", parses),
    r"python tests/cloud/smoke\.py": ("a cloud", names_a_script),
    r"seatrial .* --ray ": ("a Ray cluster", parses),
    r"ray ": ("a Ray cluster", agrees_with_help),
    r"\S*python benchmarks": ("an hour, and the peers", agrees_with_help),
}
# So that a new example cannot install something, or empty the tests' cache.
MAY_RUN = re.compile(r"(seatrial (?!clean)|harbor run|vf-eval|source|export|cd|echo)")


def answer(request):
    """Each agent's way of saying that it has finished."""
    text = "DONE"
    if "<task_complete>" in request.text:
        text = "<response><task_complete>true</task_complete></response>"
    elif "task_complete" in request.text:
        text = json.dumps({"analysis": "", "plan": "", "commands": [], "task_complete": True})
    return say(text, usage=USAGE | {"total_tokens": 110})


@pytest.fixture
def model(monkeypatch):
    """It is also the proxy, so that a call to any other host ends here."""
    with ScriptedModel(then=answer) as model, monkeypatch.context() as patch:
        patch.setenv("MODEL_BASE_URL", model.url)
        patch.setenv("MODEL_API_KEY", "made-up")
        proxy = model.url.removesuffix("/v1")
        for name, value in {"http": proxy, "https": proxy, "no": "127.0.0.1,localhost"}.items():
            patch.setenv(f"{name}_proxy", value)
            patch.setenv(f"{name.upper()}_PROXY", value)
        yield model
    assert [request.path for request in model.requests if not request.wire] == []


@pytest.fixture
def code(example, native, model, tmp_path, monkeypatch):
    """The example with its placeholders filled, in a folder that has the files which it names."""
    shutil.copytree(STARTER_DIR / "hello-file", tmp_path / "tasks/hello-file")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    trustme.CA().cert_pem.write_to_path(tmp_path / "company.pem")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    monkeypatch.chdir(tmp_path)
    folders = [path for sign, path in NEEDS.items() if re.search(sign, example.code, re.M)]
    for folder in folders:
        need(folder.exists(), f"{folder}: see .ci/setup")
    variables = {
        "PATH": ":".join(map(str, [*folders, Path(sys.executable).parent, os.environ["PATH"]])),
        "DOCKER_CONFIG": os.environ.get("DOCKER_CONFIG", os.path.expanduser("~/.docker")),
        "HOME": str(tmp_path),
        "HARBOR_TELEMETRY": "0",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "HF_HUB_OFFLINE": "1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name in sorted(set(re.findall(r"jobs/([AB])\b", example.code))):
        seatrial("run", "tasks", "bash", "m", "--job-name", name, check=True)
    code = example.code
    for pattern, value in PLACEHOLDERS.items():
        code = re.sub(pattern, lambda _, value=value: value(model), code)
    return code


def check_trials():
    """Gives whether any ran. Harbor and verifiers exit with 0 whatever became of theirs."""
    for file in (results := list(Path().glob("**/jobs/*/*/result.json"))):
        result = json.loads(file.read_text())
        is_oracle = result["agent_info"]["name"] == "oracle"
        assert not result["exception_info"], file
        assert result["verifier_result"]["rewards"]["reward"] == is_oracle, file
    for file in (traces := list(Path().glob("outputs/*/traces.jsonl"))):
        episodes = [json.loads(line) for line in file.read_text().splitlines()]
        assert episodes and all(each["traces"][0]["ok"] for each in episodes)
    return bool(results or traces)


@pytest.fixture
def small_image(code, request):
    """To push and pull the starter image would take most of a minute."""
    if "--push" in code:
        request.getfixturevalue("docker")
        image = f"{registry.address()}/{registry.publish()[0]}:1"
        shutil.rmtree("tasks")
        make_task(Path("tasks/task"), docker="", files={"environment/Dockerfile": f"FROM {image}"})


@examples("sh")
def test_shell_example(code, small_image, model):
    script, viewers = [], []
    for line in code.replace("\\\n", " ").strip().splitlines():
        words = shlex.split(line, comments=True)
        if checks := [check for sign, (_, check) in NOT_RUN.items() if re.match(sign, line)]:
            checks[0](words)
        elif words[:2] == ["seatrial", "view"]:
            viewers.append(words)
        else:
            assert MAY_RUN.match(line), f"add this to MAY_RUN or NOT_RUN: {line}"
            script.append(line)
    shell("\n".join(script))
    assert check_trials() or not any(re.search(r"\b(run|vf-eval) ", line) for line in script)
    assert model.requests or not any("my-model" in line for line in script)
    for words in viewers:
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as viewer:
            try:
                with urlopen(re.search(r"http://\S+", viewer.stdout.readline())[0]) as page:
                    assert b"Seatrial" in page.read()
            finally:
                viewer.terminate()


@examples("python")
async def test_python_example(example, code, capsys):
    """Each prints a score or a reward first, which is None after an error."""
    if running := eval(compile(code, example.place, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {}):
        await running
    assert float(capsys.readouterr().out.split()[0]) in (0, 1)
    check_trials()


@examples("toml", "yaml")
def test_file_example(code, request, monkeypatch):
    name = re.match(r"# (\S+)\n|", code)[1]
    if name == "job.toml":
        Path(name).write_text(code)
        assert "1 failed" in shell(f"seatrial run --config {name}")
    elif name == "task.toml":
        monkeypatch.setenv("TOKEN", "made-up")
        [task] = load_tasks(
            make_task(Path("task"), docker="", files={name: code}), allowed_env=["TOKEN"]
        )
        assert not task.warnings
    elif name == "environment/docker-compose.yaml":  # Not run: it needs an image with Postgres.
        request.getfixturevalue("docker")
        files = {name: code, "environment/db/Dockerfile": f"FROM {BASE}"}
        make_task(Path("task"), docker="", files=files)
        assert shell("seatrial run task oracle --dry-run").split() == ["task", "docker"]
    elif name == "pyproject.toml":
        monkeypatch.syspath_prepend("examples")
        [point] = tomllib.loads(code)["project"]["entry-points"][ENTRY_POINTS].items()
        assert issubclass(EntryPoint(*point, ENTRY_POINTS).load(), Agent)
    elif name == "eval.toml":  # Not run: its dataset is on the Hub.
        write_files(Path(), {name: code})
        shell(f"vf-eval @ {name} --dry-run --no-push --client.base-url $MODEL_BASE_URL")
        [resolved] = Path().glob("outputs/*/configs/resolved/eval.json")
        taskset = json.loads(resolved.read_text())["env"]["taskset"]
        assert taskset.items() >= tomllib.loads(code)["env"]["taskset"].items()
    else:
        pytest.fail("begin the example with `# FILE`, and give that file a loader here")


@examples("json")
def test_json_example_is_a_reply_to_terminus(example):
    batch = parse_json(example.code)
    assert batch.commands and not batch.warnings


def test_the_other_fences_hold_no_commands():
    for each in EXAMPLES:
        if each.language not in ("sh", "python", "toml", "yaml", "json"):
            assert each.language in ("", "text"), each.place
            assert not re.search(r"^(seatrial [a-z]|pip |make |import )| --\w", each.code, re.M)


def prose(page):
    return FENCE.sub("", page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not (target.exists() and anchor):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", prose(target), re.M)
        return anchor in (re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings)

    links = re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_options_exist(page):
    """A code span is Seatrial's if it begins with an option, `seatrial` or one of its commands."""
    parser = make_parser()
    [commands] = [a.choices for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    known = {name: set(each._option_string_actions) for name, each in commands.items()}
    anywhere = set(parser._option_string_actions).union(*known.values())
    anywhere |= set(THEIRS if page.name == "harbor.md" else ())
    for span in re.findall(r"`([^`]+)`", prose(page)):
        first = span.removeprefix("seatrial ").split()[0]
        if first.startswith("-") or first in known or span.startswith("seatrial "):
            assert first.startswith("-") or first in known, span
            assert set(OPTION.findall(span)) <= known.get(first, anywhere), span
