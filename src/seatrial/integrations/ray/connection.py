"""Joining a Ray cluster, and what it has or can grow."""

import logging
import socket
from functools import cache

import ray
from ray.exceptions import RayError

from seatrial.errors import UsageError
from seatrial.integrations.ray.seats import Resources

_JOIN = "Run Seatrial on the head, or join first: ray start --address HOST:PORT --num-cpus 0"


def live_nodes() -> dict[str, tuple[str, Resources]]:
    """The address and resources of each that has CPUs, by id."""
    nodes = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
    return {node["NodeID"]: (node["NodeManagerAddress"], node["Resources"]) for node in nodes}


def future_nodes() -> list[Resources]:
    """The kinds that the autoscaler may add. Most state no memory until they are up."""
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else ()
    return [{"memory": float("inf"), **group.resources} for group in groups if group.max_count]


@cache
def connect(address: str) -> None:
    """The connection is the process's, and lasts as long."""
    if ray.is_initialized():
        if address not in ("auto", ray.get_runtime_context().gcs_address):
            raise UsageError("--ray: this process has joined a cluster already; `auto` uses that")
        return
    host, _, port = address.rpartition(":")
    if address != "auto" and not (host and port.isdecimal() and "/" not in host):
        raise UsageError(f"--ray takes the head's HOST:PORT, or auto. {_JOIN}")
    try:
        if host:  # Ray itself would keep trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray._raylet.setproctitle("seatrial")  # Ray publishes the command line, with any key in it.
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, OverflowError, RayError, RuntimeError, ValueError) as error:
        raise UsageError(f"--ray: cannot join {address}: {error}\n{_JOIN}") from None
