"""Talk to model endpoints, and count what they use."""

from seatrial.models.chat import Conversation, Reply, Tool, ToolCall
from seatrial.models.client import ChatClient, RetryPolicy
from seatrial.models.endpoint import Endpoint, resolve_endpoint
from seatrial.models.usage import Usage

__all__ = [
    "ChatClient",
    "Conversation",
    "Endpoint",
    "Reply",
    "RetryPolicy",
    "Tool",
    "ToolCall",
    "Usage",
    "resolve_endpoint",
]
