"""The estimate for each block, and the JSON message that carries it."""

import math
from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from msgspec import UNSET, Struct, UnsetType, json

if TYPE_CHECKING:
    from numpy import ndarray
else:
    ndarray = Any  # clients do not load NumPy, and `help` evaluates the annotations

Sector = tuple[float, float]  # bearings from the first, leftward to the second


class State(StrEnum):
    """Whether Tragus is listening, or why it is not. docs/outputs.md explains each."""

    LISTENING = "listening"
    STARTING = "starting"
    OVERRUN = "overrun"
    MUTED = "muted"
    NO_DEVICE = "no device"
    STALLED = "stalled"
    NO_SIGNAL = "no signal"
    LEFT_DEAD = "left channel dead"
    RIGHT_DEAD = "right channel dead"
    IDENTICAL = "identical channels"
    COPIED = "one channel copied"
    INVERTED = "one channel inverted"
    LEFT_NOISY = "left channel noisy"
    RIGHT_NOISY = "right channel noisy"
    LEFT_LATE = "left channel late"
    RIGHT_LATE = "right channel late"
    UNRELATED = "unrelated channels"
    TOO_NARROW = "spacing too small"
    TOO_WIDE = "spacing too large"


# These are structs because frozen dataclasses take several times as long to make and to encode. They form
# no cycles, so the garbage collector need not know of them.
class Source(Struct, gc=False, frozen=True, omit_defaults=True):
    """Somebody who is talking now.

    Attributes:
        id: From 1. It belongs to a bearing in the room, and outlasts pauses and turns of the head.
        azimuth_deg: Against the device's own ahead, left positive.
        confidence: The probability that the direction is right to within 10 degrees.
        elevation_deg: Up is positive. Only a 3-D model or an array that is not flat gives one.
        bearing_deg: The direction in the room's frame, which is the azimuth plus the yaw.
        behind: The probability of being behind the microphones' axis; 0.5 without evidence.
    """

    id: int
    azimuth_deg: float
    confidence: float
    elevation_deg: float | None = None
    bearing_deg: float = math.nan  # the tracker always gives these two
    behind: float = math.nan


class Utterance(Struct, gc=False, frozen=True, omit_defaults=True):
    """The newest speech segment of one talker, averaged over its length. It tells where a wake word came from.

    Attributes:
        id: The talker's, as in `Source`.
        start: When it began, on the clock of `Estimate.t`.
        end: When it ended, or None while it goes on.
        confidence: The probability that the direction is right to within 10 degrees.
        bearing_deg: The direction in the room's frame.
        azimuth_deg: That bearing against where the device faces now.
        elevation_deg: Only a 3-D model or an array that is not flat gives one.
    """

    id: int
    start: float
    end: float | None
    confidence: float
    bearing_deg: float
    azimuth_deg: float
    elevation_deg: float | None = None


class Estimate(Struct, gc=False, frozen=True):
    """The result for one block. Angles are degrees, with 0 ahead and left positive.

    Attributes:
        seq: Counts estimates from 0.
        t: Seconds of audio up to the newest sample used.
        sources: Those talking now, strongest first.
        state: `State.LISTENING`, or why there is no angle.
        probabilities: If asked for, of the main talker being at each of `Localizer.azimuths_deg`.
        spatial: The geometry measures elevations.
        utterance: The newest speech segment, kept until the next begins.
        target_deg: The one steady azimuth to steer to. It holds in silence, and moves against the head's turns.
        target_elevation_deg: The target's elevation, if `spatial`.
        yaw_deg: Where the device faces in the room, as last reported.
        ignored: The sectors of the room whose talkers are left out.
        own_voice: The enrolled voice is active.
        full_circle: The microphones tell front from back, so no azimuth has a mirror image.
        failed_channels: The microphones that are left out, by their index.
        mount_deg: The azimuth that the microphones' broadside faces, about which mirror images are reflected.
        audio: If asked for, this block's steered audio: int16 (1024,) at 16 kHz. It is never in the message.
    """

    seq: int
    t: float
    sources: tuple[Source, ...] = ()
    state: State = State.LISTENING
    probabilities: tuple[float, ...] | None = None
    spatial: bool = False
    utterance: Utterance | None = None
    target_deg: float = 0.0
    target_elevation_deg: float | None = None
    yaw_deg: float = 0.0
    ignored: tuple[Sector, ...] = ()
    own_voice: bool = False
    full_circle: bool = False
    failed_channels: tuple[int, ...] = ()
    mount_deg: float = 0.0
    audio: ndarray | None = None

    @property
    def speech(self) -> bool:
        """Somebody is talking now."""
        return bool(self.sources)

    @property
    def azimuth_deg(self) -> float | None:
        """The main talker, against the device's own ahead; None without speech."""
        return self.sources[0].azimuth_deg if self.sources else None

    @property
    def elevation_deg(self) -> float | None:
        """The main talker's height above the horizon; None without speech or unless `spatial`."""
        return self.sources[0].elevation_deg if self.sources else None

    @property
    def bearing_deg(self) -> float | None:
        """The main talker's direction in the room's frame; None without speech."""
        return self.sources[0].bearing_deg if self.sources else None

    @property
    def behind(self) -> float:
        """The probability that the main talker is behind the microphones' axis; 0.5 without evidence."""
        return self.sources[0].behind if self.sources else 0.5

    @property
    def confidence(self) -> float:
        """The probability that the main talker's direction is right to within 10 degrees; 0 without speech."""
        return self.sources[0].confidence if self.sources else 0.0

    def to_json(
        self,
        time: float | UnsetType = UNSET,
        faults: Mapping[State, int] | UnsetType = UNSET,
        file: str | UnsetType = UNSET,
    ) -> bytes:
        """The message. The daemon adds the `time` and its `faults`, and a replay of several files the `file`."""
        main = self.sources[0] if self.sources else _NO_SOURCE
        message = _Message(
            _MESSAGE_VERSION,
            self.seq,
            self.t,
            main is not _NO_SOURCE,
            main.azimuth_deg,
            main.elevation_deg if self.spatial else UNSET,
            main.confidence,
            self.sources,
            self.state,
            main.bearing_deg,
            main.behind,
            self.yaw_deg,
            self.target_deg,
            self.target_elevation_deg if self.spatial else UNSET,
            self.utterance,
            self.own_voice,
            self.ignored or UNSET,
            self.full_circle or UNSET,
            self.failed_channels or UNSET,
            self.mount_deg or UNSET,
            time,
            faults,
            file,
            self.probabilities or UNSET,
        )
        return json.encode(message)


_MESSAGE_VERSION = 1
_NO_SOURCE = Source(id=0, azimuth_deg=math.nan, confidence=0.0, behind=0.5)  # JSON writes NaN as null


class _Message(Struct, gc=False):
    """The fields in the order that they are sent. What is unset is left out."""

    v: int
    seq: int
    t: float
    speech: bool
    azimuth_deg: float
    elevation_deg: float | UnsetType | None
    confidence: float
    sources: tuple[Source, ...]
    state: State
    bearing_deg: float
    behind: float
    yaw_deg: float
    target_deg: float
    target_elevation_deg: float | UnsetType | None
    utterance: Utterance | None
    own_voice: bool
    ignored: tuple[Sector, ...] | UnsetType
    full_circle: bool | UnsetType
    failed_channels: tuple[int, ...] | UnsetType
    mount_deg: float | UnsetType
    time: float | UnsetType
    faults: Mapping[State, int] | UnsetType
    file: str | UnsetType
    probabilities: tuple[float, ...] | UnsetType
