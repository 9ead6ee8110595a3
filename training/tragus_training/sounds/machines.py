"""Synthesizers of the robot and room noises that the corpora lack."""

import numpy as np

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


def synthesize_fan(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize broadband flow noise with a blade-pass tone or mains hum."""
    base_pitch_hz = rng.choice([50, 60, 100, 120, sample_log_uniform(rng, 40, 500)])
    pitch_hz = base_pitch_hz * (1 + 0.003 * generate_modulation(sample_count, 2, rng))
    tones = synthesize_partials(pitch_hz, np.arange(1, 17), rng.random((16, 1)) ** 3)
    noise = apply_random_equalizer(generate_white_noise(sample_count, rng), 8, rng, knot_count=14)
    flow_noise = noise * (1 + rng.uniform(0, 0.15) * generate_modulation(sample_count, 8, rng))
    return normalize_power(flow_noise) + normalize_power(tones) * sample_log_uniform(rng, 0.05, 3)


def synthesize_servo(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a geared motor that makes intermittent movements with trapezoidal speed profiles."""
    speed = np.zeros(sample_count, np.float32)
    start = int(rng.uniform(0, 0.5) * min(SAMPLE_RATE, sample_count))
    while start < sample_count:
        length = int(sample_log_uniform(rng, 0.12, 2.5) * SAMPLE_RATE)
        plateau = np.full(length, rng.uniform(0.7, 1), np.float32)
        mix_into(speed, start, apply_fades(plateau, sample_log_uniform(rng, 0.01, 0.3)))
        start += length + int(sample_log_uniform(rng, 0.05, 1.2) * SAMPLE_RATE)
    return synthesize_motor(speed, rng)


def synthesize_motor(speed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a geared motor whose pitch and amplitude follow the (samples,) `speed`, from 0 to 1."""
    sample_count = len(speed)
    ratios = np.append(np.arange(1, 11), rng.uniform(0.3, 14, 4))  # harmonics, and inharmonic gear tones
    nominal_pitch_hz = sample_log_uniform(rng, 90, 1_500) * (0.4 + 0.6 * speed)
    pitch_hz = nominal_pitch_hz * (1 + 0.01 * generate_modulation(sample_count, 15, rng))
    tones = normalize_power(synthesize_partials(pitch_hz, ratios, rng.random((len(ratios), 1)) ** 2))
    mesh_modulation = 1 + rng.uniform(0, 1) * np.sin(
        np.cumsum(pitch_hz) * (2 * np.pi / SAMPLE_RATE / rng.uniform(4, 20))
    )
    noise = normalize_power(apply_random_equalizer(generate_white_noise(sample_count, rng), 8, rng))
    gear_noise = mesh_modulation * noise
    return speed * (tones + sample_log_uniform(rng, 0.05, 2) * gear_noise)


def synthesize_impact(rng: np.random.Generator, decay_s: float) -> np.ndarray:
    """Synthesize one impact: a noise burst and six damped modes, with time constants of about `decay_s`."""
    times_s = make_time_axis_s(int(min(6 * decay_s, 1) * SAMPLE_RATE))
    mode_ratios = np.exp(rng.uniform(0, 2.5, 6))
    envelopes = np.exp(-times_s / (decay_s * rng.uniform(0.3, 1.2, (6, 1)))) * rng.random((6, 1))
    modes = synthesize_partials(np.full(len(times_s), sample_log_uniform(rng, 50, 2_000)), mode_ratios, envelopes)
    noise = apply_random_equalizer(generate_white_noise(len(times_s), rng), 7, rng)
    burst = noise * np.exp(-times_s / (decay_s * rng.uniform(0.2, 1)))
    return normalize_power(burst) + normalize_power(modes) * sample_log_uniform(rng, 0.1, 4)


def synthesize_impact_train(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize 1 to 80 impacts per second, like knocks, footsteps, typing, machinery or applause."""
    mixture = np.zeros(sample_count, np.float32)
    rate_hz = sample_log_uniform(rng, 1, 80)
    decay_s = sample_log_uniform(rng, 0.003, min(0.15, 0.8 / rate_hz))
    impacts = [synthesize_impact(rng, decay_s * rng.uniform(0.6, 1.5)) for _ in range(rng.integers(1, 10))]
    gamma_shape = sample_log_uniform(rng, 1, 200)  # 1 is a Poisson process, and 200 is nearly periodic
    time_s = rng.uniform(0, 0.3)
    while time_s * SAMPLE_RATE < sample_count:
        impact = impacts[rng.integers(len(impacts))]
        mix_into(mixture, int(time_s * SAMPLE_RATE), impact * np.exp(0.5 * rng.standard_normal()))
        interval_s = rng.gamma(gamma_shape, 1 / (gamma_shape * rate_hz))
        has_pause = rng.random() < 0.2 / rate_hz
        pause_s = rng.random()
        time_s += interval_s + pause_s if has_pause else interval_s
    return mixture


def synthesize_alarm(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize beeps, a two-tone signal, a ringtone or a siren."""
    phase = make_time_axis_s(sample_count) * sample_log_uniform(rng, 0.4, 8) % 1  # in cycles
    contours = [0 * phase, phase, phase > 0.5, np.sin(np.pi * phase)]  # constant, sawtooth, square and half sine
    pitch_hz = sample_log_uniform(rng, 250, 3_500) * (1 + rng.uniform(0.05, 0.8) * contours[rng.integers(4)])
    harmonics = np.arange(1, 9)
    amplitudes = rng.random((8, 1)) / harmonics[:, None] ** rng.uniform(0.5, 3)
    duty_cycle = rng.uniform(0.2, 1.3)
    gate = np.clip(100 * np.minimum(phase, duty_cycle - phase), 0, 1)  # its short ramps prevent clicks
    return synthesize_partials(pitch_hz, harmonics, amplitudes) * gate


def synthesize_modulated_noise(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize noise that is amplitude-modulated at syllabic rates, like rustling, wind or running water."""
    rate_hz = sample_log_uniform(rng, 1, 14)
    depth = rng.uniform(0.3, 1.3)
    carriers = [
        normalize_power(apply_random_equalizer(generate_white_noise(sample_count, rng), 10, rng, knot_count=16))
        for _ in range(2)
    ]
    mixture = np.zeros(sample_count)
    for carrier in carriers:
        mixture += carrier * np.exp(depth * generate_modulation(sample_count, rate_hz, rng))
    return mixture
