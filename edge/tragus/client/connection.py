"""The public client: a receiver thread, the commands, and the search for a talker."""

import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from typing import Self

from msgspec.structs import replace

from tragus.client import history
from tragus.client.message import Message, create_timeout_message
from tragus.client.stream import MessageStream
from tragus.client.transport import RECEIVE_TIMEOUT_S, Transport
from tragus.errors import require
from tragus.estimate import Sector
from tragus.tracking.sectors import validate_sectors

log = logging.getLogger(__name__)

_DAEMON_TIMEOUT_S = 1.0  # a daemon that reads a pipe may be silent for 0.5 s
_MAX_CLOCK_DIFFERENCE_S = 86_400.0  # a time further from now is on another clock


class Client:
    """A connection to a running daemon. Iterate it, with `for` or `async for`, to get each `Message` from then on.

    A thread receives the messages and keeps the last minute. The daemon may start later, stop or restart: while it is
    absent, a message with `connected` false arrives every second. Any thread may call any method.

    Args:
        control: The daemon's control socket. The default is the service's.
        udp: A HOST:PORT that the daemon already sends to. By default the client subscribes through the control socket.

    Raises:
        InputError: `udp` cannot be bound, or a command has an invalid argument.
        NoDaemonError: A command cannot be delivered.
    """

    def __init__(self, control: str | os.PathLike[str] | None = None, *, udp: str | None = None) -> None:
        self._transport = Transport(control, udp)
        self._stream = MessageStream()
        self._last_received: Message | None = None
        self._is_closed = False
        self._thread = threading.Thread(target=self._receive_messages, name="tragus-client", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Message]:
        return self._stream.iterate_from(self._stream.end_index)

    def __aiter__(self) -> AsyncIterator[Message]:
        return self._stream.iterate_async_from(self._stream.end_index)

    def close(self) -> None:
        """Stop receiving, which ends every iteration. The commands that were sent stay in force."""
        self._is_closed = True
        self._thread.join()

    @property
    def latest(self) -> Message | None:
        """The newest message, for a loop that has its own rate; None before the first."""
        return self._stream.get_latest()

    def find_talker(self, start_time: float, end_time: float) -> history.Talker | None:
        """Return who spoke between two Unix times, preferring a talker who began then to one who never stopped.

        Return None if nobody spoke, or if the span is over a minute old or precedes the daemon's last restart.
        """
        now = time.time()
        require(
            now - _MAX_CLOCK_DIFFERENCE_S < start_time <= end_time < now + _MAX_CLOCK_DIFFERENCE_S,
            f"start_time and end_time must be ascending Unix times near {now:.0f}, not {start_time} and {end_time}",
        )
        messages = self._stream.list_messages()
        messages = [each for each in messages if each.connected and each.restart_count == messages[-1].restart_count]
        return history.find_talker(messages, start_time, end_time)

    def yaw(self, yaw_deg: float, time: float | None = None) -> None:
        """Report the device's heading in the room, left positive, as measured now or at the Unix time `time`."""
        self._send_words(f"yaw {yaw_deg}", time)

    def turn(self, left_deg: float) -> None:
        """Report that the yaw has just changed by `left_deg`."""
        self._send_words(f"turn {left_deg}")

    def mute(self, duration_s: float | None = None, *, name: str | None = None) -> None:
        """Report no talker for `duration_s`, or until `unmute`. Mutes of different names are independent."""
        self._send_words("mute", duration_s, _format_name(name))

    def unmute(self, *, name: str | None = None) -> None:
        """End the mute of that name, or the unnamed one."""
        self._send_words("unmute", _format_name(name))

    def unmute_all(self) -> None:
        """End every program's mute."""
        self._send_words("unmute all")

    def ignore(self, *sectors: Sector) -> None:
        """Add ignored sectors, each from one bearing leftward to another, such as (-60, -30)."""
        self._send_words("ignore", *_format_sectors(sectors))

    def unignore(self, *sectors: Sector) -> None:
        """Stop ignoring `sectors`, or every sector if none is given."""
        self._send_words("unignore", *_format_sectors(sectors))

    def lock(self, bearing_deg: float, duration_s: float | None = None) -> None:
        """Keep the target, and so the beam, on the talker at `bearing_deg` for `duration_s` or until `unlock`."""
        self._send_words(f"lock {bearing_deg}", duration_s)

    def unlock(self) -> None:
        """Let the target follow whoever talks again."""
        self._send_words("unlock")

    def _send_words(self, required: str, *optional: float | str | None) -> None:
        """Send the `required` words of a command, and those `optional` ones that are not None."""
        self._transport.send_command(" ".join([required, *(str(word) for word in optional if word is not None)]))

    def _receive_messages(self) -> None:
        deadline_s = time.monotonic() + _DAEMON_TIMEOUT_S
        request_s = time.monotonic() + RECEIVE_TIMEOUT_S
        with closing(self._stream), closing(self._transport):
            while not self._is_closed:
                message = self._transport.receive_message()
                now_s = time.monotonic()
                if message and self._accept_message(message):
                    deadline_s = now_s + _DAEMON_TIMEOUT_S
                    if not self._transport.is_fallback_active:
                        request_s = now_s + RECEIVE_TIMEOUT_S
                if now_s >= request_s:
                    request_s = now_s + RECEIVE_TIMEOUT_S
                    self._transport.request_messages()
                if now_s >= deadline_s:
                    deadline_s = now_s + _DAEMON_TIMEOUT_S
                    self._report_timeout()

    def _accept_message(self, message: Message) -> bool:
        """Append `message` with its `restart_count`, unless the network has duplicated or delayed it."""
        restart_count = 0
        if previous := self._last_received:
            has_restarted = message.seq <= previous.seq
            if self.latest is not previous:  # after a timeout, a new daemon may already have passed the old `seq`
                has_restarted |= message.time - message.t > previous.time
            elif has_restarted and message.time <= previous.time:
                return False
            restart_count = previous.restart_count + has_restarted
        self._last_received = replace(message, restart_count=restart_count)
        self._stream.append_message(self._last_received)
        return True

    def _report_timeout(self) -> None:
        if self.latest is self._last_received:
            log.warning("no message from the Tragus daemon for %g s (%s)", _DAEMON_TIMEOUT_S, self._transport.status)
        self._stream.append_message(create_timeout_message(self._last_received, time.time()))


def _format_name(name: str | None) -> str | None:
    return None if name is None else f"as {name}"


def _format_sectors(sectors: tuple[Sector, ...]) -> list[str]:
    return [f"{from_deg}:{to_deg}" for from_deg, to_deg in validate_sectors(sectors)]
