"""The command line's options. Their defaults and rules are in `seatrial.jobs.settings`."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from seatrial import __version__

Parser = argparse.ArgumentParser
Commands: TypeAlias = "argparse._SubParsersAction[Parser]"


def make_parser() -> Parser:
    parser = argparse.ArgumentParser(
        prog="seatrial",
        description="Run Terminal-Bench and other Harbor-format tasks against AI agents.",
        epilog="Try: seatrial run starter oracle",
    )
    parser.add_argument("--version", action="version", version=f"seatrial {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    run = _add_command(
        commands,
        "run DATASET AGENT [MODEL]",
        "run an agent on tasks, and score it",
        [_add_dataset_options, _add_agent_options, _add_job_options, *_SANDBOX_OPTIONS],
        exits="0 if every trial was scored, 1 if any ended in error",
    )
    run.add_argument("--dry-run", action="store_true", help="list where each task would run")
    _add_command(
        commands,
        "validate DATASET",
        "check that tasks load, that the oracle passes them, and that nop fails",
        [_add_dataset_options, _add_job_options, *_SANDBOX_OPTIONS],
        exits="0 if every task is valid, 1 if not",
    )
    build = _add_command(
        commands,
        "build DATASET --output-dir DIR --image REPO",
        "build every image ahead of a job, and push them",
        [_add_dataset_options, *_SANDBOX_OPTIONS],
        exits="0 if every image was made, 1 if not",
    )
    option = _group(build, "the images")
    option("--output-dir", value="DIR", required=True, help="for images.json and Compose files")
    option("--image", value="REPO", required=True, help="the repository to give them tags in")
    option("--push", value=None, help="push them to its registry")
    option("--rebuild", value=None, help="build again even what exists")
    _add_command(
        commands,
        "shell DATASET -t TASK",
        "open a terminal inside a task",
        [_add_dataset_options, *_SANDBOX_OPTIONS],
        exits="0, or that of a script on standard input; 1 if the sandbox does not start",
    )
    _add_job_command(commands, "resume", "finish a job: its missing and errored trials")
    option = _add_job_command(commands, "regrade", "grade saved snapshots again, with no agent")
    option("-t", "--task", value="GLOB", **_MANY, help="only tasks whose folder name matches")
    clean = _add_parser(commands, "clean", "free the caches, and remove what dead jobs left")
    clean.add_argument("--dry-run", action="store_true", help="only list what would go")
    clean.add_argument(
        "--all",
        action="store_true",
        help="also runc, buildah and the other programs that Seatrial installed",
    )
    report = _add_parser(commands, "report", "show a job's results, or compare several")
    report.add_argument(
        "jobs", metavar="JOB", nargs="+", help="a job's directory; the first is the baseline"
    )
    forms = report.add_mutually_exclusive_group()
    for form, what in _REPORT_FORMS.items():
        forms.add_argument(f"--{form}", dest="form", action="store_const", const=form, help=what)
    view = _add_parser(commands, "view", "browse jobs and their trials in a web browser")
    view.add_argument(
        "jobs_dir",
        metavar="JOBS_DIR",
        nargs="?",
        default="jobs",
        help="a folder of jobs (jobs), or one job",
    )
    view.add_argument(
        "--port", metavar="N", type=int, help="the port on 127.0.0.1 (8420, or a free one)"
    )
    export = _add_parser(commands, "export", "print trajectories and rewards as JSON Lines")
    export.add_argument("job", metavar="JOB", help="the job's directory")
    _add_parser(commands, "doctor", "show what this machine can run, and why")
    completion = _add_parser(commands, "completion", "print a shell's script for the Tab key")
    completion.epilog, completion.formatter_class = _TO_COMPLETE, argparse.RawTextHelpFormatter
    completion.add_argument("shell", choices=("bash", "zsh", "fish"), help="the one that you use")
    return parser


def commands_of(parser: Parser) -> dict[str, Parser]:
    [commands] = (each for each in parser._actions if isinstance(each, argparse._SubParsersAction))
    return commands.choices


def _add_parser(commands: Commands, name: str, purpose: str, **details: Any) -> Parser:
    description = f"{purpose[0].upper()}{purpose[1:]}."
    return commands.add_parser(name, help=purpose, description=description, **details)


def _add_command(
    commands: Commands,
    usage: str,
    purpose: str,
    groups: Iterable[Callable[[Parser], None]],
    exits: str,
) -> Parser:
    """A command that takes its settings through `seatrial.cli.settings`."""
    command = _add_parser(
        commands,
        usage.split()[0],
        purpose,
        usage=f"seatrial {usage} [options]",
        epilog=f"Exit status: {exits}, 2 for bad input, 130 on Ctrl-C.",
        argument_default=argparse.SUPPRESS,  # So that `--config` shows through.
        allow_abbrev=False,
    )
    command.add_argument("--config", metavar="FILE", help="read settings from TOML; options win")
    for add_group in groups:
        add_group(command)
    return command


def _add_job_command(commands: Commands, name: str, purpose: str) -> Callable[..., None]:
    """A command that takes its settings from a job's directory."""
    command = _add_parser(
        commands, name, purpose, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    command.add_argument("job", metavar="JOB", help="the job's directory")
    option = _group(command, "what may change, or was not recorded")
    option("-n", "--concurrency", value="N", type=int, help="trials at once")
    option("--env", value="NAME", help="where sandboxes run")
    option("--dataset-path", value="PATH", help="where the tasks are now")
    option("--sandbox-env", value="NAME=VALUE", **_MANY, help="each variable that the job had")
    if name == "resume":
        option("--ray", value="ADDRESS", help="the Ray cluster to use now; '' for this machine")
        option("--model-base-url", value="URL", help="where the model is now")
        option("--model-api-key", value="KEY", help="the model's key")
        option("--max-retries", value="N", type=int, help="further tries after an error of ours")
        option("--max-cost", value="USD", type=float, help="the cost limit, for the whole job")
    return option


def _group(parser: Parser, title: str) -> Callable[..., None]:
    group = parser.add_argument_group(title)

    def option(*names: str, value: str | None, help: str, **details: Any) -> None:
        details |= {"metavar": value} if value else {"action": "store_true"}
        group.add_argument(*names, help=help, **details)

    return option


def _add_dataset_options(parser: Parser) -> None:
    option = _group(parser, "the tasks")
    kinds = "starter, terminal_bench_4, a folder, a git URL, org/name, or a Harbor job config"
    option("dataset", value="DATASET", nargs="?", help=kinds)
    option("-t", "--task", value="GLOB", **_MANY, help="only tasks whose folder name matches")
    option("-x", "--exclude", value="GLOB", **_MANY, help="leave out tasks that match")
    option("--limit", value="N", type=int, help="only the first N tasks")
    option("--dataset-path", value="PATH", help="a local copy of DATASET, to use in its place")
    option("--repo", value="URL", help="the git repository that holds DATASET or its registry")
    option("--registry-path", value="FILE", help="the registry.json that lists DATASET")
    option("--registry-url", value="URL", help="that of a registry.json on a web server")
    option("--allow-env", value="NAME", **_MANY, help="let tasks read this host variable")
    option("--benchmark-params", **_JSON, help="sample_ids, tasks_dir, job_config, primary_metric")


def _add_agent_options(parser: Parser) -> None:
    option = _group(parser, "the agent")
    agents = "oracle, nop, bash, terminus-2, claude-code, codex, module:Class or harbor:NAME"
    option("agent", value="AGENT", nargs="?", help=agents)
    option("model", value="MODEL", nargs="?", help="the model's name")
    option("--agent-version", value="VERSION", help="of claude-code, codex or one of Harbor's")
    option("--harness-params", **_JSON, help="the agent's own options")
    option("--model-base-url", value="URL", help="the endpoint (MODEL_BASE_URL, OPENAI_BASE_URL)")
    option("--model-api-key", value="KEY", help="the key (MODEL_API_KEY, OPENAI_API_KEY)")
    option("--model-api-protocol", value="NAME", help="openai-chat, openai-responses or anthropic")
    option("--model-params", **_JSON, help="more fields for each request")
    option("--reasoning-effort", value="LEVEL", help="such as low or high")
    option("--max-turns", value="N", type=int, help="stop the agent after N replies")
    option("--max-tokens", value="N", type=int, help="stop the agent after N tokens, in and out")
    option("--max-cost", value="USD", type=float, help="stop the job at this cost")
    option(
        "--model-prices", **_JSON, help="USD per million: input, cache_read, cache_write, output"
    )
    option(
        "--context-window", value="TOKENS", type=int, help="the model's context, if it is not known"
    )


def _add_job_options(parser: Parser) -> None:
    option = _group(parser, "the job")
    option("-k", "--attempts", value="N", type=int, help="trials for each task (1)")
    option("-n", "--concurrency", value="N", type=int, help="trials at once (as many as fit)")
    option("--ray", value="ADDRESS", help="run on a Ray cluster: its head's HOST:PORT, or auto")
    option("--max-retries", value="N", type=int, help="further tries after an error of ours (2)")
    option(
        "--verifier-retries", value="N", type=int, help="further gradings if tests do not start (2)"
    )
    option("--save-snapshots", value=None, help="keep what `regrade` needs for shared verifiers")
    option(
        "--download-cache-mb",
        value="N",
        type=int,
        help="cache of verifiers' downloads; 0 is off (10240)",
    )
    option("-o", "--jobs-dir", value="DIR", help="where jobs are written (jobs)")
    option("--job-name", value="NAME", help="the job's folder (the date and time)")
    option("--primary-metric", value="NAME", help="passed, or score for the mean reward (passed)")


def _add_provider_options(parser: Parser) -> None:
    option = _group(parser, "sandboxes")
    option("--env", value="NAME", help="auto, native, docker, podman, daytona or prime (auto)")
    option("--force-build", value=None, help="build the Dockerfile even if the task names an image")
    option("--images", value="FILE", help="use the prebuilt images that this images.json lists")
    option("--registry-mirror", value="URL", help="of Docker Hub (SEATRIAL_REGISTRY_MIRROR)")
    option("--ca-bundle", value="FILE", help="certificates to trust too (SEATRIAL_CA_BUNDLE)")
    option("--sandbox-env", value="NAME=VALUE", **_MANY, help="set a variable in every sandbox")
    option("--compose-override", value="FILE", help="a Compose file to merge over a task's")
    option("--allow-host-privileges", value=None, help="let Compose files reach into the host")
    policies = (
        "MODE is public, no-network, allowlist or denylist; "
        "PHASE is setup, agent, verifier-setup or verifier (all four)"
    )
    option("--network", value="[PHASE=]MODE[:HOST,...]", **_MANY, help=policies)
    option("--env-params", **_JSON, help="resources, dind_image, compose_override and more")


def _add_limit_options(parser: Parser) -> None:
    option = _group(parser, "resources")
    option("--cpus", value="N", type=float, help="each sandbox's CPUs, instead of the task's")
    option("--memory-mb", value="N", type=int, help="each sandbox's memory, instead of the task's")
    option("--resource-multiplier", value="X", type=float, help="scale CPU and memory limits (1)")
    option("--ignore-gpu-type", value=None, help="accept any model of GPU")

    option = _group(parser, "timeouts")
    option("--timeout-multiplier", value="X", type=float, help="scale every timeout (1)")
    for phase in ("agent", "verifier", "build"):
        limit = f"the {phase}'s time limit"
        option(f"--{phase}-timeout", **_SECONDS, help=f"{limit}, instead of the task's")
        option(f"--{phase}-timeout-multiplier", value="X", type=float, help=f"scale {limit} alone")
    option("--verifier-build-timeout", **_SECONDS, help="to build and start a separate verifier")
    option("--artifact-timeout", **_SECONDS, help="to download each artifact (600)")


def json_object(text: str) -> object:
    import json

    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"not JSON: {error}") from None


_SANDBOX_OPTIONS = (_add_provider_options, _add_limit_options)
_REPORT_FORMS = {
    "json": "print JSON",
    "csv": "print CSV, with a row for each trial",
    "markdown": "print Markdown",
    "html": "print one web page that needs no other file",
}
_TO_COMPLETE = """Add the line for your shell to its start-up file:
  eval "$(seatrial completion bash)"
  eval "$(seatrial completion zsh)"    # after compinit
  seatrial completion fish | source"""
_MANY = {"action": "append"}
_SECONDS = {"value": "SECONDS", "type": float}
_JSON = {"value": "JSON", "type": json_object}
