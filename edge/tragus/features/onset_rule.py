"""The direct-path covariance by a fixed onset rule, for models that have no mask estimator."""

import numpy as np

from tragus._support.kernel import Record, get_bit_length, kernel
from tragus.dsp.covariance import COMPONENT_COUNT, LEFT, RIGHT
from tragus.framing import BIN_COUNT

_NOISE_TO_FLOOR = 5
_REVERBERATION_GAIN_Q4 = 24
_REVERBERATION_DECAY_Q8 = 180  # per frame


@kernel
def apply_onset_mask(pair: Record, peak_power: np.ndarray, direct_path: np.ndarray) -> None:
    """Fill `direct_path` with the frames' covariances, each scaled to a Q15 trace of (1 - interference / power)**2.

    The interference is noise plus reverberation, which `peak_power`, each bin's decaying peak, models across blocks.
    """
    block_to_frame_shift = get_bit_length(pair.frame_count) - 1
    direct_path[:] = 0
    for frame in range(pair.frame_count):
        covariance = pair.frame_covariances[frame]
        for k in range(BIN_COUNT):
            power = covariance[LEFT, k] + covariance[RIGHT, k]
            noise = _NOISE_TO_FLOOR * pair.noise.floor[k] >> block_to_frame_shift
            reverberation = _REVERBERATION_GAIN_Q4 * peak_power[k] >> 4
            peak_power[k] = max(power, peak_power[k] * _REVERBERATION_DECAY_Q8 >> 8)
            excess = power - noise - reverberation
            if excess <= 0:
                continue
            shift = max(get_bit_length(power) - 15, 0)  # brings the power within 15 bits
            inverse_q30 = 2**30 // (power >> shift)
            fraction_q15 = (excess >> shift) * inverse_q30 >> 15
            mask_q15 = fraction_q15 * fraction_q15 >> 15
            scale = mask_q15 * inverse_q30
            for component in range(COMPONENT_COUNT):
                direct_path[component, k] += (covariance[component, k] >> shift) * scale >> 30
