"""Kernels that reduce the bearing filter's belief to a side, a bearing and a confidence."""

import numpy as np

from tragus._support.kernel import ArraySpec, entry_point, kernel
from tragus.geometry import compute_distance_deg, compute_endfire_proximity, fold_deg, wrap_deg

BEARING_COUNT = 360
PEAK_RADIUS_DEG = 14
SAME_SIDE_DEG = 24.0  # two bearings of one talker that differ by more are on opposite sides of the microphone axis

# Tuned on validation scenes.
_REAR_SWITCH_PROBABILITY = 0.9  # of the rear half, above which a talker in front is moved behind
_REAR_INITIAL_PROBABILITY = 0.65  # above which a new talker is reported behind
_REAR_RELEASE_PROBABILITY = 0.4  # below which a talker returns to the front, which is the default side
_MASS_EXPONENT = 2.0  # corrects the peak's mass, which counts correlated errors as independent agreement
_MAX_CONFIDENCE = 0.99
_ENDFIRE_CONFIDENCE_LOSS = 0.14
_BROADSIDE_ERROR_DEG = 5.0
_ENDFIRE_ERROR_DEG = 10.0

# The bearing, mirror probability, probability of being behind, confidence and standard deviation, and whether the
# measurement was rejected as an outlier.
BearingEstimate = tuple[float, float, float, float, float, bool]

BELIEF_SPEC = ArraySpec(np.float64, BEARING_COUNT)


@entry_point(belief=BELIEF_SPEC)
def estimate_bearing(
    belief: np.ndarray,
    broadside_deg: float,
    previous_deg: float,
    measured_deg: float,
    measured_broadside_deg: float,
    measured_confidence: float,
    measurement_weight: float,
    is_full_circle: bool,
) -> BearingEstimate:
    """Return the point estimate of the float64 (360,) `belief`.

    `previous_deg` is the bearing reported last. The estimator's own azimuth `measured_deg`, which is relative to
    `measured_broadside_deg`, and its confidence are blended in with `measurement_weight` unless they are an outlier.
    """
    broadside_index = round(broadside_deg)  # an integer index keeps both halves exactly equal until the device rotates
    front_deg, front_std_deg, front_mass, front_probability = _find_half_plane_peak(belief, broadside_index)
    rear_deg, rear_std_deg, rear_mass, rear_probability = _find_half_plane_peak(belief, broadside_index + 180)

    mirror_probability = 0.0
    if is_full_circle:
        is_behind = rear_mass > front_mass
        peak_mass = max(front_mass, rear_mass)
        azimuth_deg = measured_deg
        endfire_proximity = 0.0
    else:
        mirror_sum_deg = 2 * broadside_index + 180  # of a bearing and its mirror image
        measured_front_deg = measured_broadside_deg + fold_deg(measured_deg)
        front_residual_deg = compute_distance_deg(front_deg, measured_front_deg)
        rear_residual_deg = compute_distance_deg(rear_deg, mirror_sum_deg - measured_front_deg)
        if measurement_weight == 1 and max(front_residual_deg, rear_residual_deg) > PEAK_RADIUS_DEG:
            # The measurement will be reported, and must not take its side from the previous talker's peak.
            front_deg = measured_front_deg
            rear_deg = mirror_sum_deg - front_deg
            front_mass = _compute_moments(belief, round(front_deg))[2]
            rear_mass = _compute_moments(belief, mirror_sum_deg - round(front_deg))[2]
        is_mirror_pair = compute_distance_deg(rear_deg, mirror_sum_deg - front_deg) < SAME_SIDE_DEG  # else two talkers
        if is_mirror_pair and compute_distance_deg(front_deg, rear_deg) > 2 * PEAK_RADIUS_DEG:
            rear_probability = rear_mass / (front_mass + rear_mass)
            front_probability = 1 - rear_probability
        is_behind = rear_probability > _get_rear_threshold(front_deg, rear_deg, previous_deg)
        peak_mass = min(front_mass + rear_mass, 1.0)
        azimuth_deg = 180 - fold_deg(measured_deg) if is_behind else fold_deg(measured_deg)
        endfire_proximity = compute_endfire_proximity(measured_deg)
        if is_mirror_pair:
            mirror_probability = front_probability if is_behind else rear_probability

    bearing_deg = rear_deg if is_behind else front_deg
    residual_deg = wrap_deg(measured_broadside_deg + azimuth_deg - bearing_deg)
    is_outlier = measurement_weight < 1 and abs(residual_deg) > PEAK_RADIUS_DEG
    if is_outlier:
        measurement_weight = 0.0
    bearing_deg += measurement_weight * residual_deg

    confidence = peak_mass**_MASS_EXPONENT * (_MAX_CONFIDENCE - _ENDFIRE_CONFIDENCE_LOSS * endfire_proximity)
    confidence += measurement_weight * (measured_confidence - confidence)
    min_std_deg = _BROADSIDE_ERROR_DEG + (_ENDFIRE_ERROR_DEG - _BROADSIDE_ERROR_DEG) * endfire_proximity
    std_deg = max(front_probability * front_std_deg + rear_probability * rear_std_deg, min_std_deg)
    return bearing_deg, mirror_probability, rear_probability, confidence, std_deg, is_outlier


@kernel
def _get_rear_threshold(front_deg: float, rear_deg: float, previous_deg: float) -> float:
    """Return the probability above which the rear peak is reported, with hysteresis around `previous_deg`."""
    front_distance_deg = compute_distance_deg(front_deg, previous_deg)
    if compute_distance_deg(rear_deg, previous_deg) < min(PEAK_RADIUS_DEG, front_distance_deg):
        return _REAR_RELEASE_PROBABILITY
    return _REAR_SWITCH_PROBABILITY if front_distance_deg < PEAK_RADIUS_DEG else _REAR_INITIAL_PROBABILITY


@kernel
def _find_half_plane_peak(belief: np.ndarray, center_index: int) -> tuple[float, float, float, float]:
    """Return the mean, standard deviation and mass of the highest peak within 90 degrees, and that half's mass."""
    start_index = (center_index - 90) % BEARING_COUNT - BEARING_COUNT
    peak_index = start_index
    half_mass = -(belief[start_index] + belief[start_index + 180]) / 2  # both halves contain the two endfire bins
    for index in range(start_index, start_index + 181):
        half_mass += belief[index]
        if belief[index] > belief[peak_index]:
            peak_index = index
    mean_deg, std_deg, peak_mass = _compute_moments(belief, peak_index)
    return mean_deg, std_deg, peak_mass, half_mass


@kernel
def _compute_moments(belief: np.ndarray, peak_index: int) -> tuple[float, float, float]:
    """Return the mean, standard deviation and mass of `belief` within PEAK_RADIUS_DEG of `peak_index`."""
    peak_mass = 0.0
    first_moment = 0.0
    second_moment = 0.0
    for offset in range(-PEAK_RADIUS_DEG, PEAK_RADIUS_DEG + 1):
        probability = belief[(peak_index + offset) % BEARING_COUNT]
        peak_mass += probability
        first_moment += probability * offset
        second_moment += probability * offset**2
    mean_offset = first_moment / peak_mass
    variance = max(second_moment / peak_mass - mean_offset**2, 0.0)
    return peak_index + mean_offset, np.sqrt(variance), peak_mass
