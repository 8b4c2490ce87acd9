"""Links that hand the verifier its own answers."""

import re
import shlex
from collections.abc import Collection

from seatrial.grading.audit.scripts import Scripts
from seatrial.sandboxes import Sandbox

_NAMED_SINGLY = 100
_NEVER_ANSWERS = re.compile(
    r"^/(?:usr|var/lib/dpkg)/|/(?:site-packages|node_modules|\.git|\.cache)/"
)
# Some tests first copy their answers to the working directory. An older file is an input.
_SEARCH = r"""
    exec 2>/dev/null
    for path; do
      [[ -L $path ]] && target=$(readlink -f -- "$path") || continue
      twin=/tests/${target##*/}
      [[ $target/ == /tests/* || $target/ == /logs/verifier/* ]] ||
        [[ ${path##*/} != "${twin##*/}" && -s $twin && -f $twin &&
          $(<"$twin") == "$(<"$target")" && ! $(stat -c %z "$target") < $(stat -c %z "$twin") ]] &&
        printf '%s\0%s\0' "$path" "$target"
    done
"""


async def find(view: Sandbox, scripts: Scripts, changed: Collection[str]) -> dict[str, str]:
    """After the tests, when such a link no longer dangles. Gives the reason for each path."""
    if re.search(r"(?:\bln -|symlink).*/tests", scripts.code):
        return {}  # The tests make such links themselves.
    paths = [path for path in changed if not _NEVER_ANSWERS.search(path)]
    globs = shlex.join(paths)
    if len(paths) > _NAMED_SINGLY:  # By folder, since Bash is slow to read a long command.
        folders = {path.rpartition("/")[0] for path in paths}
        globs = " ".join(f"{shlex.quote(folder)}/*" for folder in folders)
    command, verifier = f"shopt -s dotglob; set -- {globs}\n{_SEARCH}", scripts.step.verifier
    result = await view.exec(
        command, cwd="/", user=verifier.user, timeout=verifier.timeout_sec, in_place=True
    )
    pairs = re.findall(r"([^\0]+)\0([^\0]+)\0", result.stdout)
    return {path: f"a link to the verifier's own {to}" for path, to in pairs if path in changed}
