"""A localizer's inputs other than audio. The daemon applies and records them, and `replay` applies them again.

The tags and the encoded field names are the format of a recorded run's `events.jsonl`.
"""

from typing import TYPE_CHECKING

from msgspec import Struct, field

from tragus.estimate import Sector

if TYPE_CHECKING:
    from tragus.localizer import Localizer


class YawEvent(Struct, frozen=True, tag="yaw"):
    yaw_deg: float
    t: float  # on the clock of `Estimate.t`

    def apply_to(self, localizer: "Localizer") -> None:
        localizer.yaw(self.yaw_deg, self.t)


class YawDeltaEvent(Struct, frozen=True, tag="turn"):
    yaw_delta_deg: float = field(name="left_deg")
    t: float

    def apply_to(self, localizer: "Localizer") -> None:
        localizer.turn(self.yaw_delta_deg, self.t)


class MuteEvent(Struct, frozen=True, tag="mute"):
    muted: bool

    def apply_to(self, localizer: "Localizer") -> None:
        localizer.muted = self.muted


class IgnoreEvent(Struct, frozen=True, tag="ignore"):
    sectors: tuple[Sector, ...]  # replaces the previous list

    def apply_to(self, localizer: "Localizer") -> None:
        localizer.ignore = self.sectors


class LockEvent(Struct, frozen=True, tag="lock"):
    bearing_deg: float
    duration_s: float | None = None  # of audio, so that the lock expires at the same block in a replay

    def apply_to(self, localizer: "Localizer") -> None:
        localizer.lock(self.bearing_deg, self.duration_s)


class UnlockEvent(Struct, frozen=True, tag="unlock"):
    def apply_to(self, localizer: "Localizer") -> None:
        localizer.unlock()


ControlEvent = YawEvent | YawDeltaEvent | MuteEvent | IgnoreEvent | LockEvent | UnlockEvent
