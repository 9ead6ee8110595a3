"""What both views draw for one message: its validated fields, converted to bearings."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from tragus.estimate import Sector
from tragus.geometry import wrap_deg

_MAX_MIRRORED_WIDTH_DEG = 90.0  # the tracker also ignores the mirror image of a sector up to this width
_MIN_AMBIGUOUS_PROBABILITY = 0.1  # of both front and back

_Id = Annotated[int, Meta(ge=0, le=2**53)]
_Angle = Annotated[float, Meta(ge=-720, le=720)]
_Probability = Annotated[float, Meta(ge=0, le=1)]
_StateName = Annotated[str, Meta(pattern=r"\A[a-z ]{1,40}\Z")]  # not `State`, since a newer daemon may have more


class _Source(Struct):
    id: _Id
    azimuth_deg: _Angle
    confidence: _Probability
    elevation_deg: _Angle | None = None
    behind: _Probability | None = None


class Utterance(Struct):
    """The talker's id, the mean bearing and the confidence of the newest utterance."""

    id: _Id
    bearing_deg: _Angle
    confidence: _Probability


class _Message(Struct):
    """The schema of a datagram, which any program can send. The defaults cover older daemons."""

    sources: Annotated[tuple[_Source, ...], Meta(max_length=8)]
    seq: _Id = 0
    t: Annotated[float, Meta(ge=0)] = 0.0
    state: _StateName = "listening"
    yaw_deg: float = 0.0
    mount_deg: _Angle = 0.0
    target_deg: _Angle | None = None
    utterance: Utterance | None = None
    ignored: Annotated[tuple[Sector, ...], Meta(max_length=64)] = ()
    own_voice: bool = False
    full_circle: bool = False
    failed_channels: Annotated[tuple[Annotated[int, Meta(ge=0, le=255)], ...], Meta(max_length=64)] = ()


class Talker(Struct, omit_defaults=True):
    """An active source. `mirror_deg` is the bearing of its mirror image, while front and back are ambiguous."""

    id: int
    azimuth_deg: float
    bearing_deg: float
    confidence: float
    elevation_deg: float | None = None
    mirror_deg: float | None = None


class Snapshot(Struct):
    """One message, with every angle within -180 < angle <= 180.

    Attributes:
        arrival_s: The Unix time at which the message arrived.
        run_start_s: The Unix time at which its daemon started. Talker ids are comparable only within one run.
        target_bearing_deg: The target in the world frame.
        mirrored: The mirror images of those `ignored` sectors that the tracker also applies in mirror image.
    """

    arrival_s: float
    run_start_s: float
    seq: int
    state: str
    talkers: tuple[Talker, ...]
    yaw_deg: float
    target_bearing_deg: float | None
    utterance: Utterance | None
    ignored: tuple[Sector, ...]
    mirrored: tuple[Sector, ...]
    own_voice: bool
    failed_channels: tuple[int, ...]


def parse_snapshot(datagram: bytes, arrival_s: float, previous: Snapshot | None = None) -> Snapshot | None:
    """Parse `datagram`, or return None if it is not a valid message. `previous` is the last one received."""
    try:
        message = msgspec.json.decode(datagram, type=_Message)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    yaw_deg = wrap_deg(message.yaw_deg)
    ignored = tuple((wrap_deg(from_deg), wrap_deg(to_deg)) for from_deg, to_deg in message.ignored)
    # A direction and its mirror image across the microphones' axis have bearings that add up to this.
    mirror_sum_deg = None if message.full_circle else 2 * (yaw_deg + message.mount_deg) + 180
    return Snapshot(
        arrival_s=arrival_s,
        run_start_s=_estimate_run_start(message, arrival_s, previous),
        seq=message.seq,
        state=message.state,
        talkers=tuple(_convert_source(source, yaw_deg, mirror_sum_deg) for source in message.sources),
        yaw_deg=yaw_deg,
        target_bearing_deg=None if message.target_deg is None else wrap_deg(message.target_deg + yaw_deg),
        utterance=message.utterance,
        ignored=ignored,
        mirrored=() if mirror_sum_deg is None else _mirror_sectors(ignored, mirror_sum_deg),
        own_voice=message.own_voice,
        failed_channels=message.failed_channels,
    )


def _estimate_run_start(message: _Message, arrival_s: float, previous: Snapshot | None) -> float:
    if previous is None:
        return arrival_s - message.t
    has_restarted = message.seq < previous.seq
    return arrival_s if has_restarted else previous.run_start_s


def _convert_source(source: _Source, yaw_deg: float, mirror_sum_deg: float | None) -> Talker:
    bearing_deg = wrap_deg(source.azimuth_deg + yaw_deg)
    talker = Talker(source.id, source.azimuth_deg, bearing_deg, source.confidence, source.elevation_deg)
    is_ambiguous = source.behind is not None and min(source.behind, 1 - source.behind) > _MIN_AMBIGUOUS_PROBABILITY
    if is_ambiguous and mirror_sum_deg is not None:
        talker.mirror_deg = wrap_deg(mirror_sum_deg - bearing_deg)
    return talker


def _mirror_sectors(sectors: tuple[Sector, ...], mirror_sum_deg: float) -> tuple[Sector, ...]:
    return tuple(
        (wrap_deg(mirror_sum_deg - to_deg), wrap_deg(mirror_sum_deg - from_deg))
        for from_deg, to_deg in sectors
        if (to_deg - from_deg) % 360 <= _MAX_MIRRORED_WIDTH_DEG
    )
