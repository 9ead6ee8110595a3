"""Ignored sectors: ranges of bearings whose talkers are tracked but not reported."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tragus.errors import InputError, require
from tragus.estimate import Sector

if TYPE_CHECKING:  # `Client` validates sectors without importing NumPy
    from tragus.tracking.track import Track

_MAX_SECTOR_COUNT = 16
_MAX_MIRRORED_WIDTH_DEG = 90.0
_AMBIGUOUS_MIRROR_PROBABILITY = 0.3
_MIN_RESOLVED_CONFIDENCE_SUM = 3.0  # below it, a filtered track's side may be the previous talker's


def validate_sectors(sectors: Iterable[Sector]) -> tuple[Sector, ...]:
    """Return `sectors` as pairs of floats, or raise InputError."""
    try:
        pairs = tuple((float(from_deg), float(to_deg)) for from_deg, to_deg in sectors)
    except (TypeError, ValueError) as error:
        raise InputError(f"ignore must be pairs of degrees, such as [(-60, -30)], not {sectors!r}") from error
    require(len(pairs) <= _MAX_SECTOR_COUNT, f"ignore has {len(pairs)} sectors; the maximum is {_MAX_SECTOR_COUNT}")
    for from_deg, to_deg in pairs:
        require(
            math.isfinite(from_deg - to_deg) and (to_deg - from_deg) % 360 > 0,
            f"the ignored sector {from_deg:g}:{to_deg:g} needs two different bearings, such as -60:-30",
        )
    return pairs


def is_track_ignored(sectors: Iterable[Sector], track: "Track", origin_deg: float) -> bool:
    """Return whether a sector contains the track, or a narrow sector contains its unresolved mirror image.

    A narrow sector marks a known source. Mirroring a wide one, such as the rear half, would silence the front too.
    `origin_deg` is the world bearing of the tracking frame's 0 degrees.
    """
    hypothesis = track.hypothesis
    is_new = track.confidence_sum < _MIN_RESOLVED_CONFIDENCE_SUM and hypothesis.is_filtered
    is_ambiguous = hypothesis.mirror_probability >= _AMBIGUOUS_MIRROR_PROBABILITY or (
        is_new and not hypothesis.is_full_circle
    )
    for from_deg, to_deg in sectors:
        width_deg = (to_deg - from_deg) % 360
        if (hypothesis.bearing_deg + origin_deg - from_deg) % 360 <= width_deg:
            return True
        if (
            is_ambiguous
            and (hypothesis.mirror_deg + origin_deg - from_deg) % 360 <= width_deg <= _MAX_MIRRORED_WIDTH_DEG
        ):
            return True
    return False
