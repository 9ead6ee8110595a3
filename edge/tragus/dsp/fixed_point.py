"""Fixed-point arithmetic. Qn means that the value is the integer divided by 2**n.

A level is the Q3 logarithm of a power, so one step is 0.376 dB and an int8 spans 96 dB.
"""

import sys
from typing import Any

import numpy as np

from tragus._support.kernel import ArraySpec, Dimension, entry_point, get_bit_length, kernel

LEVEL_SHIFT = 5  # from a Q8 logarithm to a level
LEVEL_STEP_DB = 10 * np.log10(2) / 8
FRACTION_MASK_Q8 = 255

LOG2_FRACTION_Q8 = np.round(256 * np.log2(1 + (np.arange(256) + 0.5) / 256)).astype(np.int16)
INVERSE_EXP2_Q15 = np.round(2 ** (15 - np.arange(256) / 256)).astype(np.int32)  # 2**-fraction, by Q8 fraction
SIGMOID_Q10 = np.round(2**10 / (1 + np.exp(-np.arange(-128, 128) / 16))).astype(np.int16)  # by Q4 logit + 128


def to_fixed_point(values: np.ndarray, fraction_bits: int) -> np.ndarray:
    """Round `values` to Q`fraction_bits`. The result keeps a float dtype."""
    return np.round(values * 2**fraction_bits)


@kernel
def compute_log2_q8(value: Any) -> int:
    """Return the Q8 logarithm of a non-negative `value`, where 0 counts as 1."""
    value = max(value, 1)
    bit_length = get_bit_length(value)
    normalized = value << (63 - bit_length)  # the highest set bit is now bit 62
    mantissa = (normalized >> 54) & FRACTION_MASK_Q8
    return ((bit_length - 1) << 8) + LOG2_FRACTION_Q8[mantissa]


@kernel
def compute_level(power: Any) -> int:
    """Return `power` in steps of 0.376 dB."""
    return compute_log2_q8(power) >> LEVEL_SHIFT


@kernel
def compute_sigmoid_q10(logit_q12: Any) -> int:
    """Look up the logistic function, which saturates at logits of 8 and -8."""
    return SIGMOID_Q10[np.uint8(saturate_int8(logit_q12 >> 8) + 128)]


@kernel
def round_shift(value: int, bit_count: int) -> int:
    """Divide by 2**bit_count, rounding halves up."""
    return (value + (1 << (bit_count - 1))) >> bit_count


@kernel
def floor_divide(dividend: int, divisor: int) -> int:
    """Divide positive integers up to 2**24, for which the float32 quotient is exact. Unlike `//`, this vectorizes."""
    return np.int32(np.float32(dividend) / np.float32(np.int32(divisor)))  # type: ignore[return-value]


@kernel
def saturate_int8(value: Any) -> int:
    """Clamp to -127..127, so that the result can be negated."""
    return max(-127, min(127, value))


@kernel
def subtract_levels(levels: np.ndarray, references: np.ndarray, differences: np.ndarray) -> None:
    """Fill int16 `differences` with `levels` minus `references`, saturated at 48 dB."""
    for index in range(len(differences)):
        differences[index] = saturate_int8(np.int16(levels[index] - references[index]))


@entry_point(values=ArraySpec(np.int8, Dimension("values", 0, sys.maxsize)))
def scale_int8(values: np.ndarray, factor: float) -> None:
    """Multiply `values` by `factor` in place, rounding toward zero. NumPy takes five times as long."""
    for index in range(len(values)):
        values[index] = int(values[index] * factor)
