"""From the SRP map to an external talker's lateral angle, in floating point."""

import numpy as np

from tragus._support.kernel import ArraySpec, entry_point
from tragus.estimators.peaks import compute_peak_mass
from tragus.models.confidence import TOLERANCE_DEG
from tragus.own_voice.double_talk import SRP_AZIMUTHS_DEG, SRP_DIRECTION_COUNT

_GRID_STEP_DEG = SRP_AZIMUTHS_DEG[1] - SRP_AZIMUTHS_DEG[0]
_MAX_CONFIDENCE = 0.95  # the steering vectors are those of an ideal pair or sphere, at any SNR


@entry_point(srp_map=ArraySpec(np.int32, SRP_DIRECTION_COUNT), probabilities=ArraySpec(np.float64, SRP_DIRECTION_COUNT))
def locate_external_talker(srp_map: np.ndarray, probabilities: np.ndarray, sharpness: float) -> tuple[float, float]:
    """Return the lateral angle and its confidence, and fill `probabilities` for each of SRP_AZIMUTHS_DEG."""
    peak_index = 0
    for index in range(SRP_DIRECTION_COUNT):
        if srp_map[index] > srp_map[peak_index]:
            peak_index = index
    total = 0.0
    for index in range(SRP_DIRECTION_COUNT):
        probabilities[index] = np.exp(sharpness * (srp_map[index] - srp_map[peak_index]))
        total += probabilities[index]

    weight = 0.0
    moment = 0.0
    for index in range(SRP_DIRECTION_COUNT):
        probabilities[index] /= total
        if abs(SRP_AZIMUTHS_DEG[index] - SRP_AZIMUTHS_DEG[peak_index]) <= 2 * TOLERANCE_DEG:
            weight += probabilities[index]
            moment += probabilities[index] * SRP_AZIMUTHS_DEG[index]
    lateral_deg = moment / weight
    return lateral_deg, _MAX_CONFIDENCE * compute_peak_mass(
        SRP_AZIMUTHS_DEG, probabilities, lateral_deg, _GRID_STEP_DEG
    )
