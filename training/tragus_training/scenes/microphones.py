"""Mismatched microphones with self-noise and a random recording gain."""

import numpy as np
from scipy import fft

from tragus.framing import SAMPLE_RATE
from tragus_training.scenes.conditions import Conditions
from tragus_training.sounds.primitives import sample_equalizer_gains, sample_log_uniform

_FREQUENCIES_HZ = np.linspace(0, SAMPLE_RATE / 2, 2_049)  # fine enough for a smooth response
_SKEW_S = 3e-6  # standard deviation of the delay between a real board's channels


def simulate_microphones(
    spectrum: np.ndarray, conditions: Conditions, is_real_board: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return float32 (channels, samples) for the (channels, bins) `spectrum` of the sound pressure."""
    channel_count, bin_count = spectrum.shape
    spectrum = spectrum * _interpolate_bins(_draw_responses(channel_count, conditions, is_real_board, rng), bin_count)
    if rng.random() < 0.97:  # otherwise as noiseless as a synthetic test signal
        self_noise = rng.random((channel_count, 2 * bin_count), np.float32).view(np.complex64)
        self_noise -= np.complex64(0.5 + 0.5j)
        spectrum += self_noise * np.float32(np.sqrt(12 * bin_count) * 10 ** (-rng.uniform(25, 60) / 20))
    if rng.random() < 0.04:  # recorded at a lower sample rate
        cutoff_hz = rng.choice([3_800, 3_800, 5_300])
        spectrum *= _interpolate_bins(np.clip((cutoff_hz - _FREQUENCIES_HZ[None]) / 200, 0, 1), bin_count)
    audio = fft.irfft(spectrum)
    gain = min(10 ** (rng.uniform(-55, -20) / 20), 0.95 / (np.abs(audio).max() + 1e-9))
    return audio * np.float32(gain)


def compute_delay_response(delay_s: float, frequencies_hz: np.ndarray = _FREQUENCIES_HZ) -> np.ndarray:
    return np.exp(-2j * np.pi * frequencies_hz * delay_s)


def _draw_responses(
    channel_count: int, conditions: Conditions, is_real_board: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return (channels, frequencies) responses. Gain mismatch and skew are relative to the last channel."""
    bin_count = len(_FREQUENCIES_HZ)
    corner_spread = conditions.phase_mismatch / 2**0.5
    corners_hz = sample_log_uniform(rng, 15, 120) * np.exp(rng.normal(0, corner_spread, (channel_count, 1)))
    responses = _FREQUENCIES_HZ / (_FREQUENCIES_HZ - 1j * corners_hz) * sample_equalizer_gains(bin_count, 2, rng)
    for response in responses[:-1]:
        response *= sample_equalizer_gains(bin_count, conditions.gain_mismatch_db / 2, rng, 24)
        response *= 10 ** (rng.normal(0, conditions.gain_mismatch_db) / 20)
    if rng.random() < conditions.on_table:
        responses *= 1 + rng.uniform(0.5, 0.9) * compute_delay_response(rng.uniform(0, 1e-4))
    if is_real_board:
        for response in responses[:-1]:
            response *= compute_delay_response(rng.normal(0, _SKEW_S))
        for response in responses:  # each port has its own reflection from the board's edges and the enclosure
            response *= 1 + sample_log_uniform(rng, 0.02, 0.25) * compute_delay_response(
                sample_log_uniform(rng, 5e-5, 1e-3)
            )
    return responses


def _interpolate_bins(responses: np.ndarray, bin_count: int) -> np.ndarray:
    """Interpolate (channels, frequencies) linearly to (channels, `bin_count`), much faster than `np.interp`."""
    responses = responses.astype(np.complex64)
    fractions = np.linspace(0, 1, (bin_count - 1) // (len(_FREQUENCIES_HZ) - 1), endpoint=False, dtype=np.float32)
    segments = responses[:, :-1, None] + np.diff(responses)[..., None] * fractions
    return np.concatenate([segments.reshape(len(responses), -1), responses[:, -1:]], axis=1)
