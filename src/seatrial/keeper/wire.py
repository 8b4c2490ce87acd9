"""Messages between the runner and the keeper: one JSON packet, with open descriptors beside it."""

import json
import os
import socket
from collections.abc import Sequence
from typing import Any

PACKET_LIMIT = 200 * 1024
Message = dict[str, Any]


def send(peer: socket.socket, message: Message, descriptors: Sequence[int] = ()) -> None:
    socket.send_fds(peer, [json.dumps(message).encode()], descriptors)


def receive(peer: socket.socket) -> tuple[Message | None, list[int]]:
    """The message is None once the peer has hung up."""
    try:
        packet, descriptors, _, _ = socket.recv_fds(peer, PACKET_LIMIT, 8)
    except ConnectionResetError:
        return None, []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return (json.loads(packet) if packet else None), descriptors
