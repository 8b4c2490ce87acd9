"""An agent that does nothing. A sound task fails it."""

from seatrial import __version__
from seatrial.agents.base import AgentRun


class NopAgent:
    name = "nop"
    version = __version__

    async def run(self, run: AgentRun) -> None:
        pass
