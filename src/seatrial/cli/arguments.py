"""The command line's options. Their defaults and rules are in `seatrial.jobs.settings`."""

import argparse
from typing import Any

from seatrial import __version__


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="seatrial",
        description="Run Terminal-Bench and other Harbor-format tasks against AI agents.",
        epilog="Try: seatrial run starter oracle",
    )
    parser.add_argument("--version", action="version", version=f"seatrial {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    _add_run_options(
        commands.add_parser(
            "run",
            help="run a job",
            usage="seatrial run DATASET AGENT [MODEL] [options]",
            description="Run an agent on tasks, and score it.",
            epilog="Exit status: 0 if every trial was scored, 1 if any ended in error, "
            "2 for bad input, 130 on Ctrl-C.",
            argument_default=argparse.SUPPRESS,  # So that `--config` shows through.
            allow_abbrev=False,
        )
    )
    report = commands.add_parser("report", help="show a job's results")
    report.add_argument("job", metavar="JOB", help="the job's directory")
    report.add_argument("--json", action="store_true", help="print JSON")
    commands.add_parser("doctor", help="show what this machine can run, and why")
    return parser


def _add_run_options(run: argparse.ArgumentParser) -> None:
    def option(*names: str, value: str | None, help: str, **details: Any) -> None:
        details |= {"metavar": value} if value else {"action": "store_true"}
        group.add_argument(*names, help=help, **details)

    many = {"action": "append"}
    group = run.add_argument_group("what to run")
    option("dataset", value="DATASET", nargs="?", help="`starter`, a task, or a folder of tasks")
    option("agent", value="AGENT", nargs="?", help="oracle, nop or bash")
    option("model", value="MODEL", nargs="?", help="the model's name, for bash")
    option("-t", "--task", value="GLOB", **many, help="only tasks whose folder name matches")
    option("-x", "--exclude", value="GLOB", **many, help="leave out tasks that match")
    option("--limit", value="N", type=int, help="only the first N tasks")

    group = run.add_argument_group("the job")
    option("-k", "--attempts", value="N", type=int, help="trials for each task (1)")
    option("-n", "--concurrency", value="N", type=int, help="trials at once (as many as fit)")
    option("--max-retries", value="N", type=int, help="further tries after an error of ours (2)")
    option("-o", "--jobs-dir", value="DIR", help="where jobs are written (jobs)")
    option("--job-name", value="NAME", help="the job's folder (the date and time)")
    option("--config", value="FILE", help="read these settings from TOML; options win")
    option("--dry-run", value=None, help="load and check everything, and start no sandbox")

    group = run.add_argument_group("sandboxes")
    option("--env", value="NAME", help="auto, native or docker (auto)")
    option("--force-build", value=None, help="build the Dockerfile even if the task names an image")
    option(
        "--registry-mirror", value="URL", help="a mirror of Docker Hub (SEATRIAL_REGISTRY_MIRROR)"
    )
    option("--ca-bundle", value="FILE", help="certificates to trust too (SEATRIAL_CA_BUNDLE)")
    option("--allow-env", value="NAME", **many, help="let tasks read this host variable")
    option("--sandbox-env", value="NAME=VALUE", **many, help="set a variable in every sandbox")

    group = run.add_argument_group("the model")
    option("--model-base-url", value="URL", help="the endpoint (MODEL_BASE_URL, OPENAI_BASE_URL)")
    option("--model-api-key", value="KEY", help="its key (MODEL_API_KEY, OPENAI_API_KEY)")
    option("--model-api-protocol", value="NAME", help="its protocol (openai-chat)")
    option("--model-params", value="JSON", type=json_object, help="more fields for each request")
    option("--reasoning-effort", value="LEVEL", help="such as low or high")
    option("--max-turns", value="N", type=int, help="stop the agent after N replies")

    group = run.add_argument_group("timeouts")
    option("--timeout-multiplier", value="X", type=float, help="scale every timeout (1)")
    for phase in ("agent", "verifier", "build"):
        option(f"--{phase}-timeout", value="SECONDS", type=float, help="instead of the task's")
        option(f"--{phase}-timeout-multiplier", value="X", type=float, help="for this one alone")


def json_object(text: str) -> object:
    import json

    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"not JSON: {error}") from None
