"""A UDP receiver that keeps the last minute of the daemon's messages."""

import time
from collections import deque
from collections.abc import Sequence

from tragus._support.datagrams import receive_with_timestamp
from tragus.client.udp import bind_udp_socket
from tragus.errors import InputError
from tragus.tools.monitor.snapshot import Snapshot, parse_snapshot

HISTORY_S = 60.0
_MAX_CURRENT_AGE_S = 0.6
_RECEIVE_TIMEOUT_S = 0.2
_MAX_SNAPSHOT_COUNT = 2_000  # twice a minute of the daemon's messages; a replay sends much faster
_MAX_DATAGRAM_BYTES = 65_535


class UdpReceiver:
    """A socket that is bound to a unicast or multicast address.

    Attributes:
        address: HOST:PORT, as given.
        history: The snapshots of the last `HISTORY_S` seconds, oldest first.
    """

    def __init__(self, address: str) -> None:
        self.address = address
        self.history: deque[Snapshot] = deque(maxlen=_MAX_SNAPSHOT_COUNT)
        try:
            self._socket = bind_udp_socket(address, _RECEIVE_TIMEOUT_S)
        except OSError as error:
            raise InputError(
                f"cannot listen on {address}: {error.strerror}. If another program uses that port, "
                "add a second port to the daemon's `udp` list and pass it with --udp"
            ) from error

    def receive_message(self) -> None:
        """Wait up to `_RECEIVE_TIMEOUT_S` for one datagram, and update `history`."""
        try:
            datagram, arrival_s = receive_with_timestamp(self._socket, _MAX_DATAGRAM_BYTES)
        except TimeoutError:
            self._expire_history()
            return
        self._expire_history()
        if snapshot := parse_snapshot(datagram, arrival_s, self.history[-1] if self.history else None):
            self.history.append(snapshot)

    def close(self) -> None:
        self._socket.close()

    def _expire_history(self) -> None:
        now_s = time.time()
        if self.history and self.history[-1].arrival_s > now_s:  # the clock was set back
            self.history.clear()
        while self.history and self.history[0].arrival_s < now_s - HISTORY_S:
            self.history.popleft()


def get_current_snapshot(history: Sequence[Snapshot], now_s: float) -> Snapshot | None:
    """Return the newest snapshot, unless it is older than `_MAX_CURRENT_AGE_S`."""
    return history[-1] if history and now_s - history[-1].arrival_s <= _MAX_CURRENT_AGE_S else None
