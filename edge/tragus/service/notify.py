"""The sd_notify protocol. Outside systemd nothing is sent."""

import os
import socket
import time
from contextlib import suppress

_DEFAULT_WATCHDOG_US = 10**7
_KEEPALIVES_PER_TIMEOUT = 4


class SystemdNotifier:
    """A non-blocking sender to `address`, which comes from `NOTIFY_SOCKET` and is empty outside systemd."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self.address = "\0" + address[1:] if address.startswith("@") else address  # @ marks an abstract socket
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        timeout_s = int(os.environ.get("WATCHDOG_USEC", _DEFAULT_WATCHDOG_US)) / 1e6
        self._keepalive_interval_s = timeout_s / _KEEPALIVES_PER_TIMEOUT
        self._next_keepalive_time = 0.0

    def send_notification(self, text: str) -> None:
        if self.address:
            with suppress(OSError):
                self._socket.sendto(text.encode(), self.address)

    def send_keepalive(self) -> None:
        """Reset systemd's watchdog, unless that was done within the keepalive interval."""
        if (now := time.monotonic()) >= self._next_keepalive_time:
            self._next_keepalive_time = now + self._keepalive_interval_s
            self.send_notification("WATCHDOG=1")

    def close(self) -> None:
        self.send_notification("STOPPING=1")
        self._socket.close()
