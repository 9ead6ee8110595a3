"""The one stage that turns blocks of samples into spectra. docs/fixed-point.md specifies its arithmetic."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from tragus._support.kernel import ArraySpec, Dimension, Record, allocate_scratch, entry_point, kernel
from tragus.dsp.covariance import COMPONENT_COUNT, COVARIANCE_SHAPE, compute_covariance, compute_trace
from tragus.dsp.noise import make_floor_dtype, track_noise_covariance, track_noise_floor
from tragus.dsp.stft import CHANNEL_STATE, FFT_TABLES, compute_stft, make_fft_tables
from tragus.framing import BIN_COUNT, BLOCK_SIZE, FRAMES_PER_BLOCK, HOP_SIZE, MAX_MICROPHONE_COUNT

# Bands of 250 Hz, centred on multiples of that. Band 0 is rumble, and stays empty.
UNIFORM_BAND_COUNT = 32
BINS_PER_BAND = BIN_COUNT // UNIFORM_BAND_COUNT

_MAX_PAIR_COUNT = MAX_MICROPHONE_COUNT * (MAX_MICROPHONE_COUNT - 1) // 2
_LEVEL_STRIDE = 4
_LEVEL_LAG = 12  # samples; a difference over this lag passes most at 670 Hz, where speech has its power

PAIR_SPECTRUM = np.dtype(
    [
        ("frame_covariances", np.int64, (FRAMES_PER_BLOCK, *COVARIANCE_SHAPE)),
        ("mixture_covariance", np.int64, COVARIANCE_SHAPE),  # the sum over the block's frames
        ("noise_covariance", np.int64, COVARIANCE_SHAPE),
        ("power", np.int64, BIN_COUNT),  # the trace of the mixture covariance
        ("noise", make_floor_dtype(BIN_COUNT)),  # of that power
        ("band_covariance", np.int64, (COMPONENT_COUNT, UNIFORM_BAND_COUNT)),  # the mixture, summed over each band
        ("band_noise", make_floor_dtype(2 * UNIFORM_BAND_COUNT)),  # of the left channel's bands, then the right's
        ("channel_indices", np.int64, 2),  # of the left and the right microphone
        ("frame_count", np.int64),
        ("block_index", np.int64),  # since the last reset
    ]
)

SAMPLES_SPEC = ArraySpec(
    np.int32, Dimension("samples", HOP_SIZE, BLOCK_SIZE), Dimension("channels", 2, MAX_MICROPHONE_COUNT)
)
PAIR_SPEC = ArraySpec(PAIR_SPECTRUM, 1)


class Spectrum(Struct, gc=False):
    """One block as the spectral stage describes it. The next block overwrites every array.

    Attributes:
        samples: Q31 (block_size, channels).
        level_db: The block's level in the speech band, against an arbitrary reference.
        channels: A CHANNEL_STATE record for each channel, with its `stft`.
        pairs: For each pair of microphones, an array of one PAIR_SPECTRUM record.
        all_pairs: The same records as one array.
    """

    samples: np.ndarray
    level_db: float
    channels: np.ndarray
    pairs: tuple[np.ndarray, ...]
    all_pairs: np.ndarray


class SpectralStage:
    """Computes each channel's STFT, and the covariances and noise floor of each of `pairs`.

    Attributes:
        level_channels: The two channels whose level is measured.
    """

    def __init__(
        self, channel_count: int = 2, pairs: Sequence[tuple[int, int]] = ((0, 1),), window: str = "hann"
    ) -> None:
        self._fft_tables = make_fft_tables(window)
        self._pair_indices = pairs
        self.level_channels = pairs[0]
        self._channels = np.zeros(channel_count + channel_count % 2, CHANNEL_STATE)
        self._pairs = np.zeros(len(pairs), PAIR_SPECTRUM)
        self._channel_view = self._channels[:channel_count]
        self._pair_views = tuple(self._pairs[:, None])
        self.reset()

    def reset(self) -> None:
        """Discard all state, including the noise estimates."""
        self._channels.fill(0)
        self._pairs.fill(0)
        self._pairs["channel_indices"] = self._pair_indices
        self._pairs["block_index"] = -1

    def process_block(self, samples: np.ndarray) -> Spectrum:
        """Analyze Q31 (block_size, channels) `samples` at 16 kHz, where block_size is 1, 2 or 4 hops."""
        level_db = _analyze_block(samples, self._fft_tables, self._channels, self._pairs, *self.level_channels)
        return Spectrum(samples, level_db, self._channel_view, self._pair_views, self._pairs)

    def iterate_spectra(self, samples: np.ndarray, block_size: int = BLOCK_SIZE) -> Iterator[Spectrum]:
        """Yield the spectrum of each whole block of Q31 (samples, channels), leaving out any remainder."""
        block = np.empty((block_size, samples.shape[1]), samples.dtype)
        for end in range(block_size, len(samples) + 1, block_size):
            block[:] = samples[end - block_size : end]
            yield self.process_block(block)


@entry_point(
    samples=SAMPLES_SPEC,
    fft_tables=ArraySpec(FFT_TABLES, 1),
    channels=ArraySpec(CHANNEL_STATE, Dimension("padded channels", 2, MAX_MICROPHONE_COUNT)),
    pairs=ArraySpec(PAIR_SPECTRUM, Dimension("pairs", 1, _MAX_PAIR_COUNT)),
)
def _analyze_block(
    samples: np.ndarray,
    fft_tables: np.ndarray,
    channels: np.ndarray,
    pairs: np.ndarray,
    left_index: int,
    right_index: int,
) -> float:
    compute_stft(samples, fft_tables[0], channels, pairs[0].block_index < 0)
    for index in range(len(pairs)):
        pair = pairs[index]
        pair.block_index += 1
        pair.frame_count = len(samples) // HOP_SIZE
        left = channels[pair.channel_indices[0] % len(channels)]
        right = channels[pair.channel_indices[1] % len(channels)]
        _compute_covariances(left, right, pair)
        _track_noise(pair)
    return _measure_level_db(samples[:, left_index % samples.shape[1]], samples[:, right_index % samples.shape[1]])


@kernel
def _compute_covariances(left: Record, right: Record, pair: Record) -> None:
    mixture = pair.mixture_covariance
    for frame in range(pair.frame_count):
        covariance = pair.frame_covariances[frame]
        compute_covariance(left.stft[frame], right.stft[frame], covariance)
        for component in range(COMPONENT_COUNT):
            for k in range(BIN_COUNT):
                mixture[component, k] = covariance[component, k] + (mixture[component, k] if frame else 0)
    compute_trace(mixture[:], pair.power[:])

    for component in range(COMPONENT_COUNT):
        for band in range(1, UNIFORM_BAND_COUNT):
            total = 0
            for offset in range(BINS_PER_BAND):
                total += mixture[component, band * BINS_PER_BAND - BINS_PER_BAND // 2 + offset]
            pair.band_covariance[component, band] = total


@kernel
def _track_noise(pair: Record) -> None:
    track_noise_floor(pair.power[:], pair.block_index, pair.noise)
    track_noise_covariance(pair.mixture_covariance[:], pair.noise.floor[:], pair.noise_covariance[:])

    band_power = allocate_scratch(2 * UNIFORM_BAND_COUNT, np.int64)
    for channel in range(2):
        for band in range(UNIFORM_BAND_COUNT):
            band_power[channel * UNIFORM_BAND_COUNT + band] = pair.band_covariance[channel, band]
    track_noise_floor(band_power, pair.block_index, pair.band_noise)


@kernel
def _measure_level_db(left_samples: np.ndarray, right_samples: np.ndarray) -> float:
    """Measure the energy of two channels' differences, which excludes DC and rumble."""
    energy = 1.0
    for index in range(_LEVEL_LAG, len(left_samples), _LEVEL_STRIDE):
        left = float(left_samples[index]) - float(left_samples[index - _LEVEL_LAG])
        right = float(right_samples[index]) - float(right_samples[index - _LEVEL_LAG])
        energy += left * left + right * right
    return 10 * np.log10(energy)
