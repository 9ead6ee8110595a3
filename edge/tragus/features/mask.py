"""The time-frequency mask estimator: a one-hidden-layer MLP that finds the bins of a talker's direct sound."""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.dsp.covariance import COMPONENT_COUNT, COVARIANCE_SHAPE
from tragus.dsp.fixed_point import compute_sigmoid_q10
from tragus.features.settings import MASK_FEATURE_COUNT
from tragus.framing import BIN_COUNT

ACTIVATION_SHIFT = 6
_Q24_TO_Q15 = 9


@kernel
def apply_tf_mask(mask_state: Record, frame_count: int, tables: Record, direct_path: np.ndarray) -> None:
    """Fill the Q15 `direct_path` covariance with the masked sum of the frames' normalized covariances."""
    sums_q24 = allocate_scratch(COVARIANCE_SHAPE, np.int32)
    sums_q24[:] = 0
    logits_q12 = allocate_scratch(BIN_COUNT, np.int32)
    activations = allocate_scratch(BIN_COUNT, np.int16)
    mask_q10 = allocate_scratch(BIN_COUNT, np.int16)
    for frame in range(frame_count):
        features = mask_state.features[frame]
        logits_q12[:] = tables.output_weights[tables.hidden_unit_count]
        for unit in range(tables.hidden_unit_count):
            input_weights = tables.hidden_weights[unit]
            output_weight = tables.output_weights[unit]
            for k in range(BIN_COUNT):
                preactivation = input_weights[MASK_FEATURE_COUNT]  # MaskWeights checks that it fits in 16 bits
                for feature in range(MASK_FEATURE_COUNT):
                    preactivation = np.int16(preactivation + input_weights[feature] * features[feature, k])
                activations[k] = max(preactivation, np.int16(0)) >> ACTIVATION_SHIFT
            for k in range(BIN_COUNT):
                logits_q12[k] += output_weight * activations[k]

        for k in range(BIN_COUNT):
            mask_q10[k] = compute_sigmoid_q10(logits_q12[k])
        for component in range(COMPONENT_COUNT):
            for k in range(BIN_COUNT):
                sums_q24[component, k] += mask_q10[k] * mask_state.normalized_q14[frame, component, k]

    for component in range(COMPONENT_COUNT):
        for k in range(BIN_COUNT):
            direct_path[component, k] = sums_q24[component, k] >> _Q24_TO_Q15
