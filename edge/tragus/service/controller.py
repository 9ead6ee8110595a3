"""Conversion of control commands from any number of clients into events for one localizer."""

import logging
import math
import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from tragus._support.logs import Throttle
from tragus.errors import InputError, require
from tragus.estimate import Sector
from tragus.service import commands
from tragus.service.control_events import (
    ControlEvent,
    IgnoreEvent,
    LockEvent,
    MuteEvent,
    UnlockEvent,
    YawDeltaEvent,
    YawEvent,
)
from tragus.service.control_socket import Datagram
from tragus.service.subscribers import Subscribers
from tragus.tracking import sectors

log = logging.getLogger(__name__)

_MAX_MUTE_COUNT = 64


class Controller:
    """The state that commands accumulate: each client's mute, the ignored sectors, and the subscribers.

    Attributes:
        muted: At least one mute is active, so `process_datagrams` must run at every block to let it expire.
        subscribers: The local programs that have asked for the messages.
    """

    def __init__(self, ignored: tuple[Sector, ...] = (), clock: Callable[[], float] = time.monotonic) -> None:
        self.muted = False
        self.subscribers = Subscribers()
        self._ignored = ignored
        self._clock = clock
        self._mute_deadlines: dict[str, float] = {}  # by client name
        self._rejection_throttle = Throttle()
        self._last_yaw_unix_time = -math.inf
        self._last_yaw_t = 0.0

    def process_datagrams(
        self, datagrams: Iterable[Datagram], convert_unix_time: Callable[[float], float]
    ) -> list[ControlEvent]:
        """Return the events that result from `datagrams` and from expired mutes. Invalid commands are logged."""
        events = []
        for text, send_time in datagrams:
            try:
                if event := self._execute_command(commands.parse_command(text, send_time), convert_unix_time):
                    events.append(event)
            except InputError as error:
                if self._rejection_throttle.is_due():
                    log.warning("%s (%d rejected so far)", error, self._rejection_throttle.count)
        if self._mute_deadlines:
            now = self._clock()
            self._mute_deadlines = {name: deadline for name, deadline in self._mute_deadlines.items() if deadline > now}
        if self.muted != bool(self._mute_deadlines):
            self.muted = not self.muted
            events.append(MuteEvent(self.muted))
        return events

    def close(self) -> None:
        self.subscribers.close()

    def _execute_command(
        self, command: commands.Command, convert_unix_time: Callable[[float], float]
    ) -> ControlEvent | None:
        match command:
            case YawEvent(t=unix_time) | YawDeltaEvent(t=unix_time):
                t = convert_unix_time(unix_time)
                if unix_time >= self._last_yaw_unix_time:  # jitter of the clock offset must not reorder reports
                    t = max(t, self._last_yaw_t)
                self._last_yaw_unix_time = unix_time
                self._last_yaw_t = t
                return replace(command, t=t)
            case LockEvent() | UnlockEvent():
                return command
            case commands.SubscribeCommand():
                self.subscribers.add_port(command.port)
            case commands.MuteCommand():
                self._add_mute(command)
            case commands.UnmuteCommand(name=None):
                self._mute_deadlines.clear()
            case commands.UnmuteCommand(name=str(name)):
                self._mute_deadlines.pop(name, None)
            case commands.IgnoreCommand():
                return self._set_ignored(dict.fromkeys(self._ignored + command.sectors))
            case commands.UnignoreCommand():
                removed = set(command.sectors or self._ignored)
                require(removed <= set(self._ignored), f"unignore takes only ignored sectors: {list(self._ignored)}")
                return self._set_ignored(sector for sector in self._ignored if sector not in removed)
        return None

    def _add_mute(self, command: commands.MuteCommand) -> None:
        has_capacity = command.name in self._mute_deadlines or len(self._mute_deadlines) < _MAX_MUTE_COUNT
        require(has_capacity, f"{_MAX_MUTE_COUNT} named mutes are active, which is the maximum; `unmute all` ends them")
        deadline = self._clock() + command.duration_s
        if not command.name:  # clients share the unnamed mute, so it is never shortened
            deadline = max(deadline, self._mute_deadlines.get("", -math.inf))
        self._mute_deadlines[command.name] = deadline

    def _set_ignored(self, ignored: Iterable[Sector]) -> IgnoreEvent:
        self._ignored = sectors.validate_sectors(ignored)
        return IgnoreEvent(self._ignored)
