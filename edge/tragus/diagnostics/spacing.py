"""The decision that a pair's spacing is far from its geometry's, from the sums that reverberation.py accumulates.

The thresholds were chosen on simulated validation scenes. They accept half or twice the geometry's size.
"""

from tragus.diagnostics.window import SpacingSums
from tragus.estimate import State

_MIN_BIN_COUNT = 16
_HYSTERESIS_FACTOR = 0.6  # relaxes every threshold while the fault lasts

_MIN_DIFFUSE_FRACTION = 0.5  # of the high zone's bins, in a room
_MAX_DISSIMILAR_FRACTION = 0.1
_MIN_INCOHERENCE_RISE = 2.0

_MIN_OUT_OF_RANGE_FRACTION = 0.45
_MIN_PARTIAL_INCOHERENCE = 0.35  # a delay also gives phases out of range, but leaves the low zone coherent
_MIN_LOW_INCOHERENCE = 0.5
_MIN_BASS_INCOHERENCE = 0.1  # with less, the low zone's incoherence is quantization or self-noise
_MAX_BASS_RATIO = 0.4  # of the incoherence in the bass to that in the low zone


def classify_spacing(sums: SpacingSums, previous: State | None) -> State | None:
    """Return TOO_NARROW, TOO_WIDE or None, given the `previous` result."""
    if _is_narrow(sums, _HYSTERESIS_FACTOR if previous is State.TOO_NARROW else 1.0):
        return State.TOO_NARROW
    if _is_wide(sums, _HYSTERESIS_FACTOR if previous is State.TOO_WIDE else 1.0):
        return State.TOO_WIDE
    return None


def _is_narrow(sums: SpacingSums, strictness: float) -> bool:
    """Return whether the high zone shows a room, and yet the middle zone hardly differs between the channels."""
    middle = sums.middle
    high = sums.high
    if sums.dissimilar_count * strictness >= _MAX_DISSIMILAR_FRACTION * middle.count:
        return False
    if min(middle.count / 2, high.count) < _MIN_BIN_COUNT * strictness:
        return False
    is_in_room = sums.diffuse_count > _MIN_DIFFUSE_FRACTION * strictness * high.count
    # The high zone's incoherence is squared, because a few early reflections alone give a gentle rise.
    min_square = _MIN_INCOHERENCE_RISE * strictness * middle.incoherence / middle.count
    return is_in_room and (high.incoherence / high.count) ** 2 > min_square


def _is_wide(sums: SpacingSums, strictness: float) -> bool:
    """Return whether the low zone is incoherent, in a way that wind or other independent noise does not explain."""
    bass = sums.bass
    low = sums.low
    if low.count < _MIN_BIN_COUNT * strictness:
        return False
    low_incoherence = low.incoherence / low.count
    if sums.out_of_range_count > _MIN_OUT_OF_RANGE_FRACTION * strictness * low.count:
        return low_incoherence > _MIN_PARTIAL_INCOHERENCE * strictness
    # With every talker ahead no phase is out of range. Wind, unlike reverberation, is least coherent in the bass.
    if min(low.count / 2, bass.count) < _MIN_BIN_COUNT * strictness:
        return False
    bass_incoherence = bass.incoherence / bass.count
    max_bass_incoherence = _MAX_BASS_RATIO * low_incoherence / strictness
    is_bass_diffuse = _MIN_BASS_INCOHERENCE * strictness < bass_incoherence < max_bass_incoherence
    return is_bass_diffuse and low_incoherence > _MIN_LOW_INCOHERENCE * strictness
