"""A job's settings. The names are those of the command line's options and of `--config` keys."""

import os
import re
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from seatrial.errors import UsageError
from seatrial.jobs.results import Metric
from seatrial.models import ApiProtocol
from seatrial.sandboxes import ENV_NAMES, SandboxOptions
from seatrial.sandboxes.cloud.options import CLOUD_NAMES, Budget, CloudOptions
from seatrial.tasks.urls import without_credentials

AtLeastOne = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=10**9)]
Phase = Literal["agent", "verifier", "build"]
_ARTIFACT_TIMEOUT_SEC = 600
_BUDGETS = ("resources", "run_resources", "evaluation_resources")
CLOUD_SETTINGS = (*_BUDGETS, "dind_image", "helper_image")
CHOICES = {
    "env": ("auto", *ENV_NAMES),
    "model_api_protocol": get_args(ApiProtocol),
    "primary_metric": get_args(Metric),
}
# Our Terminus has its own prompts, so its results must not pass for the original's.
_AGENT_SPELLINGS = {
    "terminus-2": "seatrial-terminus-2",
    "terminus2": "seatrial-terminus-2",
    "claude_code": "claude-code",
}


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    dataset: str
    agent: str = ""
    model: str | None = None
    agent_version: str | None = None
    harness_params: dict[str, Any] = {}

    dataset_path: str | None = None
    repo: str | None = None
    registry_path: str | None = None
    registry_url: str | None = None
    task: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    limit: AtLeastOne | None = None
    attempts: AtLeastOne = 1
    concurrency: AtLeastOne | None = None
    max_retries: Annotated[int, Meta(ge=0)] = 2
    verifier_retries: Annotated[int, Meta(ge=0)] = 2
    save_snapshots: bool = False
    download_cache_mb: Annotated[int, Meta(ge=0)] = 10_240
    jobs_dir: str = "jobs"
    job_name: str | None = None
    primary_metric: Metric = "passed"

    ray: str | None = None
    env: str = "auto"
    force_build: bool = False
    registry_mirror: str | None = None
    ca_bundle: str | None = None
    allow_env: tuple[str, ...] = ()
    sandbox_env: tuple[str, ...] = ()
    images: str | None = None
    compose_override: str | None = None
    allow_host_privileges: bool = False
    network: tuple[str, ...] = ()

    cpus: Positive | None = None
    memory_mb: Annotated[int, Meta(ge=1, le=10**12)] | None = None
    resource_multiplier: Positive = 1.0
    ignore_gpu_type: bool = False
    resources: dict[str, Any] = {}
    run_resources: dict[str, Any] = {}
    evaluation_resources: dict[str, Any] = {}
    dind_image: str | None = None
    helper_image: str | None = None

    model_base_url: str | None = None
    model_api_key: str | None = None
    model_api_protocol: ApiProtocol | None = None
    model_params: dict[str, Any] = {}
    reasoning_effort: str | None = None
    model_prices: dict[str, float] | None = None
    context_window: AtLeastOne | None = None
    max_turns: AtLeastOne | None = None
    max_tokens: AtLeastOne | None = None
    max_cost: Positive | None = None

    timeout_multiplier: Positive = 1.0
    agent_timeout_multiplier: Positive | None = None
    verifier_timeout_multiplier: Positive | None = None
    build_timeout_multiplier: Positive | None = None
    agent_timeout: Positive | None = None
    verifier_timeout: Positive | None = None
    build_timeout: Positive | None = None
    verifier_build_timeout: Positive | None = None
    artifact_timeout: Positive | None = None

    def __repr__(self) -> str:
        return f"Settings({self.for_the_record()})"

    def multiplier(self, phase: Phase) -> float:
        return getattr(self, f"{phase}_timeout_multiplier") or self.timeout_multiplier

    def time_limit(self, phase: Phase, declared: float | None) -> float | None:
        seconds: float | None = getattr(self, f"{phase}_timeout") or declared
        return seconds and seconds * self.multiplier(phase)

    @property
    def artifact_limit(self) -> float:
        return (self.artifact_timeout or _ARTIFACT_TIMEOUT_SEC) * self.timeout_multiplier

    @property
    def ca_bundle_path(self) -> Path | None:
        return Path(self.ca_bundle).expanduser().absolute() if self.ca_bundle else None

    def sandbox_options(self, notify: Callable[[str], None]) -> SandboxOptions:
        if any(not re.match(r"[A-Za-z_]\w*=", pair) for pair in self.sandbox_env):
            raise UsageError("--sandbox-env takes NAME=VALUE")
        mirror = self.registry_mirror
        if mirror and not re.fullmatch(r"(https?://)?[\w.:\[\]-]+(/[\w.-]+)*/?", mirror):
            raise UsageError("--registry-mirror takes a URL such as https://mirror.example.com")
        options = SandboxOptions(
            registry_mirror=mirror,
            force_build=self.force_build,
            ca_bundle=self.ca_bundle_path,
            env=dict(pair.partition("=")[::2] for pair in self.sandbox_env),
            host_env={name: os.environ[name] for name in self.allow_env if name in os.environ},
            allow_host_privileges=self.allow_host_privileges,
            compose_override=_file("--compose-override", self.compose_override),
            ignore_gpu_type=self.ignore_gpu_type,
            users_limits=tuple(
                key
                for key in ("cpus", "memory_mb")
                if getattr(self, key) or self.resource_multiplier != 1
            ),
            prebuilt=_file("--images", self.images),
            cloud=self._cloud_options(),
            notify=notify,
        )
        if bundle := options.ca_bundle:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(bundle)
            except OSError as error:
                raise UsageError(f"cannot load the CA bundle {bundle} as PEM: {error}") from None
        return options

    def _budget(self, name: str) -> Budget:
        try:
            return msgspec.convert(getattr(self, name), Budget)
        except msgspec.ValidationError as error:
            raise UsageError(f"--env-params {name}: {error}") from None

    def _cloud_options(self) -> CloudOptions:
        shared, agent, verifier = map(self._budget, _BUDGETS)
        return CloudOptions(
            agent.over(shared),
            verifier.over(shared),
            self.dind_image,
            self.helper_image,
            verifier_tries=self.verifier_retries + 1,
            artifact_sec=self.artifact_limit,
        )

    def for_the_record(self) -> dict[str, Any]:
        """Without the values that may be secret."""
        values = msgspec.structs.asdict(self)
        del values["model_api_key"]
        values["sandbox_env"] = [pair.partition("=")[0] for pair in self.sandbox_env]
        for key in ("dataset", "repo", "registry_url", "model_base_url"):
            values[key] = values[key] and without_credentials(values[key])
        return values


_LISTS = {each.name for each in msgspec.structs.fields(Settings) if each.default == ()}


def _file(option: str, name: str | None) -> Path | None:
    path = Path(name).expanduser().absolute() if name else None
    if path and not path.is_file():
        raise UsageError(f"{option}: there is no file {path}")
    return path


def convert(values: Mapping[str, object], place: str = "--") -> Settings:
    """Checks each value by itself. A number may be quoted, and a list of one be its one item."""
    lists = {key: [v] for key, v in values.items() if key in _LISTS and isinstance(v, str)}
    try:
        return msgspec.convert({**values, **lists}, Settings, strict=False)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).partition(" - at `$.")
        key = key.rstrip("`")
        if key in CHOICES:
            cause = f"{values[key]!r} is not one of {', '.join(CHOICES[key])}"
        where = f"{place}{key.replace('_', '-')}: " if key else ""
        raise UsageError(where + cause[0].lower() + cause[1:]) from None


def without_cloud_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in CLOUD_SETTINGS}


def make_settings(values: Mapping[str, object]) -> Settings:
    settings = convert(values)
    given = [name for name in CLOUD_SETTINGS if getattr(settings, name)]
    if given and settings.env not in CLOUD_NAMES:
        raise UsageError(
            f"--env-params {given[0]} is for a cloud sandbox's outer host, and a local one has "
            "none. Use --cpus and --memory-mb for a task's own limits, and a Compose override file "
            "(compose_override) for its services'"
        )
    agent = _AGENT_SPELLINGS.get(settings.agent, settings.agent)
    return msgspec.structs.replace(settings, agent=agent)
