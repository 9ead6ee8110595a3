"""The web view's HTTP server: the page, the history at /history, and server-sent events at /events."""

import gzip
import ipaddress
import logging
import math
import socket
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from tragus.errors import InputError
from tragus.service.config import split_address
from tragus.tools.monitor.receiver import HISTORY_S, UdpReceiver, get_current_snapshot
from tragus.tools.monitor.snapshot import Snapshot
from tragus.tools.monitor.status import Status, describe_status

log = logging.getLogger(__name__)

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_FILES = {"/": _PAGE_DIRECTORY / "index.html"} | {f"/{file.name}": file for file in _PAGE_DIRECTORY.iterdir()}
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_MAX_CLIENT_COUNT = 16
_EVENT_INTERVAL_S = 0.064  # also without new messages, so that the page can tell a stopped daemon from a lost link


class _Event(msgspec.Struct):
    """A server-sent event. It never carries the history, whose transfer can outlast the page's timeout."""

    now_s: float  # on the clock of `Snapshot.arrival_s`
    snapshots: list[Snapshot]  # those since the previous event; in the first event, only the newest
    is_live: bool  # whether the newest snapshot is current
    status: Status
    address: str
    history_s: float = HISTORY_S


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, receiver: UdpReceiver) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.receiver = receiver
        self.client_slots = threading.BoundedSemaphore(_MAX_CLIENT_COUNT)
        super().__init__((host, port), _RequestHandler)

    def is_host_allowed(self, host_header: str) -> bool:
        """Reject a foreign host name on a loopback server, which indicates DNS rebinding."""
        if not ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback:
            return True
        try:
            host_name = urlsplit(f"//{host_header}").hostname or ""
            return host_name == "localhost" or ipaddress.ip_address(host_name).is_loopback
        except ValueError:
            return False

    def copy_history(self) -> list[Snapshot]:
        return list(self.receiver.history)  # atomic, so the receiver's thread cannot append meanwhile


class _RequestHandler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError):  # the client has disconnected
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not self.server.is_host_allowed(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif path in _FILES:
            self._send_headers(_CONTENT_TYPES[_FILES[path].suffix])
            self.wfile.write(_FILES[path].read_bytes())
        elif path == "/history":
            self._send_headers("application/json", is_gzipped=True)
            self.wfile.write(gzip.compress(msgspec.json.encode(self.server.copy_history())))
        elif path != "/events":
            self.send_error(HTTPStatus.NOT_FOUND)
        elif self.server.client_slots.acquire(blocking=False):
            try:
                self._stream_events()
            finally:
                self.server.client_slots.release()
        else:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)

    def log_message(self, *_: Any) -> None:
        """Suppress the log line for each request."""

    def _send_headers(self, content_type: str, *, is_gzipped: bool = False) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        if is_gzipped:
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Security-Policy", "default-src 'self'; img-src data:")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def _stream_events(self) -> None:
        self._send_headers("text/event-stream")
        address = self.server.receiver.address
        history = self.server.copy_history()
        unsent = history[-1:]
        while True:
            now_s = time.time()
            is_live = get_current_snapshot(history, now_s) is not None
            event = _Event(now_s, unsent, is_live, describe_status(history, now_s, address), address)
            self.wfile.write(b"data: %s\n\n" % msgspec.json.encode(event))
            sent_until_s = history[-1].arrival_s if history else -math.inf
            time.sleep(_EVENT_INTERVAL_S)
            history = self.server.copy_history()
            unsent = [snapshot for snapshot in history if snapshot.arrival_s > sent_until_s]


def run_web_view(receiver: UdpReceiver, address: str) -> None:
    """Serve the page on `address` (HOST:PORT), until interrupted."""
    try:
        server = _Server(*split_address(address), receiver)
    except OSError as error:
        raise InputError(f"cannot serve on {address}: {error.strerror}") from error
    threading.Thread(target=server.serve_forever, daemon=True).start()
    log.info("open http://%s/", address)
    while True:
        receiver.receive_message()
