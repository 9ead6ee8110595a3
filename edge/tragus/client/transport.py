"""The client's two channels to the daemon: the control socket, and UDP."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from tragus._support.datagrams import receive_with_timestamp
from tragus.client.message import Message, decode_message
from tragus.client.udp import bind_host_and_port, bind_udp_socket
from tragus.errors import InputError
from tragus.outputs.address import DEFAULT_UDP
from tragus.service.control_socket import NoDaemonError, find_default_socket, send_command
from tragus.service.subscribers import SUBSCRIBER_HOST

RECEIVE_TIMEOUT_S = 0.2
_SEND_TIMEOUT_S = 0.1  # only a blocked daemon leaves its queue full for this long
_MAX_DATAGRAM_BYTES = 8_192  # a longer one is truncated, and so invalid


class Transport:
    """A subscriber on a port of its own, which leaves the daemon's `udp` destinations to other programs.

    With `udp_address` it binds that instead. With neither argument it binds the default destination for as long as
    the default control socket is unreachable, as it is for a daemon that was started without `--control`.

    Attributes:
        status: Where messages are expected and why a subscription failed, for the log.
    """

    def __init__(self, control_path: str | os.PathLike[str] | None, udp_address: str | None) -> None:
        self.status = f"listening on {udp_address}"
        self._control_path = None if control_path is None else Path(control_path)
        self._should_subscribe = udp_address is None
        self._fallback_socket: socket.socket | None = None
        if udp_address is None:
            self._socket = bind_host_and_port(SUBSCRIBER_HOST, 0, RECEIVE_TIMEOUT_S)
            self.request_messages()
            return
        try:
            self._socket = bind_udp_socket(udp_address, RECEIVE_TIMEOUT_S)
        except OSError as error:
            raise InputError(
                f"cannot listen on {udp_address}: {error.strerror}; omit `udp` to subscribe through the control socket"
            ) from error

    @property
    def is_fallback_active(self) -> bool:
        """Whether the default destination is bound. A successful `request_messages` releases it."""
        return self._fallback_socket is not None

    def send_command(self, text: str) -> None:
        send_command(self._control_path or find_default_socket(), text, _SEND_TIMEOUT_S)

    def request_messages(self) -> None:
        """Subscribe, which is idempotent. Call it whenever no messages arrive, since the daemon may have restarted."""
        if not self._should_subscribe:
            return
        port = self._socket.getsockname()[1]
        try:
            self.send_command(f"subscribe {port}")
        except NoDaemonError as error:
            self.status = str(error)
            if self._control_path is None and self._fallback_socket is None:
                with suppress(OSError):  # another program has the port
                    self._fallback_socket = bind_udp_socket(DEFAULT_UDP, RECEIVE_TIMEOUT_S)
        else:
            self.status = f"subscribed with port {port}"
            self._close_fallback_socket()

    def receive_message(self) -> Message | None:
        """Return the next message, or None after an invalid datagram or `RECEIVE_TIMEOUT_S`."""
        try:
            return decode_message(*receive_with_timestamp(self._fallback_socket or self._socket, _MAX_DATAGRAM_BYTES))
        except TimeoutError:
            return None

    def close(self) -> None:
        self._close_fallback_socket()
        self._socket.close()

    def _close_fallback_socket(self) -> None:
        if self._fallback_socket:
            self._fallback_socket.close()
            self._fallback_socket = None
