"""Encoders of the target as an OSC message with one float32 argument."""

import struct

from tragus.estimate import Estimate
from tragus.geometry import wrap_deg

_FLOAT32 = struct.Struct(">f")
_FLOAT_TYPE_TAG = b",f\0\0"


class _FloatEncoder:
    def __init__(self, osc_path: str) -> None:
        padding = bytes(4 - len(osc_path) % 4)
        self._header = osc_path.encode() + padding + _FLOAT_TYPE_TAG


class AzimuthEncoder(_FloatEncoder):
    """The target's azimuth in degrees."""

    def __call__(self, estimate: Estimate) -> bytes:
        return self._header + _FLOAT32.pack(estimate.target_deg)


class ElevationEncoder(_FloatEncoder):
    """The target's elevation in degrees, if the geometry measures one."""

    def __call__(self, estimate: Estimate) -> bytes | None:
        if not estimate.spatial:
            return None
        return self._header + _FLOAT32.pack(estimate.target_elevation_deg or 0.0)


class FilterIndexEncoder(_FloatEncoder):
    """The index of the nearest of `filter_count` beamformer filters, evenly spaced from `first_deg` to `last_deg`."""

    def __init__(self, osc_path: str, filter_count: int, first_deg: float, last_deg: float) -> None:
        super().__init__(osc_path)
        self._max_index = filter_count - 1
        self._first_deg = first_deg
        self._span_deg = last_deg - first_deg

    def __call__(self, estimate: Estimate) -> bytes:
        from_center_deg = wrap_deg(estimate.target_deg - self._first_deg - self._span_deg / 2)
        fraction = 0.5 + from_center_deg / self._span_deg
        clamped_fraction = min(max(fraction, 0), 1)  # openMHA's steerbf crashes on an index that is out of range
        return self._header + _FLOAT32.pack(round(clamped_fraction * self._max_index))
