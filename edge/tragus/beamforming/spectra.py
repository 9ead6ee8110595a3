"""Arithmetic on float32 (2, BIN_COUNT) spectra, which hold the real parts and then the imaginary parts.

Each operation is one short loop over the bins, which vectorizes. So does the matrix algebra that is built from them.
Constants are float32, because a Python number would promote a whole expression to float64.
"""

import numpy as np

from tragus._support.kernel import kernel
from tragus.beamforming import LATENCY_SAMPLES
from tragus.framing import BLOCK_SIZE

# Twice the spectral stage's frames, so that a null spans more of an interferer's early reflections.
HOP_SIZE = LATENCY_SAMPLES
FRAME_SIZE = 2 * HOP_SIZE
FRAMES_PER_BLOCK = BLOCK_SIZE // HOP_SIZE
BIN_COUNT = FRAME_SIZE // 2  # from DC up, without the Nyquist bin
SPECTRUM_SHAPE = (2, BIN_COUNT)

ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
MIN_POWER = np.float32(1)  # far below the rounding noise of Q19 samples; it keeps every quotient finite


@kernel
def compute_power(spectrum: np.ndarray, k: int) -> np.float32:
    return spectrum[0, k] * spectrum[0, k] + spectrum[1, k] * spectrum[1, k]


@kernel
def add_power(spectrum: np.ndarray, total: np.ndarray) -> None:
    for k in range(BIN_COUNT):
        total[k] += compute_power(spectrum, k)


@kernel
def copy_spectrum(source: np.ndarray, target: np.ndarray) -> None:
    for part in range(2):
        for k in range(BIN_COUNT):
            target[part, k] = source[part, k]


@kernel
def scale_spectrum(source: np.ndarray, factors: np.ndarray, target: np.ndarray) -> None:
    """Fill `target` with `source` times the real (BIN_COUNT,) `factors`."""
    for part in range(2):
        for k in range(BIN_COUNT):
            target[part, k] = source[part, k] * factors[k]


@kernel
def subtract_product(first: np.ndarray, second: np.ndarray, total: np.ndarray) -> None:
    """Subtract `first` times `second` from `total`."""
    for k in range(BIN_COUNT):
        real = first[0, k] * second[0, k] - first[1, k] * second[1, k]
        imaginary = first[1, k] * second[0, k] + first[0, k] * second[1, k]
        total[0, k] -= real
        total[1, k] -= imaginary


@kernel
def add_cross_spectrum(first: np.ndarray, second: np.ndarray, factor: np.float32, total: np.ndarray) -> None:
    """Add `factor` times `first` times the conjugate of `second` to `total`."""
    for k in range(BIN_COUNT):
        real = first[0, k] * second[0, k] + first[1, k] * second[1, k]
        imaginary = first[1, k] * second[0, k] - first[0, k] * second[1, k]
        total[0, k] += factor * real
        total[1, k] += factor * imaginary


@kernel
def average_cross_spectrum(first: np.ndarray, second: np.ndarray, decays: np.ndarray, mean: np.ndarray) -> None:
    """Multiply `mean` by `decays`, and add `first` times the conjugate of `second`."""
    for k in range(BIN_COUNT):
        real = first[0, k] * second[0, k] + first[1, k] * second[1, k]
        imaginary = first[1, k] * second[0, k] - first[0, k] * second[1, k]
        mean[0, k] = flush_denormal(mean[0, k] * decays[k] + real)
        mean[1, k] = flush_denormal(mean[1, k] * decays[k] + imaginary)


@kernel
def flush_denormal(value: np.float32) -> np.float32:
    """Return 0 for a `value` that is about to decay into the denormal range, where arithmetic is slow."""
    return value if abs(value) > np.float32(1e-12) else ZERO
