"""The Unix datagram socket that carries control commands to the daemon."""

import os
import select
import socket
import threading
import time
from pathlib import Path

from tragus._support.datagrams import enable_timestamps, receive_with_timestamp
from tragus.errors import InputError, require
from tragus.service.commands import MAX_COMMAND_BYTES, parse_command

Datagram = tuple[str, float]  # the text, and the Unix time at which it was sent

_SYSTEM_SOCKET_PATH = Path("/run/tragus/control")
_MAX_PATH_BYTES = 107
_MAX_PENDING_COUNT = 256  # per block, so that a flood of commands cannot starve the audio
_DRAIN_INTERVAL_S = 0.025  # Linux may queue only 10 datagrams, and yaw reports arrive at up to 200 Hz
_QUEUE_LENGTH_PATH = Path("/proc/sys/net/unix/max_dgram_qlen")  # systemd raises it to 512


class NoDaemonError(InputError, ConnectionError):
    """A command could not be delivered to the daemon."""


def find_default_socket() -> Path:
    """Return the system service's socket, or the user service's if only that one exists."""
    user_path = Path(os.environ.get("XDG_RUNTIME_DIR", "/run"), "tragus/control")
    return user_path if os.path.lexists(user_path) and not os.path.lexists(_SYSTEM_SOCKET_PATH) else _SYSTEM_SOCKET_PATH


def send_command(path: Path, text: str, timeout_s: float = 1.0) -> None:
    """Validate the command `text`, and send it to the daemon at `path`. It blocks only while the queue is full."""
    parse_command(text, time.time())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(timeout_s)
        try:
            sender.sendto(os.fsencode(text), str(path))
        except OSError as error:
            raise NoDaemonError(f"no daemon accepts commands at {path}: {error.strerror or error}") from error


def check_socket_path(path: Path) -> None:
    """Validate `path` without binding it, because a running daemon may be using it."""
    prefix = f"cannot create the control socket {path}"
    require(len(bytes(path)) <= _MAX_PATH_BYTES, f"{prefix}: its path is over {_MAX_PATH_BYTES} bytes")
    require(path.is_socket() or not os.path.lexists(path), f"{prefix}: the path exists and is not a socket")
    is_writable = path.parent.is_dir() and os.access(path.parent, os.W_OK)
    require(is_writable, f"{prefix}: its directory does not exist or is read-only")


class ControlSocket:
    """The receiving end, open to the daemon's user and group. If the kernel's queue is short, a thread drains it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._socket = _bind_socket(path)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._pending: list[Datagram] = []
        self._lock = threading.Lock()
        self._is_closed = False
        self._thread = threading.Thread(target=self._drain_periodically, daemon=True)
        if _read_kernel_queue_length() < _MAX_PENDING_COUNT:
            self._thread.start()

    def receive_datagrams(self) -> list[Datagram]:
        """Return the datagrams that have arrived since the last call, in order and without blocking."""
        with self._lock:
            if self._poller.poll(0):  # false in most blocks, and cheaper than a BlockingIOError
                self._drain_socket()
            datagrams = self._pending
            self._pending = []
        return datagrams

    def close(self) -> None:
        self._is_closed = True
        self._path.unlink(missing_ok=True)
        self._socket.shutdown(socket.SHUT_RD)  # wakes the thread
        if self._thread.is_alive():
            self._thread.join()
        self._socket.close()

    def _drain_periodically(self) -> None:
        while select.select([self._socket], [], []) and not self._is_closed:
            time.sleep(_DRAIN_INTERVAL_S)  # a wake-up for each datagram would cost more than the localizer does
            with self._lock:
                self._drain_socket()

    def _drain_socket(self) -> None:
        while len(self._pending) < _MAX_PENDING_COUNT and not self._is_closed:
            try:
                data, send_time = receive_with_timestamp(self._socket, MAX_COMMAND_BYTES + 1)
            except BlockingIOError:
                return
            self._pending.append((data.decode(errors="replace"), send_time))


def _bind_socket(path: Path) -> socket.socket:
    receiver = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        enable_timestamps(receiver)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            if path.is_socket() and probe.connect_ex(str(path)):
                path.unlink()  # left by a daemon that was killed
        receiver.bind(str(path))
        path.chmod(0o660)
    except OSError as error:
        receiver.close()
        raise InputError(f"cannot create the control socket {path}: {error.strerror or error}") from error
    return receiver


def _read_kernel_queue_length() -> int:
    try:
        return int(_QUEUE_LENGTH_PATH.read_text())
    except OSError:
        return 0
