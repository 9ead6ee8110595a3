"""The fixed-point STFT. One complex FFT transforms two channels, as its real and imaginary inputs."""

from functools import cache

import numpy as np

from tragus._support.kernel import Record, allocate_scratch, kernel
from tragus.dsp.fixed_point import round_shift, to_fixed_point
from tragus.framing import BIN_COUNT, BLOCK_SIZE, FRAME_SIZE, FRAMES_PER_BLOCK, HOP_SIZE

WINDOW_FUNCTIONS = {"hann": np.hanning, "hamming": np.hamming}

_FFT_STAGE_COUNT = FRAME_SIZE.bit_length() - 1
_DC_POLE_SHIFT = 7  # a pole at 127/128, which is 20 Hz
_Q31_TO_Q19 = 12

FFT_TABLES = np.dtype(
    [
        ("window", np.int32, FRAME_SIZE),  # Q15
        ("twiddles", np.int32, (_FFT_STAGE_COUNT, FRAME_SIZE)),  # Q30: each stage's cosines, then its negated sines
        ("order", np.uint32, FRAME_SIZE),  # the bit-reversed index of each bin
    ]
)

CHANNEL_STATE = np.dtype(
    [
        ("stft", np.int32, (FRAMES_PER_BLOCK, 2, BIN_COUNT)),  # Q20 real and imaginary parts, within 2**29
        ("history", np.int32, HOP_SIZE + BLOCK_SIZE),  # Q19: the previous block's last hop, then this block
        ("previous_input", np.int64),  # Q31, of the high-pass filter
        ("previous_output", np.int64),
    ]
)


@cache
def make_fft_tables(window_name: str) -> np.ndarray:
    """Return an array of one FFT_TABLES record."""
    butterflies = np.arange(BIN_COUNT)
    cycles = np.array([butterflies >> stage << stage for stage in range(_FFT_STAGE_COUNT)]) / FRAME_SIZE
    tables = np.zeros(1, FFT_TABLES)
    tables["window"] = to_fixed_point(WINDOW_FUNCTIONS[window_name](FRAME_SIZE + 1)[:-1], 15)
    tables["twiddles"] = to_fixed_point(make_phasors(cycles), 30).reshape(_FFT_STAGE_COUNT, FRAME_SIZE)
    tables["order"] = np.arange(FRAME_SIZE).reshape((2,) * _FFT_STAGE_COUNT).T.ravel()
    return tables


def make_phasors(cycles: np.ndarray) -> np.ndarray:
    """Return the cosine and the negated sine of `cycles`, stacked along a new second axis."""
    radians = 2 * np.pi * cycles
    return np.stack([np.cos(radians), -np.sin(radians)], axis=1)


@kernel
def compute_stft(samples: np.ndarray, tables: Record, channels: np.ndarray, is_first_block: bool) -> None:
    """Fill the `stft` of an even number of CHANNEL_STATE `channels` from a block of Q31 (samples, channels)."""
    last_column = samples.shape[1] - 1
    for index in range(0, len(channels) - 1, 2):
        first = channels[index]
        second = channels[index + 1]
        first_samples = samples[:, min(index, last_column)]
        second_samples = samples[:, min(index + 1, last_column)]
        if is_first_block:  # extend the first sample backward, so that a DC offset makes no step
            first.previous_input = first_samples[0]
            second.previous_input = second_samples[0]
        _remove_dc(first_samples, second_samples, first, second)
        for frame in range(len(samples) // HOP_SIZE):
            _transform_frame(frame, tables, first, second)


@kernel
def _remove_dc(first_samples: np.ndarray, second_samples: np.ndarray, first: Record, second: Record) -> None:
    """High-pass two channels into their `history`. The filter at most doubles a peak, so that is within 2**20."""
    sample_count = len(first_samples)
    for index in range(HOP_SIZE):
        first.history[index] = first.history[index + sample_count]
        second.history[index] = second.history[index + sample_count]

    # The recursion is bound by latency, so two channels in one loop cost as much as one.
    first_input = first.previous_input
    second_input = second.previous_input
    first_output = first.previous_output
    second_output = second.previous_output
    for index in range(sample_count):
        first_output += first_samples[index] - first_input - (first_output >> _DC_POLE_SHIFT)
        second_output += second_samples[index] - second_input - (second_output >> _DC_POLE_SHIFT)
        first_input = first_samples[index]
        second_input = second_samples[index]
        first.history[HOP_SIZE + index] = round_shift(first_output, _Q31_TO_Q19)
        second.history[HOP_SIZE + index] = round_shift(second_output, _Q31_TO_Q19)
    first.previous_input = first_input
    second.previous_input = second_input
    first.previous_output = first_output
    second.previous_output = second_output


@kernel
def _transform_frame(frame: int, tables: Record, first: Record, second: Record) -> None:
    source = allocate_scratch(2 * FRAME_SIZE, np.int32)  # real parts, then imaginary parts
    target = allocate_scratch(2 * FRAME_SIZE, np.int32)
    first_samples = first.history[frame * HOP_SIZE :]
    second_samples = second.history[frame * HOP_SIZE :]
    for index in range(FRAME_SIZE):
        source[index] = round_shift(first_samples[index] * tables.window[index], 15)
        source[FRAME_SIZE + index] = round_shift(second_samples[index] * tables.window[index], 15)
    for stage in range(_FFT_STAGE_COUNT):
        apply_butterflies(source, tables.twiddles[stage], target)
        source, target = target, source
    _separate_channels(source, tables.order[:], first.stft[frame], second.stft[frame])


@kernel
def apply_butterflies(source: np.ndarray, twiddles: np.ndarray, target: np.ndarray) -> None:
    """Run one stage of Pease's FFT, in which every stage is one long loop that vectorizes.

    Nothing is scaled down: a window sums to less than 2**9, so values stay within 2**30.
    """
    for index in range(BIN_COUNT):
        cosine = twiddles[index]
        sine = twiddles[BIN_COUNT + index]
        real = source[index]
        imaginary = source[FRAME_SIZE + index]
        upper_real = source[BIN_COUNT + index]
        upper_imaginary = source[FRAME_SIZE + BIN_COUNT + index]
        real_difference = np.int32(real - upper_real)
        imaginary_difference = np.int32(imaginary - upper_imaginary)
        target[2 * index] = real + upper_real
        target[2 * index + 1] = round_shift(real_difference * cosine - imaginary_difference * sine, 30)
        target[FRAME_SIZE + 2 * index] = imaginary + upper_imaginary
        target[FRAME_SIZE + 2 * index + 1] = round_shift(real_difference * sine + imaginary_difference * cosine, 30)


@kernel
def _separate_channels(transform: np.ndarray, order: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Split `transform` into its conjugate-symmetric part, which is the `first` channel, and the rest."""
    for k in range(BIN_COUNT):
        positive = order[k]
        negative = order[-k & (FRAME_SIZE - 1)]
        positive_real = transform[positive]
        negative_real = transform[negative]
        positive_imaginary = transform[FRAME_SIZE + positive]
        negative_imaginary = transform[FRAME_SIZE + negative]
        first[0, k] = positive_real + negative_real
        first[1, k] = positive_imaginary - negative_imaginary
        second[0, k] = positive_imaginary + negative_imaginary
        second[1, k] = negative_real - positive_real
