"""The null beamformer, in whose output the own voice's direct path cancels.

If h is the voice's unit steering vector in a bin, and n is orthogonal to it, the null passes n'Cn of a covariance C.
With the voice's covariance M = hh' that is trace(C) - trace(CM), which is linear in C's four components.
"""

import numpy as np

from tragus._support.kernel import kernel
from tragus.dsp.covariance import COMPONENT_COUNT, IMAGINARY, LEFT, REAL, RIGHT
from tragus.framing import BIN_COUNT, BIN_HZ

_NULL_BITS = 14
_HEADROOM_BITS = 5  # a bin's power is below 2**53, so its product with a Q14 weight then fits
_MIN_DIFFUSE_GAIN = 0.002  # microphones never match better than this


def make_source_covariance(level_differences_db: np.ndarray, phases_deg: np.ndarray) -> np.ndarray:
    """Return the normalized (COMPONENT_COUNT, ...) covariance of a source with this right-over-left RTF."""
    left = 1 / (1 + 10 ** (level_differences_db / 10))
    right = 1 - left
    cross = np.sqrt(left * right) * np.exp(1j * np.radians(phases_deg))
    return np.array([left, right, cross.real, cross.imag])


def make_diffuse_covariance(max_tdoa_s: float, delay_us: float) -> np.ndarray:
    """Return the normalized covariance of a diffuse field, with the right channel `delay_us` late."""
    cross = 0.5 * np.sinc(2 * BIN_HZ * max_tdoa_s) * np.exp(-2j * np.pi * BIN_HZ * delay_us / 1e6)
    half = np.full(BIN_COUNT, 0.5)
    return np.array([half, half, cross.real, cross.imag])


def make_beam_weights(source: np.ndarray) -> np.ndarray:
    """Return the weights on a covariance's components that give the power from the `source` covariance."""
    return np.array([source[LEFT], source[RIGHT], 2 * source[REAL], 2 * source[IMAGINARY]])


def make_null_weights(source: np.ndarray) -> np.ndarray:
    """Return the weights that give the power orthogonal to the `source` covariance."""
    return np.array([source[RIGHT], source[LEFT], -2 * source[REAL], -2 * source[IMAGINARY]])


def compute_diffuse_gain(source: np.ndarray, diffuse: np.ndarray) -> np.ndarray:
    """Return each bin's power gain for `diffuse` sound of the null on `source`. It is small at low frequencies."""
    return np.maximum((make_null_weights(source) * diffuse).sum(axis=0), _MIN_DIFFUSE_GAIN)


@kernel
def compute_residual(covariance: np.ndarray, null_q14: np.ndarray, residual: np.ndarray) -> None:
    """Fill (BIN_COUNT,) `residual` with the power that the null passes."""
    for k in range(BIN_COUNT):
        total = 0
        for component in range(COMPONENT_COUNT):
            total += (covariance[component, k] >> _HEADROOM_BITS) * null_q14[component, k]
        residual[k] = max(total >> (_NULL_BITS - _HEADROOM_BITS), 0)
