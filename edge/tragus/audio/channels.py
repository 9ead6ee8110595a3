"""Selection of the microphones among the channels of a file, a pipe or a sound card."""

import logging
from dataclasses import dataclass

from tragus.errors import InputError, require
from tragus.framing import MAX_MICROPHONE_COUNT

log = logging.getLogger(__name__)

MAX_CHANNEL_COUNT = 64
PRESELECTED_COMMENT = "tragus: microphone order"  # marks a WAV file that Tragus saved after channel selection
_PRESELECTED_COMMENTS = (PRESELECTED_COMMENT, "tragus: left, right")  # versions up to 0.4 wrote the second

Channels = tuple[int, ...]  # zero-based channel indices in microphone order; of a pair, left first
Columns = slice | list[int]  # an index into axis 1 of a (samples, channels) array


@dataclass(frozen=True)
class ChannelSelection:
    """The requested channels, and the number of microphones that the geometry has."""

    channels: Channels | None = None
    swap: bool = False
    microphone_count: int = 2

    def resolve_columns(self, name: str, channel_count: int, comment: str = "") -> Columns:
        """Return the microphones' columns in the source `name`, whose header may have a `comment`."""
        default = tuple(range(self.microphone_count))
        if comment in _PRESELECTED_COMMENTS and channel_count == len(default):
            if self.swap or self.channels not in (None, default):
                log.info("%s was saved by Tragus in microphone order, so channels and swap are not applied again", name)
            return slice(None)

        found = "is mono" if channel_count == 1 else f"has {channel_count} channels"
        mismatch = f"{name} {found}, but the geometry has {len(default)} microphones"
        require(channel_count >= len(default), mismatch)
        if self.channels is None and channel_count > len(default):
            raise InputError(f"{mismatch}; select them with --channels, such as {','.join(map(str, default))}")
        channels = self.channels or default
        self.check_count()
        check_channels(channels, channel_count, f"{name} {found}: ")
        return _to_columns(channels[::-1] if self.swap else channels)

    def check_count(self) -> None:
        """Raise InputError unless `channels` and `swap` suit `microphone_count`, whatever the source."""
        count = self.microphone_count
        if self.channels is not None and len(self.channels) != count:
            raise InputError(
                f"channels has {len(self.channels)} entries, but the geometry has {count} microphones; "
                "give one channel index for each microphone, in the geometry's order"
            )
        require(
            not self.swap or count == 2, f"swap applies to a pair, not {count} microphones; reorder channels instead"
        )


def check_channels(channels: Channels, channel_count: int, prefix: str = "") -> None:
    """Raise InputError, starting with `prefix`, unless `channels` is a valid selection among `channel_count`."""
    valid_count = len(set(channels).intersection(range(channel_count)))
    require(
        2 <= len(channels) == valid_count <= MAX_MICROPHONE_COUNT,
        f"{prefix}channels must be at least two different indices from 0 to {channel_count - 1}, "
        f"and at most {MAX_MICROPHONE_COUNT}, not {list(channels)}",
    )


def describe_microphone(index: int, channels: Channels | None = None) -> str:
    """Name a microphone by its zero-based index in the geometry, and by the source's channel if that differs."""
    return f"microphone {index}" + (f" (channel {channels[index]})" if channels and channels[index] != index else "")


def _to_columns(channels: Channels) -> Columns:
    """Return a slice if `channels` are evenly spaced, because a slice selects without copying."""
    step = channels[1] - channels[0]
    stop = channels[-1] + step
    if tuple(channels) != tuple(range(channels[0], stop, step)):
        return list(channels)
    return slice(channels[0], stop if stop >= 0 else None, step)
