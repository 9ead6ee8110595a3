"""Synthesizers of harmonic sounds that a VAD can mistake for speech."""

import numpy as np
from scipy import signal

from tragus.framing import SAMPLE_RATE
from tragus_training.sounds.primitives import (
    apply_fades,
    apply_random_equalizer,
    generate_modulation,
    generate_white_noise,
    make_time_axis_s,
    mix_into,
    normalize_power,
    sample_log_uniform,
    synthesize_partials,
)

_HARMONICS = np.arange(1, 25)


def synthesize_animal_calls(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize calls or squeaks: a high, arched pitch contour with jitter and noise, through fixed resonances."""
    mixture = np.zeros(sample_count, np.float32)
    base_pitch_hz = sample_log_uniform(rng, 380, 1_600)
    mean_duration_s = sample_log_uniform(rng, 0.1, 1.2)
    amplitudes = np.exp(0.8 * rng.standard_normal(len(_HARMONICS))) / _HARMONICS ** rng.uniform(0, 1.6)
    curvature = rng.uniform(-0.1, 0.5)
    slope = rng.uniform(-0.4, 0.3)
    jitter = sample_log_uniform(rng, 0.003, 0.12)
    noise_gain = sample_log_uniform(rng, 0.02, 1)
    start = 0
    while start < sample_count:
        length = int(mean_duration_s * rng.uniform(0.7, 1.3) * SAMPLE_RATE)
        ramp = np.linspace(0, 1, length)
        log_contour = curvature * np.sin(np.pi * ramp) + slope * ramp + jitter * generate_modulation(length, 90, rng)
        pitch_hz = base_pitch_hz * np.exp(log_contour + rng.normal(0, 0.05))
        tone = normalize_power(synthesize_partials(pitch_hz, _HARMONICS, amplitudes[:, None]))
        call = tone + noise_gain * generate_white_noise(length, rng)
        mix_into(mixture, start, apply_fades(call, mean_duration_s * rng.uniform(0.05, 0.4)))
        start += length + int(sample_log_uniform(rng, 0.05, 0.8) * SAMPLE_RATE)
    return apply_random_equalizer(mixture, 6, rng, knot_count=20)


def synthesize_sustained_notes(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a cello or a horn: as many harmonics as a voice, but a steady pitch and fixed resonances."""
    mixture = np.zeros(sample_count, np.float32)
    min_pitch_hz = sample_log_uniform(rng, 60, 300)
    mean_duration_s = sample_log_uniform(rng, 0.2, 1.5)
    amplitudes = 1 / _HARMONICS ** rng.uniform(0.4, 1.8)
    vibrato_depth = rng.uniform(0, 0.02) if rng.random() < 0.6 else 0
    start = 0
    while start < sample_count:
        length = int(mean_duration_s * rng.uniform(0.5, 1.5) * SAMPLE_RATE)
        times_s = make_time_axis_s(length)
        onset_glide = rng.uniform(0, 0.05) * np.exp(-times_s / 0.03)
        pitch_bend = 1 + vibrato_depth * np.sin(2 * np.pi * rng.uniform(4.5, 6.5) * times_s) - onset_glide
        envelope = np.exp(0.25 * generate_modulation(length, 4, rng))
        pitch_hz = min_pitch_hz * 2 ** (rng.integers(14) / 12) * pitch_bend
        tone = normalize_power(synthesize_partials(pitch_hz, _HARMONICS, amplitudes[:, None]))
        note = (tone + 0.03 * generate_white_noise(length, rng)) * envelope
        mix_into(mixture, start, apply_fades(note, sample_log_uniform(rng, 0.015, 0.1)))
        start += length + int(rng.uniform(-0.04, 0.15) * SAMPLE_RATE)
    return apply_random_equalizer(mixture, 6, rng, knot_count=24)


def synthesize_sweeps(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a repeating exponential sweep of a sinusoid, a harmonic tone or narrowband noise."""
    period_s = sample_log_uniform(rng, 0.15, 6)
    start_hz, end_hz = sample_log_uniform(rng, 50, 7_000), sample_log_uniform(rng, 50, 7_000)
    pitch_hz = start_hz * (end_hz / start_hz) ** (make_time_axis_s(sample_count) / period_s % 1)
    harmonics = np.arange(1, rng.choice([2, 2, 4, 10]))
    tone = synthesize_partials(pitch_hz, harmonics, 1 / harmonics[:, None])
    if rng.random() < 0.3:
        tone *= signal.lfilter([1], [1, -rng.uniform(0.9, 0.995)], generate_white_noise(sample_count, rng))
    return tone
