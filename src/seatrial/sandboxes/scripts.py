"""Pieces of Bash that several parts of a trial run."""

import shlex


def folder_command(path: str) -> str:
    """Makes `path` a folder, in place of any file or broken link that is there."""
    folder = shlex.quote(path)
    return f"[[ -d {folder} ]] || {{ rm -f {folder}; mkdir -p {folder}; }}"


def script_command(path: str) -> str:
    """A valid shebang on the first line picks the interpreter; otherwise Bash runs the script.

    We name the interpreter ourselves, so the executable bit does not matter.
    """
    script = shlex.quote(path)
    return f"""
        read -r first_line <{script}
        read -r interpreter argument <<<"${{first_line:2}}"
        if [[ $first_line == '#!'* && -f $interpreter && -x $interpreter ]]; then
          exec "$interpreter" ${{argument:+"$argument"}} {script}
        fi
        exec "$BASH" {script}
    """
