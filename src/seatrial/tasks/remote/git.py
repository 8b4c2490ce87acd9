"""Check out parts of one commit, with the same bytes whatever the user's git settings."""

import os
import re
import shutil
import signal
import ssl
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path

from seatrial.errors import UsageError
from seatrial.tasks.parsing import nearest
from seatrial.tasks.remote.cache import Cache, Unreachable, short_hash
from seatrial.tasks.urls import without_credentials

TIMEOUT_SECONDS = 600
# Neither a user nor a host may start with a dash, or ssh would take it for an option.
URL = (
    r"(?:(?:https?|ssh|git)://(?:\w[^\s/]*@)?(?:\w[\w.-]*|\[[\da-f:]+\])(?::\d+)?/"
    r"|file:///|\w[\w.-]*@\w[\w.-]*:(?!-)|/)"
)
_POINTER = re.compile(rb"version https://git-lfs\S+\s+(ext-.*\s+)*oid sha256:\w+\s+size \d+\s*")
# The user's other settings stay, for credentials, proxies and mirrors.
_SETTINGS = f"""core.autocrlf=false core.eol=lf core.symlinks=true core.fsmonitor=false
    core.attributesFile={os.devnull} core.hooksPath=.git/hooks core.sparseCheckout=true
    core.sparseCheckoutCone=false protocol.version=2 maintenance.auto=false submodule.recurse=false
    lfs.fetchinclude= lfs.fetchexclude= filter.lfs.required=true""".split()
_FOREIGN_VARIABLE = re.compile(r"GIT_(?!SSH|SSL|HTTP|PROXY|CONFIG_(?!PARAMETERS)|EXEC_PATH)")
_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
}


class Repository:
    def __init__(self, cache: Cache, url: str) -> None:
        if not re.fullmatch(URL + r"[^\0-\x1f]+", url):
            raise UsageError("a git URL must look like https://HOST/PATH or USER@HOST:PATH")
        self._cache, self.secret_url = cache, url.rstrip("/")
        self.url = without_credentials(self.secret_url)
        last_part = re.split("[/:]", self.url.removesuffix(".git").rstrip("/"))[-1]
        self.name = last_part.strip(".") or "repository"

    def commit(self, ref: str | None) -> str:
        ref = ref or "HEAD"
        if not re.fullmatch(r"\w[\w.+/@-]*", ref):
            raise UsageError(f"{ref!r} is not the name of a branch, tag or commit")
        if re.fullmatch("[0-9a-fA-F]{40}", ref):
            return ref.lower()
        return self._cache.look_up(f"{self.url}@{ref}", str, lambda: self._ask(ref))

    def _ask(self, ref: str) -> str:
        lines = self._git(None, "ls-remote", "--", self.secret_url).splitlines()
        commits = {name: commit for commit, name in map(str.split, lines)}
        for name in (f"{ref}^{{}}", ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}"):
            if name in commits:
                return commits[name]
        if commit := commits.get(f"refs/heads/{ref}"):
            return commit
        meant = nearest(ref, [re.sub(r"^refs/\w+/|\^{}$", "", name) for name in commits], 0.6)
        hint = f"the nearest is {meant}" if meant else "a commit needs all 40 digits"
        raise UsageError(f"{self.url} has no branch or tag {ref!r}; {hint}")

    def checkout(self, commit: str, paths: Collection[str]) -> Path:
        """A folder that holds `paths`. It has the repository's name, for a task at the root."""
        for path in paths:
            if path.startswith("/") or ".." in path.split("/") or not path.isprintable():
                raise UsageError(f"{path!r} is not a path inside {self.url}")
        entry = f"git/{short_hash(self.url, commit, *sorted(set(paths)))}/{self.name}"
        root = self._cache.folder(entry, lambda folder: self._download(folder, commit, paths))
        for path in paths:
            if not os.path.exists(root / path):
                raise UsageError(f"{self.url} has no {path} at {commit}")
            require_inside(root, root / path)
        return root

    def _download(self, folder: Path, commit: str, paths: Collection[str]) -> None:
        self._cache.notify(f"downloading {self.url} at {commit[:12]}")
        self._git(folder, "init", "--template=")
        (info := folder / ".git/info").mkdir()
        patterns = [
            "*" if path == "." else re.sub(r"[][*?\\ ]", r"\\\g<0>", path) for path in paths
        ]
        (info / "sparse-checkout").write_text("/" + "\n/".join([".lfsconfig", *patterns]), "utf-8")
        # A repository must not choose among the filter programs in the user's settings.
        (info / "attributes").write_text("* -filter\n")
        only_needed = [] if "." in paths else ["--filter=blob:none"]
        self._git(folder, "fetch", "--depth=1", "--no-tags", *only_needed, "origin", commit)
        self._git(folder, "checkout", "--detach", commit)
        (info / "attributes").unlink()
        self._replace_pointers(folder)
        shutil.rmtree(folder / ".git")

    def _replace_pointers(self, folder: Path) -> None:
        def pointers(*pathspec: str) -> list[str]:
            names = self._git(folder, "ls-files", "-z", *pathspec).split("\0")
            return [name for name in names if _is_pointer(folder / name)]

        if missing := pointers(":(attr:filter=lfs)"):
            if not shutil.which("git-lfs"):
                raise UsageError(f"{self.url} keeps {missing[0]} in Git LFS; install git-lfs")
            for name in missing:
                (folder / name).unlink()
            (folder / ".git/pointers").write_bytes(os.fsencode("\0".join(missing)))
            smudge = ("-c", "filter.lfs.process=git-lfs filter-process", "--literal-pathspecs")
            listed = ("--pathspec-from-file=.git/pointers", "--pathspec-file-nul")
            self._git(folder, *smudge, "checkout", *listed)
        for name in pointers():
            if name in missing:
                raise UsageError(f"Git LFS did not deliver {name} of {self.url}")
            self._cache.notify(f"{name} is a Git LFS pointer, but no .gitattributes says so")

    def _git(self, folder: Path | None, *arguments: str) -> str:
        if not shutil.which("git"):
            raise Unreachable(f"git is needed to get {self.url}; install it")
        env = {name: text for name, text in os.environ.items() if not _FOREIGN_VARIABLE.match(name)}
        # Given on each command, so that no file holds the URL's password.
        settings = [*_SETTINGS, f"remote.origin.url={self.secret_url}"]
        with tempfile.TemporaryDirectory() as scratch:
            if bundle := self._cache.ca_bundle:
                # The variable replaces git's own roots, so the host's go with the user's.
                files = [str(bundle), ssl.get_default_verify_paths().cafile or os.devnull]
                env["GIT_SSL_CAINFO"] = roots = f"{scratch}/roots.pem"
                Path(roots).write_bytes(b"\n".join(Path(file).read_bytes() for file in files))
            with subprocess.Popen(
                ["git", *(word for setting in settings for word in ("-c", setting)), *arguments],
                cwd=folder or scratch,
                env=env | _VARIABLES,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # With no terminal, ssh cannot prompt either.
            ) as git:
                try:
                    output, errors = git.communicate(timeout=TIMEOUT_SECONDS)
                except subprocess.TimeoutExpired:
                    raise Unreachable(f"git took over {TIMEOUT_SECONDS} s on {self.url}") from None
                finally:
                    if git.returncode is None:
                        os.killpg(git.pid, signal.SIGKILL)
        if git.returncode:
            cause = without_credentials(errors.decode(errors="replace")).strip()[-1000:]
            raise Unreachable(f"git cannot get {self.url}: {cause}")
        return os.fsdecode(output)


def require_inside(root: Path, path: Path) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(root.resolve()):
        raise UsageError(f"{path.relative_to(root)} links to a place outside its repository")


def _is_pointer(path: Path) -> bool:
    is_small = not path.is_symlink() and path.is_file() and path.stat().st_size < 1024
    return is_small and _POINTER.fullmatch(path.read_bytes()) is not None
