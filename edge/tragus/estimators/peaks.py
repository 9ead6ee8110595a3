"""Decodes the two highest peaks of a compact network's output."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct

from tragus._support.kernel import ArraySpec, Dimension, allocate_scratch, entry_point, kernel
from tragus.features.settings import MAX_LAG_COUNT
from tragus.models.confidence import TOLERANCE_DEG
from tragus.models.tensors import MAIN_LOGIT, OFFSET, OFFSET_UNIT_DEG, PRESENCE_LOGIT, VALUES_PER_DIRECTION

_MIN_SEPARATION_DEG = 13.0  # two closer peaks are one talker
_GRID_STEP_DEG = 5.0
_PEAK_RADIUS = 2  # grid points to each side of a maximum that belong to its peak
_TIE_RATIO = 1.0001  # int8 logits often tie, and rounding must not break the tie

_DIRECTIONS = Dimension("directions", 1, MAX_LAG_COUNT)


class DecodedPeaks(Struct, gc=False, frozen=True):
    speech_logit: float
    main_deg: float
    mass: float  # the probability that the main talker is within 10 degrees of `main_deg`
    second_deg: float
    second_logit: float  # of any talker being there


def decode_peaks(output: np.ndarray, azimuths_deg: np.ndarray, probabilities: np.ndarray) -> DecodedPeaks:
    """Decode one float32 `output`, and fill `probabilities` for each of `azimuths_deg`."""
    return DecodedPeaks(*_decode_peaks(output, azimuths_deg, probabilities))


def decode_peak_sequence(
    outputs: Iterable[np.ndarray], azimuths_deg: Sequence[float] | np.ndarray
) -> list[DecodedPeaks]:
    grid_deg = np.array(azimuths_deg, float)
    probabilities = np.empty(len(azimuths_deg))
    return [decode_peaks(np.array(output, np.float32), grid_deg, probabilities) for output in outputs]


@kernel
def compute_peak_mass(azimuths_deg: np.ndarray, probabilities: np.ndarray, peak_deg: float, step_deg: float) -> float:
    """Sum the `probabilities` within 10 degrees of `peak_deg`, each spread over one step of the grid."""
    mass = 0.0
    for index in range(len(probabilities)):
        steps_inside = (TOLERANCE_DEG - abs(azimuths_deg[index] - peak_deg)) / step_deg
        mass += probabilities[index] * max(0.0, min(1.0, steps_inside + 0.5))
    return mass


@entry_point(
    output=ArraySpec(np.float32, Dimension("outputs", 1, 1 + VALUES_PER_DIRECTION * MAX_LAG_COUNT)),
    azimuths_deg=ArraySpec(np.float64, _DIRECTIONS),
    probabilities=ArraySpec(np.float64, _DIRECTIONS),
)
def _decode_peaks(output: np.ndarray, azimuths_deg: np.ndarray, probabilities: np.ndarray) -> tuple[float, ...]:
    count = len(azimuths_deg)
    if len(output) != 1 + VALUES_PER_DIRECTION * count:
        raise ValueError("output must have a speech logit, and three values for each of azimuths_deg")
    refined_deg = allocate_scratch(count, np.float64)
    total = 0.0
    for index in range(count):
        values = output[1 + VALUES_PER_DIRECTION * index :]
        probabilities[index] = np.exp(values[MAIN_LOGIT])
        total += probabilities[index]
        refined_deg[index] = azimuths_deg[index] + OFFSET_UNIT_DEG * values[OFFSET]
    for index in range(count):
        probabilities[index] /= total
    main_deg = _compute_centroid_deg(_find_smoothed_peak_index(probabilities), probabilities, refined_deg)
    mass = compute_peak_mass(azimuths_deg, probabilities, main_deg, _GRID_STEP_DEG)

    remainder = allocate_scratch(count, np.float64)
    for index in range(count):
        is_in_main_peak = abs(azimuths_deg[index] - main_deg) < _MIN_SEPARATION_DEG
        remainder[index] = 0.0 if is_in_main_peak else probabilities[index]
    second_index = _find_smoothed_peak_index(remainder)
    second_deg = _compute_centroid_deg(second_index, remainder, refined_deg)
    is_flank = abs(second_deg - main_deg) < _MIN_SEPARATION_DEG
    second_logit = -np.inf if is_flank else output[1 + VALUES_PER_DIRECTION * second_index + PRESENCE_LOGIT]
    return np.float64(output[0]), main_deg, mass, second_deg, second_logit


@kernel
def _compute_centroid_deg(peak_index: int, weights: np.ndarray, angles_deg: np.ndarray) -> float:
    total_weight = 1e-30  # so that a peak without weight lies at `peak_index`
    moment = total_weight * angles_deg[peak_index]
    for index in range(max(peak_index - _PEAK_RADIUS, 0), min(peak_index + _PEAK_RADIUS + 1, len(weights))):
        total_weight += weights[index]
        moment += weights[index] * angles_deg[index]
    return max(-90.0, min(90.0, moment / total_weight))


@kernel
def _find_smoothed_peak_index(values: np.ndarray) -> int:
    """Return the first argmax of `values` after smoothing with [1, 2, 1]."""
    peak_index = 0
    peak_height = -1.0
    for index in range(len(values)):
        height = 2 * values[index] + values[max(index - 1, 0)] + values[min(index + 1, len(values) - 1)]
        if height > peak_height * _TIE_RATIO:
            peak_index = index
            peak_height = height
    return peak_index
