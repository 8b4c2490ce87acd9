"""How a task's `solve.sh` and `test.sh` are started."""

import shlex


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
