"""Tell the kinds of remote reference apart, and catch a slip of the keyboard."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seatrial.errors import UsageError
from seatrial.tasks.dataset import GRADED_SEPARATELY, Dataset
from seatrial.tasks.parsing import nearest
from seatrial.tasks.remote.cache import Cache
from seatrial.tasks.remote.hub import PACKAGE, hub_dataset
from seatrial.tasks.remote.job_config import job_config_dataset
from seatrial.tasks.remote.registry import registry_dataset
from seatrial.tasks.remote.repositories import GITHUB, git_dataset

_OWNER = f"{GITHUB}/harbor-framework"
# Each name's reference, and how many tasks it must have.
NAMED = {
    "terminal_bench_2": (f"{_OWNER}/terminal-bench-2@69671fbaac6d67a7ef0dfec016cc38a64ef7a77c", 89),
    "terminal_bench_2_1": ("terminal-bench/terminal-bench-2-1", 89),
    "terminal_bench_4": (f"{_OWNER}/terminal-bench@452bf305c6daa62fc59061d22133a7cbc7c1572e", 66),
}
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_GIT = re.compile(r"\w[\w+]*://|[\w.-]+@[\w.-]+:|github\.com/")
_LEGACY_NAME = re.compile(r"\w[\w.-]*(@[\w.+-]+)?")


def remote_dataset(
    cache: Cache, reference: str | Path, repo: str | None, path: Path | None, url: str | None
) -> Dataset:
    text = str(reference)
    if repo or path or url:
        if _LEGACY_NAME.fullmatch(text):
            return registry_dataset(cache, text, repo, path, url)
        if not repo or path or url or _GIT.match(text):
            raise UsageError("a dataset in a registry or a repository is named NAME[@VERSION]")
        return git_dataset(cache, repo, "" if text == "." else text)
    if os.path.isfile(file := os.path.abspath(os.path.expanduser(text))):
        if not text.lower().endswith(_CONFIG_SUFFIXES):
            raise UsageError(f"{text} is a file; pass a folder of tasks, or a Harbor job config")
        return job_config_dataset(cache, Path(file))
    if isinstance(reference, str):
        if reference in NAMED:
            return _named(cache, reference)
        if _GIT.match(reference):
            return git_dataset(cache, reference)
        is_name = PACKAGE.fullmatch(reference) or _LEGACY_NAME.fullmatch(reference)
        if is_name and not reference.lower().endswith(_CONFIG_SUFFIXES):
            return _published(cache, reference)
    raise UsageError(f"no folder or file named {text!r}{_hint(text, 0.6)}")


def _named(cache: Cache, name: str) -> Dataset:
    reference, count = NAMED[name]
    dataset = (git_dataset if _GIT.match(reference) else hub_dataset)(cache, reference)
    if (found := len(dataset.members)) != count:
        raise UsageError(f"{name} must have {count} tasks, but {dataset.pinned} has {found}")
    # Where the name fixes the commit, it is the better pin: it keeps these checks.
    pinned = name if reference.endswith(f"@{dataset.revision}") else dataset.pinned
    return replace(dataset, name=name, pinned=pinned, graded_separately=name in GRADED_SEPARATELY)


def _published(cache: Cache, name: str) -> Dataset:
    unknown = f"no folder or built-in dataset named {name!r}"
    if "@" not in name and (hint := _hint(name, 0.9)):
        raise UsageError(f"{unknown}{hint}. For a published dataset of this name, add @VERSION")
    try:
        if "/" in name:
            return hub_dataset(cache, name)
        return registry_dataset(cache, name, None, None, None)
    except UsageError as error:
        if "@" in name:
            raise
        raise UsageError(f"{unknown}{_hint(name, 0.6)}. As a published one: {error}") from None


def _hint(text: str, cutoff: float) -> str:
    """Name the built-in dataset, or the path, that `text` is nearest to."""
    missing = Path(os.path.expanduser(text))
    while missing != missing.parent and not os.path.isdir(missing.parent):
        missing = missing.parent
    rest = Path(os.path.expanduser(text)).relative_to(missing)
    choices = {} if "/" in text else {name: name for name in ("starter", *NAMED)}
    with suppress(OSError):
        for path in missing.parent.iterdir():
            if os.path.exists(path / rest):
                choices[path.name.lower()] = str(path / rest)
    meant = nearest(missing.name, list(choices), cutoff)
    return f"; the nearest is {choices[meant]}" if meant else ""
