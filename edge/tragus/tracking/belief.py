"""Prediction and measurement kernels of the bearing filter.

A belief is a float64 (360,) array with one probability per degree of bearing. The loops wrap around the circle
through negative indices.
"""

import numpy as np

from tragus._support.kernel import ArraySpec, Dimension, allocate_scratch, entry_point, kernel
from tragus.geometry import compute_endfire_proximity
from tragus.tracking.posterior import (
    BEARING_COUNT,
    BELIEF_SPEC,
    PEAK_RADIUS_DEG,
    BearingEstimate,
    estimate_bearing,
)

# Tuned on validation scenes.
_LIKELIHOOD_FLOOR = 0.1  # added to a likelihood of mean 1, so that a single block cannot exclude a bearing
_DIFFUSION = 0.05  # fraction of the belief that moves 2 degrees to each side per block
_FULL_CIRCLE_DIFFUSION = 0.2  # lags less behind a walker; a pair needs the longer memory to resolve the side
_ENDFIRE_DISCOUNT = 0.35  # near endfire an estimator's errors are large and correlated between blocks
_PRIOR_WIDTH_DEG = 7.0

_MAP_SPEC = ArraySpec(np.float64, Dimension("directions", 2, 4_096))


@entry_point(
    belief=BELIEF_SPEC,
    prior=BELIEF_SPEC,
    azimuths_deg=_MAP_SPEC,
    probabilities=_MAP_SPEC,
    auxiliary_likelihood=BELIEF_SPEC,
)
def update_belief(
    belief: np.ndarray,
    prior: np.ndarray,
    azimuths_deg: np.ndarray,
    probabilities: np.ndarray,
    auxiliary_likelihood: np.ndarray,
    switch_probability: float,
    exponent: float,
    sound_broadside_deg: int,
    broadside_deg: float,
    previous_deg: float,
    measured_deg: float,
    measured_confidence: float,
    measurement_weight: float,
    is_full_circle: bool,
) -> BearingEstimate:
    """Run one prediction and measurement step on `belief` in place, and return `estimate_bearing` of the result.

    `probabilities` over `azimuths_deg`, and the (360,) `auxiliary_likelihood`, are relative to the bearing
    `sound_broadside_deg`, which the broadside had when the sound arrived. All arrays are float64.
    """
    if not is_full_circle:
        exponent *= 1 - _ENDFIRE_DISCOUNT * compute_endfire_proximity(azimuths_deg[probabilities.argmax()])
    likelihood = allocate_scratch(BEARING_COUNT, np.float64)
    previous_belief = allocate_scratch(BEARING_COUNT, np.float64)
    for index in range(BEARING_COUNT):
        likelihood[index] = auxiliary_likelihood[index]
        previous_belief[index] = belief[index]
    multiply_likelihood(likelihood, azimuths_deg, probabilities, exponent, 0)
    diffusion = _FULL_CIRCLE_DIFFUSION if is_full_circle else _DIFFUSION
    offset = sound_broadside_deg % BEARING_COUNT
    total = 0.0
    for index in range(BEARING_COUNT):
        neighbor_sum = previous_belief[index - 2] + previous_belief[index + 2 - BEARING_COUNT]
        diffused = (1 - 2 * diffusion) * previous_belief[index] + diffusion * neighbor_sum
        predicted = (1 - switch_probability) * diffused + switch_probability * prior[index]
        belief[index] = predicted * likelihood[index - offset]
        total += belief[index]
    for index in range(BEARING_COUNT):
        belief[index] *= 1 / total
    return estimate_bearing(
        belief,
        broadside_deg,
        previous_deg,
        measured_deg,
        broadside_deg,
        measured_confidence,
        measurement_weight,
        is_full_circle,
    )


@entry_point(likelihood=BELIEF_SPEC, azimuths_deg=_MAP_SPEC, probabilities=_MAP_SPEC)
def multiply_likelihood(
    likelihood: np.ndarray, azimuths_deg: np.ndarray, probabilities: np.ndarray, exponent: float, axis_deg: int
) -> None:
    """Multiply the (360,) `likelihood` by a direction map whose 0 is at `axis_deg`. All arrays are float64."""
    tempered = allocate_scratch(len(probabilities), np.float64)
    for index in range(len(probabilities)):
        tempered[index] = (probabilities[index] * len(probabilities) + _LIKELIHOOD_FLOOR) ** exponent
    factors = allocate_scratch(BEARING_COUNT, np.float64)
    _interpolate_on_circle(azimuths_deg, tempered, factors)
    offset = axis_deg % BEARING_COUNT
    for index in range(BEARING_COUNT):
        likelihood[index] *= factors[index - offset]


@entry_point(odds=BELIEF_SPEC)
def add_prior_peak(odds: np.ndarray, bearing_deg: float, height: float) -> None:
    """Add a heavy-tailed peak at `bearing_deg` to the float64 (360,) `odds`."""
    center_index = round(bearing_deg)
    for index in range(center_index - 2 * PEAK_RADIUS_DEG, center_index + 2 * PEAK_RADIUS_DEG + 1):
        odds[index % BEARING_COUNT] += height / (1 + ((index - bearing_deg) / _PRIOR_WIDTH_DEG) ** 2) ** 2


@kernel
def _interpolate_on_circle(azimuths_deg: np.ndarray, values: np.ndarray, circle: np.ndarray) -> None:
    """Fill `circle` with `values` at each degree of azimuth. A grid of lateral angles is mirrored to the rear half."""
    is_lateral = azimuths_deg[-1] <= 90
    limit_deg = 90 if is_lateral else 180
    lower_index = 0
    for azimuth_deg in range(-limit_deg, limit_deg + 1):
        while lower_index < len(values) - 2 and azimuths_deg[lower_index + 1] < azimuth_deg:
            lower_index += 1
        lower_deg, upper_deg = azimuths_deg[lower_index], azimuths_deg[lower_index + 1]
        lower_value, upper_value = values[lower_index], values[lower_index + 1]
        if azimuth_deg > upper_deg and not is_lateral:  # between the last grid point and the first
            lower_deg, upper_deg = upper_deg, azimuths_deg[0] + 360
            lower_value, upper_value = upper_value, values[0]
        fraction = min(max((azimuth_deg - lower_deg) / (upper_deg - lower_deg), 0.0), 1.0)
        circle[azimuth_deg] = lower_value + fraction * (upper_value - lower_value)
        if is_lateral:
            circle[180 - azimuth_deg] = circle[azimuth_deg]
