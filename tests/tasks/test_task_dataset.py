import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import pytest
from task_folders import load, refusal, write_task

from seatrial.errors import UsageError
from seatrial.tasks import Dataset, load_tasks
from seatrial.tasks.dataset import local_member


@pytest.fixture
def dataset(tmp_path):
    for name in ("git-two", "chess", "git-one"):
        write_task(tmp_path / name)
    return tmp_path


def ids(dataset, **options):
    return [task.id for task in load_tasks(dataset, **options)]


def test_tasks_are_sorted_and_other_things_are_ignored(dataset):
    write_task(dataset / ".hidden", "broken")
    (dataset / "README.md").touch()
    (dataset / "docs").mkdir()
    (dataset / "tests").mkdir()
    assert ids(dataset) == ["chess", "git-one", "git-two"]


def test_one_task_by_a_relative_path(dataset, monkeypatch):
    monkeypatch.chdir(dataset / "chess")
    (task,) = load_tasks(".")
    assert (task.id, task.name, task.path) == ("chess", "chess", dataset / "chess")


def test_starter_is_a_name_only_as_a_string(dataset, monkeypatch):
    monkeypatch.setattr("seatrial.tasks.dataset.STARTER_DIR", dataset / "chess")
    monkeypatch.chdir(dataset)
    write_task(dataset / "starter")
    assert (ids("starter"), ids(Path("starter"))) == (["chess"], ["starter"])


def test_a_linked_task_has_the_name_of_its_link(dataset):
    (dataset / "alias").symlink_to("chess")
    task = load_tasks(dataset)[0]
    assert (task.id, task.path) == ("alias", dataset / "chess")


def test_filters(dataset):
    assert ids(dataset, include=["git-*", "git-one"]) == ["git-one", "git-two"]
    assert ids(dataset, include=["git-*"], exclude=["*one", "absent"]) == ["git-two"]
    assert ids(dataset, exclude=["chess"], limit=1) == ["git-one"]


def test_a_list_of_ids_may_be_as_long_as_the_dataset(dataset):
    names = ["chess", *(f"task-{number}" for number in range(10_000))]
    large = Dataset("large", "large", tuple(local_member(dataset / name) for name in names))
    started = time.process_time()
    assert ids(large, include=names, exclude=names[1:]) == ["chess"]
    assert time.process_time() - started < 5


def test_an_id_that_looks_like_a_glob(dataset):
    write_task(dataset / "x[1]")
    assert ids(dataset, include=["x[1]"]) == ["x[1]"]


def test_the_tasks_of_a_linked_dataset_have_their_real_paths(tmp_path):
    folder = write_task(tmp_path / "real/task")
    (folder / "tests/link").symlink_to("test.sh")
    (tmp_path / "alias").symlink_to("real")
    assert [task.path for task in load_tasks(tmp_path / "alias")] == [folder]


def test_the_disk_is_asked_once_about_each_name(dataset, monkeypatch):
    asked, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: asked.append(str(path)) or lstat(path))
    load_tasks(dataset)
    assert {path.rpartition("/")[2] for path in asked if asked.count(path) > 1} == {"task.toml"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": ["git-*", "ches"]}, "no task matches 'ches'; the nearest is chess"),
        ({"exclude": ["*"]}, "no task is left"),
        ({"limit": 0}, "at least 1"),
    ],
)
def test_bad_selections(dataset, options, message):
    with pytest.raises(UsageError, match=message):
        load_tasks(dataset, **options)


def test_a_file_or_an_empty_folder_is_no_dataset(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(UsageError, match="is a file"):
        load_tasks(tmp_path / "notes")
    with pytest.raises(UsageError, match="no tasks in"):
        load_tasks(tmp_path)


def test_all_broken_tasks_are_reported_and_can_be_excluded(dataset):
    write_task(dataset / "x-config", "\nagent = 1")
    write_task(dataset / "x-files", "", {"instruction.md": None, "tests/test.sh": None})
    write_task(dataset / "x-group/deep/task")
    (dataset / "x-link").symlink_to("gone")
    (dataset / "x-no-toml/solution").mkdir(parents=True)
    assert refusal(dataset).splitlines() == [
        "x-config/task.toml:2: agent: expected `table`, got `int`",
        "x-files/tests/test.sh:1: file is missing",
        "x-files/instruction.md:1: file is missing",
        "x-group/deep/task/task.toml:1: is nested too deep; "
        "run x-group/deep by itself, or exclude x-group",
        "x-link:1: cannot read: No such file or directory",
        "x-no-toml/task.toml:1: file is missing",
    ]
    assert len(ids(dataset, exclude=["x-*"])) == len(ids(dataset, limit=3)) == 3


def test_a_single_task_without_its_configuration(tmp_path):
    assert refusal(write_task(tmp_path, None)) == "task.toml:1: file is missing"


def test_a_task_can_be_hashed_and_pickled(tmp_path):
    task = load(tmp_path, '[environment.env]\nA = "b"')
    assert pickle.loads(pickle.dumps(task)) in {task}


def test_pathspec_is_not_imported_without_an_ignore_file(tmp_path):
    code = (
        "import sys; from seatrial.tasks import load_tasks; "
        "load_tasks(sys.argv[1])[0].digest; assert 'pathspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, write_task(tmp_path)], check=True)
