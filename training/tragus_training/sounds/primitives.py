"""Random sampling and signal operations that the synthesizers share."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from tragus.framing import SAMPLE_RATE


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_index(weights: Sequence[float] | np.ndarray, rng: np.random.Generator) -> int:
    """Draw an index with a probability proportional to its weight."""
    return int(rng.choice(len(weights), p=np.divide(weights, np.sum(weights))))


def generate_white_noise(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal(sample_count, np.float32)


def make_time_axis_s(sample_count: int) -> np.ndarray:
    return np.arange(sample_count, dtype=np.float32) / SAMPLE_RATE


def normalize_power(signal: np.ndarray) -> np.ndarray:
    """Scale `signal` to unit mean power, as float32."""
    return (signal / np.sqrt(np.mean(np.square(signal)) + 1e-20)).astype(np.float32)


def apply_fades(signal: np.ndarray, fade_s: float) -> np.ndarray:
    """Apply a linear fade-in and fade-out of `fade_s` each, which prevents clicks."""
    times_s = make_time_axis_s(len(signal))
    return signal * np.minimum(np.minimum(times_s, times_s[::-1]) / np.float32(fade_s), 1)


def generate_modulation(sample_count: int, rate_hz: float, rng: np.random.Generator) -> np.ndarray:
    """Interpolate linearly between standard normal values that are drawn at `rate_hz`."""
    knot_count = int(sample_count / SAMPLE_RATE * rate_hz) + 2
    return np.interp(
        np.arange(sample_count), np.arange(knot_count) * SAMPLE_RATE / rate_hz, rng.standard_normal(knot_count)
    )


def sample_equalizer_gains(bin_count: int, std_db: float, rng: np.random.Generator, knot_count: int = 8) -> np.ndarray:
    """Draw (bin_count,) gains up to 8 kHz: a spectral tilt, and deviations of `std_db` at log-spaced knots."""
    gains_db = std_db * (rng.standard_normal(knot_count) + rng.standard_normal() * np.linspace(-1.5, 1.5, knot_count))
    knots_hz = np.geomspace(60, SAMPLE_RATE / 2, knot_count)
    knot_bins = np.rint(knots_hz / (SAMPLE_RATE / 2) * (bin_count - 1)).astype(int)
    gains = 10 ** (gains_db / 20)
    segments = [np.full(knot_bins[0], gains[0], np.float32)]
    for index in range(knot_count - 1):  # many times faster than np.interp
        length = knot_bins[index + 1] - knot_bins[index]
        slope = np.float32((gains[index + 1] - gains[index]) / max(length, 1))
        segments.append(np.float32(gains[index]) + slope * np.arange(length, dtype=np.float32))
    return np.concatenate([*segments, gains[-1:]], dtype=np.float32)


def apply_random_equalizer(
    signal: np.ndarray, std_db: float, rng: np.random.Generator, knot_count: int = 8
) -> np.ndarray:
    fft_size = _choose_fft_size(len(signal))
    spectrum = fft.rfft(signal.astype(np.float32), fft_size)
    gains = sample_equalizer_gains(len(spectrum), std_db, rng, knot_count)
    return fft.irfft(spectrum * gains, fft_size)[: len(signal)]


def convolve_responses(signal: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Convolve a (samples,) `signal` with (channels, taps) `responses`, giving (channels, samples + taps - 1)."""
    length = len(signal) + responses.shape[1] - 1
    fft_size = _choose_fft_size(length)
    return fft.irfft(fft.rfft(signal, fft_size) * fft.rfft(responses, fft_size), fft_size)[:, :length]


def _choose_fft_size(sample_count: int) -> int:
    """Round up to one of four sizes per octave. With more sizes, SciPy's planning costs as much as the transforms."""
    step = 2 ** max(sample_count.bit_length() - 3, 1)
    return -(-sample_count // step) * step


def synthesize_partials(pitch_hz: np.ndarray, ratios: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Sum sinusoids at `ratios` times the (samples,) `pitch_hz`, with (partials, 1 or samples) `amplitudes`."""
    is_below_nyquist = ratios * pitch_hz.max() < SAMPLE_RATE / 2
    phase = (np.cumsum(pitch_hz, dtype=float) * (2 * np.pi / SAMPLE_RATE)).astype(np.float32)
    phase_offsets = np.arange(is_below_nyquist.sum(), dtype=np.float32)[:, None] ** 2  # lowers the crest factor
    sinusoids = np.sin(ratios[is_below_nyquist, None].astype(np.float32) * phase + phase_offsets)
    return (sinusoids * amplitudes[is_below_nyquist].astype(np.float32)).sum(axis=0)


def mix_into(mixture: np.ndarray, start: int, signal: np.ndarray) -> None:
    """Add `signal` to `mixture` from index `start` of the last axis, truncating it at the end of `mixture`."""
    segment = mixture[..., start : start + signal.shape[-1]]
    segment += signal[..., : segment.shape[-1]]
