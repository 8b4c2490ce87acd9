"""Name servers for a sandbox. pasta stands in for the host's first, which may be on loopback."""

import re
from ipaddress import ip_address
from pathlib import Path

from seatrial.keeper.network import RESOLVER

RESOLV_CONF = Path("/etc/resolv.conf")


def host_servers() -> list[str]:
    servers = [row[1] for row in _settings() if row[0] == "nameserver"]
    return [server for server in servers if re.fullmatch(r"[\d.]+", server)] or ["127.0.0.1"]


def resolv_conf() -> str:
    others = map(ip_address, host_servers()[1:])
    reachable = [each for each in others if not (each.is_loopback or each.is_link_local)]
    lines = [f"nameserver {server}" for server in (RESOLVER, *reachable)]
    lines += [" ".join(row) for row in _settings() if row[0] in ("search", "domain", "options")]
    return "\n".join(lines) + "\n"


def _settings() -> list[list[str]]:
    lines = RESOLV_CONF.read_text().splitlines() if RESOLV_CONF.exists() else []
    return [row for row in map(str.split, lines) if len(row) > 1]
