"""One sandbox with its sidecars, as the gateway knows them."""

import asyncio
from collections import Counter, defaultdict
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

_LOG_LIMIT = 10_000


class Guest:
    def __init__(self, networks: list[IPv4Network]) -> None:
        self.networks = networks
        self.mode = "no-network"
        self.names: list[str] = []
        self._ranges: list[IPv4Network | IPv6Network] = []
        self.addresses: defaultdict[str, set[str]] = defaultdict(set)
        """What each name has resolved to."""
        self.connections: set[asyncio.Task[None]] = set()
        self._log: Counter[tuple[str, str, str, int | None, bool]] = Counter()

    def set_policy(self, mode: str, hosts: list[str]) -> None:
        self.mode, self.names, self._ranges = mode, [], []
        for host in hosts:
            try:
                self._ranges.append(ip_network(host))
            except ValueError:
                self.names.append(host)
        if mode != "public":
            self.hang_up()

    def hang_up(self) -> None:
        for connection in self.connections:
            connection.cancel()

    def owns(self, address: str) -> bool:
        return any(ip_address(address) in network for network in self.networks)

    def lists_name(self, name: str) -> bool:
        return any(
            name.endswith(entry[1:]) if entry.startswith("*.") else name == entry
            for entry in self.names
        )

    def lists_address(self, address: str) -> bool:
        return any(ip_address(address) in network for network in self._ranges)

    def listed_name_of(self, address: str) -> str | None:
        found = (name for name, known in self.addresses.items() if address in known)
        return next(filter(self.lists_name, found), None)

    def allows_name(self, name: str) -> bool:
        return self.lists_name(name) == (self.mode == "allowlist") and self.mode != "no-network"

    def note(self, protocol: str, host: str, port: int | None, allowed: bool) -> None:
        key = (self.mode, protocol, host, port, allowed)
        if key not in self._log and len(self._log) >= _LOG_LIMIT:
            key = (self.mode, protocol, "(others)", None, allowed)
        if self.mode != "public":
            self._log[key] += 1

    def report(self) -> list[dict[str, object]]:
        fields = ("mode", "protocol", "host", "port", "allowed", "count")
        return [dict(zip(fields, (*key, count), strict=True)) for key, count in self._log.items()]
