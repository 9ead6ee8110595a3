"""The beamformer's STFT and its inverse, with a sine window and half overlap.

A real frame has twice the length of the spectral stage's complex FFT, so its even and odd samples are that FFT's real
and imaginary inputs.
"""

from functools import cache

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.beamforming.spectra import BIN_COUNT, FRAME_SIZE, HALF, HOP_SIZE, MIN_POWER, ZERO
from tragus.dsp.stft import FFT_TABLES, apply_butterflies, make_fft_tables, make_phasors
from tragus.framing import BLOCK_SIZE

_DC_POLE_SHIFT = 8  # a pole at 10 Hz; the sine window would spread a DC offset over the lowest harmonics
_Q31_TO_Q19 = np.float32(2**-12)
_Q19_TO_Q15 = np.float32(2**-4)
_MAX_FFT_SUM = np.float32(2**29)  # of the magnitudes of its input, which bounds every intermediate value
_MAX_INT16 = np.float32(2**15 - 1)

TRANSFORM_TABLES = np.dtype(
    [
        ("fft", FFT_TABLES),
        ("window", np.float32, FRAME_SIZE),
        ("twiddles", np.float32, (2, BIN_COUNT)),  # of the step between the complex FFT and the real one
    ]
)

INPUT_STATE = np.dtype(
    [
        ("history", np.float32, HOP_SIZE + BLOCK_SIZE),  # Q19: the previous block's last hop, then this block
        ("offset", np.int64),  # Q31, the DC component
    ]
)


@cache
def make_transform_tables() -> np.ndarray:
    """Return an array of one TRANSFORM_TABLES record."""
    tables = np.zeros(1, TRANSFORM_TABLES)
    tables["fft"] = make_fft_tables("hann")
    tables["window"] = np.sin(np.pi * np.arange(FRAME_SIZE) / FRAME_SIZE)
    tables["twiddles"] = make_phasors(np.arange(BIN_COUNT) / FRAME_SIZE).T
    return tables


@kernel
def push_samples(samples: np.ndarray, state: Record, is_first_block: bool) -> None:
    """Append one channel's block of Q31 `samples` to an INPUT_STATE's history, without their DC component."""
    for index in range(HOP_SIZE):
        state.history[index] = state.history[BLOCK_SIZE + index]
    offset = samples[:HOP_SIZE].sum() // HOP_SIZE if is_first_block else state.offset
    for index in range(BLOCK_SIZE):
        difference = samples[index] - offset
        offset += difference >> _DC_POLE_SHIFT
        state.history[HOP_SIZE + index] = np.float32(difference) * _Q31_TO_Q19
    state.offset = offset


@kernel
def analyze_frame(samples: np.ndarray, tables: Record, spectrum: np.ndarray) -> None:
    """Fill `spectrum` from the first FRAME_SIZE Q19 `samples`, which are within 2**20."""
    packed = allocate_scratch(FRAME_SIZE, np.int32)
    for index in range(BIN_COUNT):
        packed[index] = np.int32(samples[2 * index] * tables.window[2 * index])
        packed[BIN_COUNT + index] = np.int32(samples[2 * index + 1] * tables.window[2 * index + 1])
    transformed = allocate_scratch((2, BIN_COUNT + 1), np.float32)
    _compute_fft(packed, tables.fft, transformed)
    transformed[0, BIN_COUNT] = transformed[0, 0]
    transformed[1, BIN_COUNT] = transformed[1, 0]
    _combine_mirrored_bins(transformed, tables.twiddles[:], spectrum)


@kernel
def synthesize_frame(spectrum: np.ndarray, tables: Record, overlap: np.ndarray, audio: np.ndarray) -> None:
    """Fill one hop of int16 `audio` by overlap-add, and keep the second half of the frame in `overlap`.

    The inverse transform is the forward one between two conjugations.
    """
    conjugate = allocate_scratch((2, BIN_COUNT + 1), np.float32)
    for k in range(BIN_COUNT):
        conjugate[0, k] = spectrum[0, k]
        conjugate[1, k] = -spectrum[1, k]
    conjugate[1, 0] = ZERO
    conjugate[:, BIN_COUNT] = ZERO
    combined = allocate_scratch((2, BIN_COUNT), np.float32)
    _combine_mirrored_bins(conjugate, tables.twiddles[:], combined)

    magnitude_sum = MIN_POWER
    for k in range(BIN_COUNT):
        magnitude_sum += abs(combined[0, k]) + abs(combined[1, k])
    scale = _MAX_FFT_SUM / magnitude_sum
    packed = allocate_scratch(FRAME_SIZE, np.int32)
    for k in range(BIN_COUNT):
        packed[k] = np.int32(combined[0, k] * scale)
        packed[BIN_COUNT + k] = np.int32(combined[1, k] * scale)
    _compute_fft(packed, tables.fft, conjugate)

    gain = _Q19_TO_Q15 / (scale * np.float32(BIN_COUNT))
    frame = allocate_scratch(FRAME_SIZE, np.float32)
    for index in range(BIN_COUNT):
        frame[2 * index] = conjugate[0, index] * gain * tables.window[2 * index]
        frame[2 * index + 1] = -conjugate[1, index] * gain * tables.window[2 * index + 1]
    for index in range(HOP_SIZE):
        audio[index] = np.int32(np.rint(max(-_MAX_INT16, min(_MAX_INT16, overlap[index] + frame[index]))))
        overlap[index] = frame[HOP_SIZE + index]


@kernel
def _compute_fft(source: np.ndarray, fft_tables: Record, transformed: np.ndarray) -> None:
    """Transform the real parts and then imaginary parts in `source`, which is overwritten."""
    target = allocate_scratch(FRAME_SIZE, np.int32)
    for stage in range(len(fft_tables.twiddles)):
        apply_butterflies(source, fft_tables.twiddles[stage], target)
        source, target = target, source
    for k in range(BIN_COUNT):
        transformed[0, k] = source[fft_tables.order[k]]
        transformed[1, k] = source[BIN_COUNT + fft_tables.order[k]]


@kernel
def _combine_mirrored_bins(source: np.ndarray, twiddles: np.ndarray, target: np.ndarray) -> None:
    """Convert between the spectrum of a real frame and the FFT of its packed samples. `source` has a Nyquist bin."""
    for k in range(BIN_COUNT):
        mirror = np.uint64(BIN_COUNT - k)
        even_real = source[0, k] + source[0, mirror]
        even_imaginary = source[1, k] - source[1, mirror]
        odd_real = source[1, k] + source[1, mirror]
        odd_imaginary = source[0, mirror] - source[0, k]
        target[0, k] = HALF * (even_real + odd_real * twiddles[0, k] - odd_imaginary * twiddles[1, k])
        target[1, k] = HALF * (even_imaginary + odd_real * twiddles[1, k] + odd_imaginary * twiddles[0, k])
