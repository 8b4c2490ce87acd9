"""One module for each agent."""

from seatrial.agents.base import Agent, AgentRun, Workspace

__all__ = ["Agent", "AgentRun", "Workspace"]
