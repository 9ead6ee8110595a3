"""Delivery of the messages to local programs that have sent `subscribe`."""

import socket

from tragus.errors import InputError, require

SUBSCRIBER_HOST = "127.0.0.1"  # a command cannot direct the messages to another machine
_MAX_SUBSCRIBER_COUNT = 32


class Subscribers:
    """A connected UDP socket for each subscriber. It reports when the port has closed, which ends the subscription.

    Attributes:
        sockets: The sockets by destination port.
    """

    def __init__(self) -> None:
        self.sockets: dict[int, socket.socket] = {}

    def add_port(self, port: int) -> None:
        if port in self.sockets:
            return
        require(
            len(self.sockets) < _MAX_SUBSCRIBER_COUNT, f"there are {_MAX_SUBSCRIBER_COUNT} subscribers, the maximum"
        )
        try:
            sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
            sender.connect((SUBSCRIBER_HOST, port))
        except OSError as error:
            raise InputError(f"cannot send to port {port} of {SUBSCRIBER_HOST}: {error.strerror}") from error
        self.sockets[port] = sender

    def send_message(self, message: bytes) -> None:
        """Send `message` to every subscriber without blocking."""
        for port, sender in list(self.sockets.items()):
            try:
                sender.send(message)
            except BlockingIOError:
                pass
            except OSError:
                self.sockets.pop(port).close()

    def close(self) -> None:
        for sender in self.sockets.values():
            sender.close()
