"""Starting one trial's copy of a Compose project, which shares nothing with another's."""

import asyncio
import copy
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from seatrial.errors import SandboxError
from seatrial.sandboxes.base import (
    IDLE,
    KEEP_ALIVE,
    OWN_COMMAND,
    PROCESS_LIMIT,
    Capacity,
    SandboxSpec,
)
from seatrial.sandboxes.compose import privileges
from seatrial.sandboxes.compose.binds import copy_writable_binds
from seatrial.sandboxes.compose.program import Model, literal, plain
from seatrial.sandboxes.compose.project import Project
from seatrial.sandboxes.docker import leftovers
from seatrial.sandboxes.docker.container import DockerContainer
from seatrial.sandboxes.docker.corrections import Corrections
from seatrial.sandboxes.docker.engine import PROJECT_LABEL, Engine
from seatrial.sandboxes.docker.networks import GUEST_DNS, GUEST_DROPS, NetworkNeed, Networks
from seatrial.sandboxes.docker.sandbox import DockerSandbox
from seatrial.sandboxes.images import Image
from seatrial.sandboxes.shell import SHELL_ARGV

# The command is a child of the first process, so that the agent cannot end `main` by killing it.
_SUPERVISED = f'cd -- "$0"; set -m; {{ "$@"; : {OWN_COMMAND}; }} & set +m; {IDLE}'
_LOGGING = {"driver": "json-file", "options": {"max-size": "1m"}}
_SETTLE_SEC = 1


async def launch(
    project: Project,
    name: str,
    sandbox: DockerSandbox,
    images: Mapping[str, Image],
    networks: Networks,
    capacity: Capacity,
    corrections: Corrections,
    scratch: Path,
) -> None:
    """Returns when every dependency and health check has passed."""
    model, engine = copy.deepcopy(project.model), sandbox.container.engine
    for service_name, service in model["services"].items():
        _adapt(service, images[service_name], sandbox.spec)
        if service_name != "main":
            sandbox.sidecars[service_name] = DockerContainer(engine, f"{name}-{service_name}-1")
    sandbox.own_command = _adapt_main(
        model["services"]["main"], images["main"], sandbox.spec, capacity
    )
    for service_name, service in model["services"].items():
        _correct(service, images[service_name], corrections)
    for part in (*model["services"].values(), *model.get("volumes", {}).values()):
        if not part.get("external"):
            part.setdefault("labels", {}).update(engine.labels)
    await networks.create(sandbox, _take_networks(model, name))
    await copy_writable_binds(model, project, scratch / name, sandbox)
    for bind in sandbox.binds:
        model.setdefault("volumes", {})[bind.partition(":")[0]] = {"external": True}
        model["services"]["main"].setdefault("volumes", []).append(bind)
    sandbox.undo.push_async_callback(_remove, engine, name)
    env = project.secret_env | engine.client_env
    try:
        up = await project.compose.act(name, model, "up", "--detach", "--wait", env=env)
    except asyncio.CancelledError:
        # The engine goes on with what Compose had asked for.
        sandbox.undo.push_async_callback(asyncio.sleep, _SETTLE_SEC)
        raise
    if up.status:
        logs = await project.compose.act(name, model, "logs", "--tail=15", env=env)
        cause, output = up.complaint.rpartition("\n")[2], logs.output.decode(errors="replace")
        raise SandboxError(f"the services did not start: {cause}\n{output[-3000:]}".strip())


def _adapt(service: Model, image: Image, spec: SandboxSpec) -> None:
    service |= {"image": image.id, "pull_policy": "never", "logging": _LOGGING}
    # Published ports and fixed names would collide with another trial's.
    for key in ("build", "ports", "platform"):
        service.pop(key, None)
    if alias := service.pop("container_name", None):
        for network, details in service.get("networks", {}).items():
            service["networks"][network] = details = details or {}
            details.setdefault("aliases", []).append(alias)
    _limit(service, "pids_limit", "pids", PROCESS_LIMIT)
    if privileges.asks_for_gpus(service):
        _give_gpus(service, spec)
    if spec.network != "open" and not service.get("network_mode"):
        service["dns"] = GUEST_DNS
        # With IPv6 on, it would share a link with the host's end of the bridge.
        settings = service.get("sysctls", {}).items()
        service["sysctls"] = {key: value for key, value in settings if "ipv6" not in key}
    if spec.network == "filtered" and service.get("network_mode") != "none":
        service["cap_drop"] = sorted({*service.get("cap_drop", []), *GUEST_DROPS})


def _adapt_main(
    main: Model, image: Image, spec: SandboxSpec, capacity: Capacity
) -> list[str] | None:
    """Gives the command that it starts, unless that is only to keep it alive."""
    main["environment"] |= {name: literal(value) for name, value in spec.env.items()}
    if spec.cpus:
        cpus = min(spec.cpus, capacity.cpus)  # The engine refuses more.
        _limit(main, "cpus", "cpus", cpus, overrule="cpus" in spec.users_limits)
    if spec.memory_mb:
        overrule = "memory_mb" in spec.users_limits
        _limit(main, "mem_limit", "memory", str(spec.memory_mb << 20), overrule=overrule)
    if spec.gpus:
        _give_gpus(main, spec)
    declared = main.get("entrypoint")
    entrypoint = image.entrypoint if declared is None else [plain(word) for word in declared]
    command = [*entrypoint, *map(plain, main.get("command") or [])]
    script = [IDLE] if command == KEEP_ALIVE else [_SUPERVISED, spec.image.workdir, *command]
    main |= {"entrypoint": [*SHELL_ARGV, "-c"], "command": list(map(literal, script))}
    main |= {"working_dir": literal(spec.workdir), "init": False}
    return None if command == KEEP_ALIVE else command


def _correct(service: Model, image: Image, corrections: Corrections) -> None:
    image_env = {name: literal(value) for name, value in image.env.items()}
    service["environment"] = corrections.env(image_env, service["environment"])
    added = corrections.added_capabilities(service.get("cap_drop", []))
    service["cap_add"] = sorted({*service.get("cap_add", []), *added})


def _limit(
    service: Model, key: str, deploy_key: str, value: object, *, overrule: bool = False
) -> None:
    """Unless the service has its own. Compose wants all of them in one of its two spellings."""
    limits = service.get("deploy", {}).get("resources", {}).get("limits")
    if overrule:
        service.pop(key, None)
        (limits or {}).pop(deploy_key, None)
    if limits is None:
        service.setdefault(key, value)
    elif key not in service:
        limits.setdefault(deploy_key, str(value) if deploy_key == "cpus" else value)


def _give_gpus(service: Model, spec: SandboxSpec) -> None:
    for key in ("gpus", "runtime"):
        service.pop(key, None)
    resources = service.setdefault("deploy", {}).setdefault("resources", {})
    own = {"driver": "nvidia", "capabilities": ["gpu"], "device_ids": [gpu.id for gpu in spec.gpus]}
    resources.setdefault("reservations", {})["devices"] = [own]


def _take_networks(model: Model, project_name: str) -> dict[str, NetworkNeed]:
    """We make them, and not Compose, to keep them small and under the policy from the start."""
    replicas = (
        s.get("scale") or s.get("deploy", {}).get("replicas") for s in model["services"].values()
    )
    containers, needs = sum(count or 1 for count in replicas), {}
    for key, network in model.get("networks", {}).items():
        if privileges.is_ours(network):
            pools = network.get("ipam", {}).get("config", [])
            fixed: Model = next((pool for pool in pools if "." in pool.get("subnet", "")), {})
            name, internal = f"{project_name}-{key}", bool(network.get("internal"))
            places = (
                each.get("networks", {}).get(key) or {} for each in model["services"].values()
            )
            taken = [place.get("ipv4_address") for place in places]
            needs[name] = NetworkNeed(
                containers,
                internal,
                subnet=fixed.get("subnet"),
                router=fixed.get("gateway"),
                dynamic_range=fixed.get("ip_range"),
                taken=[*filter(None, taken), *fixed.get("aux_addresses", {}).values()],
                has_names=True,
            )
            model["networks"][key] = {"name": name, "external": True}
    return needs


async def _remove(engine: Engine, project_name: str) -> None:
    """`compose down` would stop the services one by one, and wait for each."""
    with suppress(SandboxError):
        await leftovers.remove(engine, f"{PROJECT_LABEL}={project_name}")
