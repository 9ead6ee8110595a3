"""A TCP client that stops writing while its reader is stalled."""

import os
import re
import socket
import termios
import time
from contextlib import suppress
from pathlib import Path

from tragus.outputs.links import StreamLink, query_byte_count

_CONNECT_TIMEOUT_S = 2.0
_DEAD_PEER_TIMEOUT_MS = 5_000
_SEND_BUFFER_BYTES = 4_096
_SIOCOUTQ = termios.TIOCOUTQ  # bytes that are not yet acknowledged
_SIOCOUTQNSD = 0x894B  # those of them that are not yet transmitted; from linux/sockios.h
_SOCKET_TABLES: tuple[Path, ...] = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"  # the state's code in those tables


class TcpLink(StreamLink):
    """Queued bytes cannot be withdrawn, so new messages are dropped until a stalled reader has caught up."""

    _CHECK_INTERVAL_S = 1.0  # reading a socket table takes milliseconds

    def __init__(self, host: str, port: int) -> None:
        self._address = host, port
        self._is_stalled = False
        super().__init__(f"TCP port {port} of {host}")

    def _open_connection(self) -> socket.socket:
        connection = socket.create_connection(self._address, _CONNECT_TIMEOUT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        connection.setblocking(False)
        self._unsent_tail = b""
        self._is_stalled = False
        self._socket_tables = _SOCKET_TABLES
        return connection

    def _write_message(self, connection: socket.socket, message: bytes) -> None:
        now_s = time.monotonic()
        if now_s > self._next_check_s:
            self._is_stalled = self._check_for_stall(connection)
            self._schedule_check(now_s)
        if not self._is_stalled:
            self._write_without_interleaving(connection.fileno(), message)

    def _check_for_stall(self, connection: socket.socket) -> bool:
        """Return whether bytes from before the previous check are still unread, and update the peer's timeout."""
        if error_number := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise ConnectionError(error_number, os.strerror(error_number))
        queued_count = query_byte_count(connection.fileno(), _SIOCOUTQ)
        # A peer that has acknowledged everything transmitted is alive, with a full receive buffer. Timing it out
        # would only fill the buffer of another connection in its accept queue with stale messages.
        is_window_closed = 0 < queued_count == query_byte_count(connection.fileno(), _SIOCOUTQNSD)
        timeout_ms = 0 if is_window_closed else _DEAD_PEER_TIMEOUT_MS
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
        return queued_count + self._read_peer_queue_size(connection) > self._bytes_since_check

    def _read_peer_queue_size(self, connection: socket.socket) -> int:
        """Return the bytes in the receive queue of a peer on this machine, or 0 for any other peer."""
        own_host, own_port, *_ = connection.getsockname()
        peer_host, peer_port, *_ = connection.getpeername()
        if peer_host != own_host and not peer_host.startswith("127."):
            return 0
        pattern = re.compile(rf":{peer_port:04X} \w+:{own_port:04X} {_ESTABLISHED} \w+:(\w+)")
        for table_path in self._socket_tables:  # a dual-stack listener's IPv4 connections are in tcp6
            with suppress(OSError):
                if match := pattern.search(table_path.read_text()):
                    self._socket_tables = (table_path,)
                    return int(match[1], 16)
        return 0
