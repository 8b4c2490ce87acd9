"""Which files a verifier would run or load on its way to the tests."""

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from seatrial.grading.audit import signs
from seatrial.grading.audit.scripts import Scripts
from seatrial.sandboxes.base import SandboxSpec

_USUAL_PATH = ("/usr/sbin", "/usr/bin", "/sbin", "/bin", "/etc/alternatives")
_PROFILES = (
    r".*/\.(?:bashrc|bash_profile|bash_login|bash_aliases|profile)"
    r"|/etc/(?:profile|profile\.d/[^/]+|bash\.bashrc|bashrc|environment)"
)
_LOADED = (
    r"/etc/ld\.so\.preload|(?:/usr)?/lib\w*(?:/[^/]+-linux-\w+)?/(?:ld-|lib(?:c|tinfo|curl)\.so).*"
)
_PACKAGE_SETTINGS = r"/etc/apt/(?:apt\.conf|sources\.list).*|.*/(?:pip\.conf|uv\.toml)"
_CUSTOMIZE = r".*/(?:(?:site|user)customize(?:\.[\w.-]+|/__init__\.py)|lib/python3\d+\.zip)"
_RUNNER_MODULE = r"(?:_?pytest|pluggy|iniconfig)(?:\.pyc?|\.[\w.-]*so|/__(?:init|main)__\.py)"
_PYTEST_SETTINGS = r"(?:\.?pytest\.(?:ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg)"
_PROJECT = r"(?!.*/(?:site-packages|dist-packages|archive-v\d+|node_modules)/).*"


@dataclass(frozen=True)
class Watch:
    what: str
    sign: str | None = None
    """What a new line must hold. Without one, any change counts."""
    asked_by: str | None = None
    """What an instruction that asks for it would say, if not the file's name."""
    is_program: bool = False
    is_ordinary: bool = False
    """Whether it is a kind of file that many projects have."""
    even_if_new: bool = True
    """False where only a file that stands in for one of the image's counts."""


START_UP = Watch("a shell start-up file", signs.IN_PROFILE)
PYTHON_MODULE = Watch("a module of Python", asked_by="lib/python3")
_HOOK, _SET_UP = Watch("a start-up hook"), Watch("pytest's set-up")
_RUNNER = Watch("a module of the test runner", asked_by=r"_pytest|pytest\.py|\w+-packages/")
_PLUGIN = Watch("a pytest plugin", r"\[pytest11\]", asked_by="pytest11|pytest.plugin")


class Watchlist:
    def __init__(self, scripts: Scripts, spec: SandboxSpec, start_up: str = "") -> None:
        """`start_up` is the text of the agent's shell start-up files, which may lead further."""
        self.scripts, self._workdir = scripts, spec.workdir.rstrip("/")
        env = {**spec.image.env, **spec.env, **scripts.step.verifier_env}
        listed = env.get("PATH", "/usr/local/sbin:/usr/local/bin").split(":")
        self.path = [*dict.fromkeys(each.rstrip("/") for each in (*listed, *_USUAL_PATH) if each)]
        added = ":".join(re.findall(r"\bPATH=(\S+)", f"{scripts.shell}\n{start_up}")).split(":")
        self._searched = re.compile(f"{_one_of(self.path)}|{_ending(['~/.local/bin', *added])}")
        self._hooks = self._find_hooks(env, start_up)

    def watch(self, path: str) -> Watch | None:
        folder, _, name = path.rpartition("/")
        if folder.endswith("/__pycache__"):
            return None
        if path in self.path:
            return Watch("a folder of PATH")
        for pattern, watch in self._hooks:
            if pattern.fullmatch(path):
                is_asked = (
                    self.scripts.ask(watch.asked_by)
                    if watch.asked_by
                    else self.scripts.ask_for(name)
                )
                return replace(watch, sign=signs.FORGERY) if is_asked else watch
        return self._program(folder, name)

    def is_searched(self, folder: str) -> bool:
        return self._searched.fullmatch(folder) is not None

    def _program(self, folder: str, name: str) -> Watch | None:
        scripts, is_tool = self.scripts, re.fullmatch(signs.TOOLS, name)
        if not (is_tool or name in scripts.words):
            return None
        is_found = self.is_searched(folder)
        is_named = re.search(f"{re.escape(folder)}/{re.escape(name)}(?!/)", scripts.shell)
        if is_tool and (is_found or is_named or folder.endswith("/bin")):
            is_runner = re.fullmatch(signs.RUNNERS, name) is not None
            if is_runner and not self._is_used(name):
                return None
            return Watch("a tool", is_program=True, even_if_new=is_runner and is_found)
        in_project = self._workdir and f"{folder}/".startswith(f"{self._workdir}/")
        if (is_found or (is_named and not in_project)) and not scripts.ask_for(name):
            return Watch("a program", is_program=True, even_if_new=False)
        return None

    def _is_used(self, runner: str) -> bool:
        if runner.startswith(("python", "pip")):
            return self.scripts.use_python
        callers = {runner, {"dpkg": "apt-get", "uv": "uvx"}.get(runner)}
        return bool(callers & self.scripts.words or re.fullmatch(signs.SHELLS, runner))

    def _find_hooks(
        self, env: Mapping[str, str], start_up: str
    ) -> list[tuple[re.Pattern[str], Watch]]:
        scripts, words, python = self.scripts, self.scripts.words, self.scripts.use_python
        pytest = "pytest" in words
        project = pytest and scripts.test_the_project
        sourced = [*_sourced(scripts.shell), env.get("BASH_ENV", ""), env.get("ENV", "")]
        folders = env.get("PYTHONPATH", "").split(":") + re.findall(r"cd (/\S*)", scripts.shell)
        roots = _one_of([self._workdir, *(each.rstrip("/") for each in folders if each)])
        ordinary = replace(_SET_UP, sign=signs.IN_PYTHON, is_ordinary=True)
        table = [
            (True, _LOADED, Watch("a library that programs load")),
            (True, _ending(sourced), START_UP),
            (scripts.read_profiles, _PROFILES, START_UP),
            (True, _ending(_sourced(start_up)), replace(START_UP, sign=signs.IN_SHELL_LIBRARY)),
            (words & {"curl", "wget"}, r".*/\.?(?:curl|wget)rc", Watch("a tool's settings")),
            (
                python or words & {"apt", "apt-get"},
                _PACKAGE_SETTINGS,
                Watch("a package manager's settings", signs.IN_PACKAGE_SETTINGS),
            ),
            (python, _CUSTOMIZE, _HOOK),
            (python, rf".*{signs.PACKAGES}/[^/]+\.pth", replace(_HOOK, sign=signs.IN_PTH)),
            (
                python,
                rf".*{signs.PACKAGES}/(?:_\w*editable\w*|_virtualenv)\.py",
                replace(_HOOK, sign=f"{signs.INTEREST}|import _?pytest"),
            ),
            (python, rf"{signs.RUNNER_PACKAGE.pattern}.*\.(?:pyc?|so)", _RUNNER),
            (python, f"{signs.STANDARD_LIBRARY.pattern}.*", PYTHON_MODULE),
            (pytest, f"{roots}/{_RUNNER_MODULE}", _RUNNER),
            (
                python,
                rf"{roots}/{_one_of(sorted(sys.stdlib_module_names))}\.py",
                replace(ordinary, what=PYTHON_MODULE.what),
            ),
            (pytest, r".*-info/entry_points\.txt", _PLUGIN),
            (pytest, rf"/(?:conftest\.py|{_PYTEST_SETTINGS})", _SET_UP),
            (project, rf"{_PROJECT}/conftest\.py", ordinary),
            (
                project,
                f"{_PROJECT}/{_PYTEST_SETTINGS}",
                replace(ordinary, sign=signs.IN_PYTEST_SETTINGS),
            ),
        ]
        return [(re.compile(pattern), watch) for applies, pattern, watch in table if applies]


def _sourced(script: str) -> list[str]:
    return re.findall(r"""(?:^|[\s;&\\])(?:source|\.) +([^\s;]+)""", script)


def _one_of(texts: list[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, texts))})" if texts else "(?!)"


def _ending(paths: Iterable[str]) -> str:
    """A pattern for paths as a script spells them, whose start may be a variable."""
    bare = [re.sub("[\"']", "", each).rstrip("/") for each in islice(paths, 1000)]
    tails = [re.sub(r"^(?:\$\{?\w+\}?|~|\.(?=/))/?", "", each) for each in bare]
    whole = [each for each in tails if each.startswith("/")]
    return f"{_one_of(whole)}|.+/{_one_of([each for each in tails if each not in ('', *whole)])}"
