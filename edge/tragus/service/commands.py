"""The parser of the control commands, which docs/control.md specifies."""

import math

from msgspec import Struct

from tragus.errors import InputError
from tragus.estimate import Sector
from tragus.service.control_events import LockEvent, UnlockEvent, YawDeltaEvent, YawEvent
from tragus.tracking.sectors import validate_sectors

MAX_COMMAND_BYTES = 1_024
_MAX_TIMESTAMP_AGE_S = 10.0
_MAX_TIMESTAMP_LEAD_S = 1.0
_USAGE = (
    "yaw DEG [UNIX_TIME], turn DEG (up to 360), mute [SECONDS] [as NAME], unmute [as NAME], unmute all, "
    "ignore FROM:TO..., unignore [FROM:TO...], lock BEARING_DEG [SECONDS] (over 0), unlock and subscribe PORT"
)


class MuteCommand(Struct, frozen=True):
    duration_s: float
    name: str = ""


class UnmuteCommand(Struct, frozen=True):
    name: str | None = ""  # None ends every mute


class IgnoreCommand(Struct, frozen=True):
    sectors: tuple[Sector, ...]


class UnignoreCommand(Struct, frozen=True):
    sectors: tuple[Sector, ...]  # empty removes every sector


class SubscribeCommand(Struct, frozen=True):
    port: int


Command = (
    YawEvent
    | YawDeltaEvent
    | MuteCommand
    | UnmuteCommand
    | IgnoreCommand
    | UnignoreCommand
    | LockEvent
    | UnlockEvent
    | SubscribeCommand
)


def parse_command(text: str, send_time: float) -> Command:
    """Parse one datagram. The `t` of a yaw or a turn is still a Unix time: its own timestamp, or else `send_time`."""
    if len(text) > MAX_COMMAND_BYTES:
        raise InputError(f"a command has {len(text)} bytes; the maximum is {MAX_COMMAND_BYTES}")
    try:
        return _match_command(text.split(), send_time)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{text[:40]!r} is not a command; the commands are {_USAGE}") from None


def _match_command(words: list[str], send_time: float) -> Command:
    match words:
        case ["yaw", degrees] if math.isfinite(float(degrees)):
            return YawEvent(float(degrees), send_time)
        case ["yaw", degrees, timestamp] if math.isfinite(float(degrees)):
            return YawEvent(float(degrees), _validate_timestamp(float(timestamp), send_time))
        case ["turn", degrees] if abs(float(degrees)) <= 360:
            return YawDeltaEvent(float(degrees), send_time)
        case ["mute"]:
            return MuteCommand(math.inf)
        case ["mute", "as", name]:
            return MuteCommand(math.inf, name)
        case ["mute", seconds] if float(seconds) >= 0:
            return MuteCommand(float(seconds))
        case ["mute", seconds, "as", name] if float(seconds) >= 0:
            return MuteCommand(float(seconds), name)
        case ["unmute"]:
            return UnmuteCommand()
        case ["unmute", "as", name]:
            return UnmuteCommand(name)
        case ["unmute", "all"]:
            return UnmuteCommand(None)
        case ["ignore", *sector_texts] if sector_texts:
            return IgnoreCommand(_parse_sectors(sector_texts))
        case ["unignore", *sector_texts]:
            return UnignoreCommand(_parse_sectors(sector_texts))
        case ["lock", degrees] if math.isfinite(float(degrees)):
            return LockEvent(float(degrees))
        case ["lock", degrees, seconds] if math.isfinite(float(degrees)) and 0 < float(seconds) < math.inf:
            return LockEvent(float(degrees), float(seconds))
        case ["unlock"]:
            return UnlockEvent()
        case ["subscribe", port] if 0 < int(port) < 2**16:
            return SubscribeCommand(int(port))
    raise ValueError(words)


def _validate_timestamp(timestamp: float, send_time: float) -> float:
    """Reject a `timestamp` from another clock or in another unit, which would corrupt every bearing."""
    if not send_time - _MAX_TIMESTAMP_AGE_S <= timestamp <= send_time + _MAX_TIMESTAMP_LEAD_S:
        raise InputError(
            f"a yaw has the timestamp {timestamp:.3f}, but the Unix time is {send_time:.3f}; "
            "give it in seconds on this machine's clock, or omit it"
        )
    return min(timestamp, send_time)


def _parse_sectors(texts: list[str]) -> tuple[Sector, ...]:
    bounds = [text.split(":") for text in texts]
    return validate_sectors([(float(from_deg), float(to_deg)) for from_deg, to_deg in bounds])
