"""The double-talk mask estimator, which extracts an external talker's spatial covariance.

The own voice biases each of that talker's bins toward its own direction, and diffuse sound toward the broadside.
So the network gives each bin three values: its mask, and the fractions of those two, which are subtracted.
"""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.dsp.covariance import COMPONENT_COUNT, COVARIANCE_SHAPE
from tragus.dsp.fixed_point import compute_sigmoid_q10
from tragus.features.mask import ACTIVATION_SHIFT
from tragus.framing import BIN_COUNT, FRAMES_PER_BLOCK
from tragus.own_voice.mask_features import MASK_FEATURE_COUNT

HIDDEN_UNIT_COUNT = 24

MASK = 0
OWN_FRACTION = 1
DIFFUSE_FRACTION = 2
OUTPUT_COUNT = 3

# As in the front end's mask estimator, the bias comes last, and a pre-activation fits in 16 bits.
MASK_WEIGHTS = np.dtype(
    [
        ("hidden", np.int16, (HIDDEN_UNIT_COUNT, MASK_FEATURE_COUNT + 1)),
        ("output", np.int32, (OUTPUT_COUNT, HIDDEN_UNIT_COUNT + 1)),
    ]
)

_Q24_TO_Q11 = 13


@kernel
def apply_double_talk_mask(
    mask_state: Record, weights: Record, voice: Record, covariance_q11: np.ndarray, sums_q10: np.ndarray
) -> None:
    """Fill the external talker's `covariance_q11`, and each output's (OUTPUT_COUNT, BIN_COUNT) masked `sums_q10`.

    The covariance's components are sums over four frames of terms within 1.5, so they fit in int16.
    """
    sums_q10[:] = 0
    masked_q24 = allocate_scratch(COVARIANCE_SHAPE, np.int32)
    masked_q24[:] = 0
    outputs_q10 = allocate_scratch((OUTPUT_COUNT, BIN_COUNT), np.int32)
    for frame in range(FRAMES_PER_BLOCK):
        _estimate_masks(mask_state.features[frame].reshape(-1), weights, outputs_q10)
        mask_q10 = outputs_q10[MASK]
        for k in range(BIN_COUNT):
            sums_q10[MASK, k] += mask_q10[k]
            sums_q10[OWN_FRACTION, k] += mask_q10[k] * outputs_q10[OWN_FRACTION, k] >> 10
            sums_q10[DIFFUSE_FRACTION, k] += mask_q10[k] * outputs_q10[DIFFUSE_FRACTION, k] >> 10
        for component in range(COMPONENT_COUNT):
            for k in range(BIN_COUNT):
                masked_q24[component, k] += mask_q10[k] * mask_state.normalized_q14[frame, component, k]

    for component in range(COMPONENT_COUNT):
        for k in range(BIN_COUNT):
            own_q24 = sums_q10[OWN_FRACTION, k] * voice.voice_covariance[component, k]
            diffuse_q24 = sums_q10[DIFFUSE_FRACTION, k] * voice.diffuse_covariance[component, k]
            covariance_q11[component, k] = (masked_q24[component, k] - own_q24 - diffuse_q24) >> _Q24_TO_Q11


@kernel
def _estimate_masks(flat_features: np.ndarray, weights: Record, outputs: np.ndarray) -> None:
    """Fill Q10 (OUTPUT_COUNT, BIN_COUNT) `outputs` from one frame's features, flattened so that the loops vectorize."""
    for output in range(OUTPUT_COUNT):
        outputs[output] = weights.output[output, HIDDEN_UNIT_COUNT]
    activations = allocate_scratch(BIN_COUNT, np.int16)
    for unit in range(HIDDEN_UNIT_COUNT):
        input_weights = weights.hidden[unit]
        for k in range(BIN_COUNT):
            preactivation = input_weights[MASK_FEATURE_COUNT]
            for feature in range(MASK_FEATURE_COUNT):
                preactivation = np.int16(
                    preactivation + input_weights[feature] * flat_features[feature * BIN_COUNT + k]
                )
            activations[k] = max(preactivation, np.int16(0)) >> ACTIVATION_SHIFT
        for output in range(OUTPUT_COUNT):
            output_weight = weights.output[output, unit]
            for k in range(BIN_COUNT):
                outputs[output, k] += output_weight * activations[k]

    for output in range(OUTPUT_COUNT):
        for k in range(BIN_COUNT):
            outputs[output, k] = compute_sigmoid_q10(outputs[output, k])
