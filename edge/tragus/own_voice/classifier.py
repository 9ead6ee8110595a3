"""A small integer network that classifies a sequence of feature vectors, with one logit for each block.

One dense layer reads a block's features. Its activations, and a fast and a slow average of them, feed two more.
"""

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel

MAX_FEATURE_COUNT = 112
UNIT_COUNT = 32
AVERAGE_SHIFTS = (0, 1, 3)  # this block alone, about 2 blocks, and about 8
AVERAGE_COUNT = len(AVERAGE_SHIFTS) * UNIT_COUNT
WEIGHT_BITS = 10
ACTIVATION_BITS = 8
FEATURE_BITS = 5

# Weights are Q10 and biases Q18. Features are Q5, and activations and the logit Q8. Every sum has 64 bits.
CLASSIFIER_WEIGHTS = np.dtype(
    [
        ("input_weights", np.int16, (UNIT_COUNT, MAX_FEATURE_COUNT)),
        ("input_biases", np.int32, UNIT_COUNT),
        ("mixing_weights", np.int16, (UNIT_COUNT, AVERAGE_COUNT)),
        ("mixing_biases", np.int32, UNIT_COUNT),
        ("output_weights", np.int16, (1, UNIT_COUNT)),
        ("output_biases", np.int32, 1),
    ]
)


@kernel
def classify_block(features: np.ndarray, weights: Record, averages: np.ndarray) -> int:
    """Return the Q8 logit after one more block of `features`. int32 (AVERAGE_COUNT,) `averages` is the state."""
    inputs = allocate_scratch(len(features), np.int32)
    for index in range(len(features)):
        inputs[index] = features[index] << (ACTIVATION_BITS - FEATURE_BITS)
    hidden = allocate_scratch(UNIT_COUNT, np.int32)
    _apply_dense_layer(inputs, weights.input_weights[:], weights.input_biases[:], hidden)
    for timescale, shift in enumerate(AVERAGE_SHIFTS):
        for unit in range(UNIT_COUNT):
            index = timescale * UNIT_COUNT + unit
            averages[index] += (max(hidden[unit], 0) - averages[index]) >> shift

    _apply_dense_layer(averages, weights.mixing_weights[:], weights.mixing_biases[:], hidden)
    for unit in range(UNIT_COUNT):
        hidden[unit] = max(hidden[unit], 0)
    logits = allocate_scratch(1, np.int32)
    _apply_dense_layer(hidden, weights.output_weights[:], weights.output_biases[:], logits)
    return logits[0]


@kernel
def _apply_dense_layer(inputs: np.ndarray, weights: np.ndarray, biases: np.ndarray, outputs: np.ndarray) -> None:
    for unit in range(len(biases)):
        total = np.int64(biases[unit])
        for index in range(len(inputs)):
            total += weights[unit, index] * inputs[index]
        outputs[unit] = total >> WEIGHT_BITS
