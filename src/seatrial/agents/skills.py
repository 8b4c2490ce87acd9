"""Tell a model of the task's skills, which it reads for itself when it needs one."""

import re
import shlex
from contextlib import suppress
from pathlib import PurePosixPath

from seatrial.agents.base import AgentRun

_LIST = """\
for file in {folder}/*/SKILL.md; do
  [[ -f $file && -r $file ]] || continue
  [[ $file == /* ]] || file=$PWD/$file
  read -r -d '' -n 16384 head <"$file"
  printf '%s\\0%s\\0' "$file" "$head"
done"""
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^(name|description):(.*(?:\n[ \t].*)*)", re.MULTILINE)
_FIELD_LIMIT = 1024  # The format's own limit for a description.
_INTRODUCTION = """\
These skills are installed. Each is a file of instructions for one kind of work. When one fits \
what you are doing, read its file first; paths in it are relative to its folder."""


async def describe_skills(run: AgentRun) -> str:
    """A paragraph for the system prompt, or nothing if there are no skills."""
    if not run.skills_dir:
        return ""
    script = _LIST.format(folder=shlex.quote(run.skills_dir))
    listing = await run.workspace.exec(script, timeout=60, in_place=True)
    parts = listing.stdout.split("\0")
    lines = [_describe(path, head) for path, head in zip(parts[::2], parts[1::2], strict=False)]
    return "\n".join([_INTRODUCTION, *lines]) if lines else ""


def _describe(path: str, head: str) -> str:
    import yaml

    file = PurePosixPath(path)
    found = _FRONT_MATTER.match(head.removeprefix("\ufeff").replace("\r\n", "\n"))
    fields = {}
    # One at a time: people write `description: Use when: ...`, which is not YAML.
    for key, value in _FIELD.findall(found[1] if found else ""):
        with suppress(yaml.YAMLError, ValueError, RecursionError):
            parsed = yaml.load(f"{key}:{value}", yaml.BaseLoader)
            value = parsed[key] if isinstance(parsed, dict) and type(parsed[key]) is str else value
        fields[key] = " ".join(value.split())[:_FIELD_LIMIT]
    line = f"- {fields.get('name') or file.parent.name} ({file})"
    return f"{line}: {fields['description']}" if fields.get("description") else line
