import hashlib
import os
import shutil

import pytest
from task_folders import DEFAULT_FILES, STEP_FILES, load, refusal, relative, write_task

from seatrial.tasks import load_tasks


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<!-- a CANARY -->\n  # canary 2\n \n\n  Go ${X}.\n\n", "  Go ${X}.\n\n"),
        ("\n# canary\nGo.", "# canary\nGo."),
        ("<!--\ncanary\n-->\nGo.", "<!--\ncanary\n-->\nGo."),
        ("Feed the canary.\n# canary\n", "Feed the canary.\n# canary\n"),
    ],
)
def test_only_a_leading_canary_leaves_the_instruction(tmp_path, text, expected):
    assert load(tmp_path, "", {"instruction.md": text}).instruction == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"instruction.md": b"ok\ncaf\xe9"}, "instruction.md:2: not UTF-8 text"),
        ({"task.toml": "[agent]".encode("utf-16")}, "task.toml:1: not UTF-8 text"),
        ({"instruction.md": None, "instruction.md/a": ""}, "instruction.md:1: not a regular"),
        ({"environment/Dockerfile": None}, "environment/Dockerfile:1: file is missing; add it"),
        ({"tests/.harborignore": "*.sh"}, "tests/test.sh:1: is needed, but .harborignore"),
        ({"tests/.harborignore": "a\nb\\"}, "tests/.harborignore:2: invalid pattern"),
        ({".gitignore": "b\\"}, ".gitignore:1: invalid pattern"),
        ({"task.toml": 'steps = [{name = "a"}]'}, "steps/a/instruction.md:1: file is missing"),
        ({"task.toml": 'environment.os = "windows"'}, "tests/test.bat:1: file is missing"),
    ],
)
def test_broken_layouts(tmp_path, files, expected):
    assert refusal(write_task(tmp_path, "", files)).startswith(expected)


@pytest.mark.parametrize("script", ["tests/test.sh", "solution/solve.sh"])
def test_a_script_with_crlf_is_named_once_with_the_fix(tmp_path, script):
    (message,) = refusal(write_task(tmp_path, "", {script: "#!/bin/bash\r\nls\r\n"})).splitlines()
    assert message.startswith(f"{script}:1: has Windows (CRLF) line ends")
    assert "dos2unix" in message


def test_an_empty_instruction_is_warned_about(tmp_path):
    task = load(tmp_path, "", {"instruction.md": "# canary\n \n"})
    assert relative(task.warnings, tmp_path) == ["instruction.md:1: the instruction is empty"]


def test_data_keeps_its_crlf(tmp_path):
    files = {"tests/data.csv": "a\r\n", "tests/test.sh": "cat <<END\na\r\nEND\n"}
    assert load(tmp_path, "", files).files("tests")[0].read_bytes() == b"a\r\n"


def test_a_step_may_bring_its_own_tests(tmp_path):
    files = {**STEP_FILES, "instruction.md": None, "tests/test.sh": None}
    toml = 'steps = [{name = "one"}]'
    assert refusal(write_task(tmp_path, toml, files)).startswith("steps/one/tests/test.sh:1: ")
    assert load(tmp_path, toml, {**files, "steps/one/tests/test.sh": ""}).steps[0].name == "one"


def test_a_compose_file_under_another_name_is_warned_about(tmp_path):
    task = load(tmp_path, "", {"environment/docker-compose.yml": ""})
    assert task.environment.compose_file is None
    assert relative(task.warnings, tmp_path)[0].startswith("environment/docker-compose.yml:1: ")


@pytest.mark.parametrize("name", ["task.toml", *DEFAULT_FILES, "environment", "tests", "solution"])
def test_a_link_out_of_the_task_is_refused(tmp_path, name):
    link = write_task(tmp_path / "task") / name
    link.symlink_to(shutil.move(link, tmp_path / "task-outside"))
    assert refusal(tmp_path / "task").startswith(f"{name}:1: links to a place outside the task")


def test_a_nested_link_out_is_refused_unless_it_is_ignored(tmp_path):
    folder = write_task(tmp_path / "task", "", {"tests/a/b": ""})
    (folder / "tests/a/up").symlink_to("../../..")
    assert refusal(folder).startswith("tests/a/up:1: links to a place outside")
    task = load(folder, "", {"tests/.harborignore": "up"})
    assert relative(task.files("tests"), folder / "tests") == ["a", "a/b", "test.sh"]


def test_files_honour_nested_ignore_files(tmp_path):
    names = ["a.log", "cache/keep.log", "sub/keep.log", "sub/b.log", "sub/top", "top", "é x"]
    files = {f"tests/{name}": "" for name in names} | {
        ".harborignore": "*",
        "tests/.harborignore": "*.log\ncache/\n/top\n",
        "tests/sub/.harborignore": "!keep.log\n",
        "tests/cache/.harborignore": "!keep.log\n",
        "solution/a.log": "",
    }
    tests = write_task(tmp_path, "", files) / "tests"
    (tests / "empty").mkdir()
    (tests / "link").symlink_to("sub")
    (tests / "loop").symlink_to("loop")
    (tests / "to-ignored").symlink_to("a.log")
    os.mkfifo(tests / "pipe")
    (task,) = load_tasks(tmp_path)
    kept = ["empty", "link", "loop", "sub", "sub/keep.log", "sub/top", "test.sh", "é x"]
    assert task.files("tests") == [tests / name for name in kept]
    assert relative(task.files("solution"), tmp_path) == ["solution/a.log", "solution/solve.sh"]


def test_an_absent_folder_has_no_files(tmp_path):
    assert load(tmp_path, "", {"solution/solve.sh": None}).files("solution") == []


def digest_of(extra):
    files = {"task.toml": "", **DEFAULT_FILES, **extra}
    rows = [f"{n}\0{hashlib.sha256(files[n].encode()).hexdigest()}\n" for n in sorted(files)]
    return "sha256:" + hashlib.sha256("".join(rows).encode()).hexdigest()


def test_the_digest_leaves_out_litter_and_ignored_files(tmp_path):
    counted = {"README.md": "r", "tests/a/b": "1", "tests/a-b": "2", "environment/é": "3"}
    others = ["notes", "tests/__pycache__/a", "tests/a.pyc", "solution/a~", "tests/x.log"]
    files = counted | dict.fromkeys(others, "") | {"tests/.harborignore": "*.log"}
    assert load(tmp_path, "", files).digest == digest_of(counted)


def test_a_gitignore_replaces_the_default_litter(tmp_path):
    task = load(tmp_path, "", {".gitignore": "*.log", "tests/a.pyc": "", "tests/a.log": ""})
    assert task.digest == digest_of({"tests/a.pyc": ""})


def test_the_digest_follows_only_links_that_stay_inside(tmp_path):
    folder = write_task(tmp_path / "task")
    (tmp_path / "host").write_text("private")
    (folder / "environment/out").symlink_to(tmp_path / "host")
    (folder / "environment/in").symlink_to("../instruction.md")
    assert load_tasks(folder)[0].digest == digest_of({"environment/in": "Do it.\n"})
