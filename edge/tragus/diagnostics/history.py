"""The recent spectra of a pair: the current analysis window by bin, and the last 1.5 s by band.

Powers are float32, scaled so that white noise has its mean square, relative to full scale, in every bin and band.
"""

import numpy as np

from tragus._support.kernel import Record, kernel
from tragus.dsp.covariance import COMPONENT_COUNT, IMAGINARY, LEFT, REAL, RIGHT
from tragus.dsp.spectral_stage import BINS_PER_BAND, UNIFORM_BAND_COUNT
from tragus.framing import BIN_HZ, FRAMES_PER_BLOCK

WINDOW_BLOCK_COUNT = 4  # an analysis window lasts 256 ms
WINDOW_FRAME_COUNT = WINDOW_BLOCK_COUNT * FRAMES_PER_BLOCK
WINDOW_BIN_COUNT = 64  # up to 2 kHz
RING_BLOCK_COUNT = 24
BAND_HZ = BIN_HZ[::BINS_PER_BAND].copy()  # a kernel can read only contiguous globals
SPEECH_BANDS = (1, 13)  # as a range: 125 to 3,125 Hz
MIN_POWER = np.float32(1e-12)  # about the rounding error of the STFT

_FLOOR_BIAS = 0.8  # from the minimum of the smoothed power to that of single blocks
_BIN_SCALE = np.float32(1 / (12 * 2.0**38))  # white noise with a mean square of 1 gives a block's bin 12 * 2**38
_BAND_SCALE = np.float32(_BIN_SCALE / BINS_PER_BAND)

HISTORY = np.dtype(
    [
        ("frame_count", np.int64),
        ("cosines", np.float32, len(BIN_HZ)),  # of the phase that compensates a known delay
        ("sines", np.float32, len(BIN_HZ)),
        ("window", np.float32, (COMPONENT_COUNT, WINDOW_BIN_COUNT)),  # the covariance summed over the window
        ("bands", np.float32, (RING_BLOCK_COUNT, COMPONENT_COUNT, UNIFORM_BAND_COUNT)),  # a ring buffer of blocks
        ("floors", np.float32, (2, UNIFORM_BAND_COUNT)),  # of each channel, at the end of the last window
    ],
    align=True,
)


def set_channel_delay(history: np.ndarray, delay_s: float) -> None:
    """Make `history` compensate a right channel that is `delay_s` late."""
    history["cosines"] = np.cos(2 * np.pi * BIN_HZ * delay_s)
    history["sines"] = np.sin(2 * np.pi * BIN_HZ * delay_s)


@kernel
def append_block(pair: Record, history: Record) -> None:
    """Add a PAIR_SPECTRUM. Shorter blocks are summed until they make 64 ms."""
    bands = history.bands[history.frame_count // FRAMES_PER_BLOCK % RING_BLOCK_COUNT]
    if history.frame_count % FRAMES_PER_BLOCK == 0:
        _clear_covariance(bands)
    if history.frame_count % WINDOW_FRAME_COUNT == 0:
        _clear_covariance(history.window[:])
    _add_covariance(pair.band_covariance[:], _BAND_SCALE, BINS_PER_BAND, history, bands)
    _add_covariance(pair.mixture_covariance[:], _BIN_SCALE, 1, history, history.window[:])
    history.frame_count += pair.frame_count


@kernel
def update_floors(pair: Record, history: Record) -> None:
    """Rescale the spectral stage's noise floors into `history.floors`."""
    scale = _FLOOR_BIAS * _BAND_SCALE * FRAMES_PER_BLOCK / pair.frame_count
    for channel in range(2):
        for band in range(UNIFORM_BAND_COUNT):
            floor = pair.band_noise.floor[channel * UNIFORM_BAND_COUNT + band]
            history.floors[channel, band] = floor * scale + MIN_POWER


@kernel
def get_ring_index(history: Record, age: int) -> int:
    """Return the row of `bands` that is `age` blocks older than the newest whole block, or else the oldest row."""
    newest = history.frame_count // FRAMES_PER_BLOCK - 1
    return max(newest - age, 0) % RING_BLOCK_COUNT


@kernel
def _clear_covariance(covariance: np.ndarray) -> None:
    for k in range(covariance.shape[1]):
        covariance[LEFT, k] = covariance[RIGHT, k] = MIN_POWER
        covariance[REAL, k] = covariance[IMAGINARY, k] = 0


@kernel
def _add_covariance(source: np.ndarray, scale: np.float32, bin_step: int, history: Record, total: np.ndarray) -> None:
    for k in range(total.shape[1]):
        cosine = history.cosines[k * bin_step]
        sine = history.sines[k * bin_step]
        real = np.float32(source[REAL, k]) * scale
        imaginary = np.float32(source[IMAGINARY, k]) * scale
        total[LEFT, k] += np.float32(source[LEFT, k]) * scale
        total[RIGHT, k] += np.float32(source[RIGHT, k]) * scale
        total[REAL, k] += real * cosine - imaginary * sine
        total[IMAGINARY, k] += real * sine + imaginary * cosine
