"""The 2 x 2 spatial covariance of a pair of microphones in each time-frequency bin.

It is stored as four real components: each channel's power, and the cross-spectrum of right times conjugate left.
A normalized covariance is divided by its trace, so it keeps the direction and drops the level; it is int16 in Q14.
"""

import numpy as np

from tragus._support.kernel import allocate_scratch, kernel
from tragus.dsp.fixed_point import FRACTION_MASK_Q8, INVERSE_EXP2_Q15, LEVEL_SHIFT, compute_log2_q8, saturate_int8
from tragus.framing import BIN_COUNT

LEFT = 0
RIGHT = 1
REAL = 2
IMAGINARY = 3
COMPONENT_COUNT = 4
COVARIANCE_SHAPE = (COMPONENT_COUNT, BIN_COUNT)

_POWER_SHIFT = 8  # leaves headroom for sums over frames and bins with Q10 gains


@kernel
def compute_covariance(left: np.ndarray, right: np.ndarray, covariance: np.ndarray) -> None:
    """Fill the int64 `covariance` from two (2, BIN_COUNT) STFT frames.

    By Parseval's theorem, one channel's power sums to less than 2**52 over all bins and four frames.
    """
    for k in range(BIN_COUNT):
        covariance[LEFT, k] = (left[0, k] * left[0, k] + left[1, k] * left[1, k]) >> _POWER_SHIFT
    for k in range(BIN_COUNT):
        covariance[RIGHT, k] = (right[0, k] * right[0, k] + right[1, k] * right[1, k]) >> _POWER_SHIFT
    for k in range(BIN_COUNT):
        covariance[REAL, k] = (right[0, k] * left[0, k] + right[1, k] * left[1, k]) >> _POWER_SHIFT
    for k in range(BIN_COUNT):
        covariance[IMAGINARY, k] = (right[1, k] * left[0, k] - right[0, k] * left[1, k]) >> _POWER_SHIFT


@kernel
def compute_trace(covariance: np.ndarray, power: np.ndarray) -> None:
    """Fill (BIN_COUNT,) `power` with the sum of both channels' powers."""
    for k in range(BIN_COUNT):
        power[k] = covariance[LEFT, k] + covariance[RIGHT, k]


@kernel
def normalize_covariance(covariance: np.ndarray, normalized_q14: np.ndarray, levels: np.ndarray) -> None:
    """Split `covariance` into `normalized_q14` and (BIN_COUNT,) `levels`. Powers under 2**15 get a trace under 1."""
    shifts = allocate_scratch(BIN_COUNT, np.int64)
    inverses_q15 = allocate_scratch(BIN_COUNT, np.int32)
    for k in range(BIN_COUNT):
        log_power_q8 = compute_log2_q8(covariance[LEFT, k] + covariance[RIGHT, k])
        levels[k] = log_power_q8 >> LEVEL_SHIFT
        shifts[k] = max((log_power_q8 >> 8) - 15, 0)  # brings the power within 16 bits
        inverses_q15[k] = INVERSE_EXP2_Q15[log_power_q8 & FRACTION_MASK_Q8]
    for component in range(COMPONENT_COUNT):
        for k in range(BIN_COUNT):
            normalized_q14[component, k] = np.int32(covariance[component, k] >> shifts[k]) * inverses_q15[k] >> 16


@kernel
def compute_covariance_similarity(first: np.ndarray, second: np.ndarray, similarity: np.ndarray) -> None:
    """Fill each bin's trace inner product of two normalized covariances, from -127 (orthogonal) to 127 (equal)."""
    for k in range(BIN_COUNT):
        diagonal = first[LEFT, k] * second[LEFT, k] + first[RIGHT, k] * second[RIGHT, k]
        off_diagonal = first[REAL, k] * second[REAL, k] + first[IMAGINARY, k] * second[IMAGINARY, k]
        trace_q8 = np.int32(diagonal + 2 * off_diagonal) >> 20
        similarity[k] = saturate_int8(np.int32(trace_q8 - 128))
