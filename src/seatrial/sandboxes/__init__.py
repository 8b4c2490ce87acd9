"""The `Sandbox` protocol, its providers, and images."""

from seatrial.sandboxes.base import ROOT, Provider, Sandbox
from seatrial.sandboxes.options import SandboxOptions, TimeLimit
from seatrial.sandboxes.output import ExecResult
from seatrial.sandboxes.providers import PROVIDER_NAMES, Providers
from seatrial.sandboxes.startup import await_health, start_sandbox

__all__ = [
    "PROVIDER_NAMES",
    "ROOT",
    "ExecResult",
    "Provider",
    "Providers",
    "Sandbox",
    "SandboxOptions",
    "TimeLimit",
    "await_health",
    "start_sandbox",
]
