"""Non-blocking transports that reconnect in the background: the base classes, and UDP."""

import fcntl
import logging
import math
import os
import socket
import sys
import termios
import threading
from abc import ABC, abstractmethod
from typing import Any

log = logging.getLogger(__name__)

_RETRY_INTERVAL_S = 0.5
_FIRST_CONNECT_TIMEOUT_S = 0.3  # so that a receiver that is already listening gets the first message


class Link(ABC):
    """A transport that connects on a background thread, and drops any message that cannot be sent immediately."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._connection: Any = None
        self._closed = threading.Event()
        self._connect_attempted = threading.Event()
        self._is_down = False
        self._start_connecting(delay_s=0)
        self._connect_attempted.wait(_FIRST_CONNECT_TIMEOUT_S)

    def send_message(self, message: bytes) -> None:
        connection = self._connection
        if connection is None:
            return
        try:
            self._write_message(connection, message)
        except BlockingIOError:
            pass
        except (OSError, termios.error) as error:
            self._connection = None
            connection.close()
            self._report_failure(error)
            self._start_connecting(_RETRY_INTERVAL_S)
        else:
            if self._is_down:
                self._is_down = False
                log.info("sending to %s again", self._name)

    def close(self) -> None:
        self._closed.set()
        if self._connection:
            self._connection.close()

    @abstractmethod
    def _open_connection(self) -> Any:
        """Return a non-blocking socket or serial port."""

    @abstractmethod
    def _write_message(self, connection: Any, message: bytes) -> None:
        """Write `message` to a `connection` that `_open_connection` returned."""

    def _start_connecting(self, delay_s: float) -> None:
        threading.Thread(target=self._connect_with_retries, args=(delay_s,), daemon=True).start()

    def _connect_with_retries(self, delay_s: float) -> None:
        while not self._closed.wait(delay_s):
            try:
                self._connection = self._open_connection()
                return
            except (OSError, ValueError, termios.error) as error:  # pyserial raises all three
                self._report_failure(error)
                delay_s = _RETRY_INTERVAL_S
            finally:
                self._connect_attempted.set()

    def _report_failure(self, error: Exception) -> None:
        if not self._is_down:
            log.warning("cannot send to %s (retrying every %g s): %s", self._name, _RETRY_INTERVAL_S, error)
        self._is_down = True


def query_byte_count(descriptor: int, request: int) -> int:
    """Return the length of the kernel's queue that the ioctl `request` selects."""
    return int.from_bytes(fcntl.ioctl(descriptor, request, bytes(4)), sys.byteorder)


def resolve_udp_address(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """Return the family and the socket address. IPv4 is preferred, since most receivers bind only to that."""
    family, *_, socket_address = min(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM))
    return family, socket_address


class UdpLink(Link):
    """A UDP sender. Multicast keeps the default hop limit of 1, so it stays on the local network."""

    def __init__(self, host: str, port: int) -> None:
        self._address = host, port
        super().__init__(f"UDP port {port} of {host}")

    def _open_connection(self) -> socket.socket:
        family, self._destination = resolve_udp_address(*self._address)
        return socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)

    def _write_message(self, connection: socket.socket, message: bytes) -> None:
        connection.sendto(message, self._destination)  # unconnected, so an absent receiver is not an error


class StreamLink(Link):
    """A byte stream. Subclasses check its output queue periodically, so that stale messages do not accumulate."""

    _CHECK_INTERVAL_S = 0.5  # bytes that stay queued for a whole interval indicate a stalled reader

    def __init__(self, name: str) -> None:
        self._unsent_tail = b""
        self._next_check_s = -math.inf
        self._bytes_since_check = 0
        super().__init__(name)

    def _write_without_interleaving(self, descriptor: int, message: bytes) -> None:
        """Finish a partially written message first, and drop `message` if that is not yet possible."""
        if self._unsent_tail:
            written_count = os.write(descriptor, self._unsent_tail)
            self._unsent_tail = self._unsent_tail[written_count:]
        if not self._unsent_tail:
            written_count = os.write(descriptor, message)
            self._unsent_tail = message[written_count:]
            self._bytes_since_check += len(message)

    def _schedule_check(self, now_s: float) -> None:
        self._next_check_s = now_s + self._CHECK_INTERVAL_S
        self._bytes_since_check = 0
