"""A synthesizer of random instrumental music, the sound that a VAD most often mistakes for speech."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tragus.framing import SAMPLE_RATE
from tragus_training.sounds.machines import synthesize_impact
from tragus_training.sounds.primitives import (
    generate_white_noise,
    make_time_axis_s,
    mix_into,
    normalize_power,
    sample_log_uniform,
    synthesize_partials,
)

_MAJOR_SCALE_SEMITONES = np.array([0, 2, 4, 5, 7, 9, 11])
_IDIOPHONE_PARTIAL_RATIOS = (
    [1, 4, 10, 18],  # a tuned bar
    [1, 2.76, 5.4, 8.93],  # a uniform bar
    [1, 2, 2.4, 3, 4, 5.3],  # a bell
)
_NOTE_LENGTHS_STEPS = (0.5, 1, 1, 1, 2, 3)
_NOTE_PROBABILITY = 0.88  # otherwise a rest
_MAX_NOTE_S = 1.5
_RELEASE_S = 0.04
_DRUMS_PROBABILITY = 0.6
_PATTERN_STEP_COUNT = 8


class _Accompaniment(NamedTuple):
    probability: float
    steps_per_beat: int
    octave: int
    voice_count: int


_ACCOMPANIMENTS = (
    _Accompaniment(probability=0.6, steps_per_beat=1, octave=0, voice_count=1),  # a bass
    _Accompaniment(probability=0.55, steps_per_beat=1, octave=2, voice_count=3),  # chords
    _Accompaniment(probability=0.25, steps_per_beat=2, octave=3, voice_count=1),  # a second melody
)


def synthesize_music(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a melody with random accompaniments and drums, in one key and tempo."""
    beat_s = rng.uniform(0.28, 0.8)
    key_hz = 55 * 2 ** rng.random()
    mixture = _synthesize_part(sample_count, beat_s / 2, key_hz * 2 ** rng.integers(1, 4), 1, rng)
    for part in _ACCOMPANIMENTS:
        if rng.random() < part.probability:
            root_hz = key_hz * 2**part.octave * 0.75  # a fourth below
            notes = _synthesize_part(sample_count, beat_s / part.steps_per_beat, root_hz, part.voice_count, rng)
            mixture += notes * sample_log_uniform(rng, 0.4, 2.5)
    if rng.random() < _DRUMS_PROBABILITY:
        mixture += _synthesize_drums(sample_count, beat_s / 2, rng) * sample_log_uniform(rng, 0.15, 1.5)
    return mixture


def _synthesize_part(
    sample_count: int, step_s: float, root_hz: float, voice_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Synthesize one instrument's random walk on the scale, with `voice_count` notes stacked in thirds."""
    mixture = np.zeros(sample_count, np.float32)
    synthesize_note = cache(_make_instrument(rng))
    legato = sample_log_uniform(rng, 0.6, 2.5)
    time_s = 0.0
    degree = 0
    while time_s * SAMPLE_RATE < sample_count:
        duration_s = step_s * _NOTE_LENGTHS_STEPS[rng.integers(len(_NOTE_LENGTHS_STEPS))]
        degree = int(np.clip(degree + rng.integers(-3, 4), -3, 8))
        if rng.random() < _NOTE_PROBABILITY or not time_s:
            for chord_degree in range(degree, degree + 2 * voice_count, 2):
                octave, scale_index = divmod(chord_degree, len(_MAJOR_SCALE_SEMITONES))
                pitch_hz = root_hz * 2 ** (octave + _MAJOR_SCALE_SEMITONES[scale_index] / 12)
                note = synthesize_note(pitch_hz, min(duration_s * legato, _MAX_NOTE_S))
                start = int((time_s + rng.uniform(0, 0.02)) * SAMPLE_RATE)
                mix_into(mixture, start, note * rng.uniform(0.4, 1))
        time_s += duration_s
    return normalize_power(mixture)


def _make_instrument(rng: np.random.Generator) -> Callable[[float, float], np.ndarray]:
    """Return a function from (pitch_hz, duration_s) to a note of a random percussive or sustained instrument."""
    is_percussive = rng.random() < 0.6
    if is_percussive and rng.random() < 0.3:
        ratios = np.array(_IDIOPHONE_PARTIAL_RATIOS[rng.integers(len(_IDIOPHONE_PARTIAL_RATIOS))])
    else:
        ratios = np.arange(1, rng.integers(4, 20))
    amplitudes = (np.exp(0.7 * rng.standard_normal(len(ratios))) / ratios ** rng.uniform(0.2, 2))[:, None]
    percussive_damping_per_s = ratios[:, None] ** rng.uniform(0, 1) * sample_log_uniform(rng, 0.7, 10)
    damping_per_s = (percussive_damping_per_s * is_percussive).astype(np.float32)
    attack_s = sample_log_uniform(rng, 0.001, 0.01) if is_percussive else sample_log_uniform(rng, 0.01, 0.15)
    depths = rng.random(3)
    is_enabled = rng.random(3) < 0.35
    vibrato_depth, tremolo_depth, glide_depth = depths * is_enabled * (0.015, 0.6, 0.06)
    lfo_hz = rng.uniform(3.5, 7)
    noise_gain = sample_log_uniform(rng, 0.003, 0.3) * amplitudes.max()  # of the hammer or the breath
    noise_damping_per_s = 60 if is_percussive else 8

    def synthesize_note(pitch_hz: float, duration_s: float) -> np.ndarray:
        times_s = make_time_axis_s(int(duration_s * SAMPLE_RATE))
        lfo = np.sin(np.float32(2 * np.pi * lfo_hz) * times_s)
        pitch_bend = 1 + vibrato_depth * lfo - glide_depth * np.exp(-25 * times_s)
        decays = amplitudes.astype(np.float32) * np.exp(-damping_per_s * times_s)
        tone = synthesize_partials(pitch_hz * pitch_bend, ratios, decays)
        tone += noise_gain * generate_white_noise(len(times_s), rng) * np.exp(-noise_damping_per_s * times_s)
        envelope = np.minimum(np.minimum(times_s / attack_s, times_s[::-1] / _RELEASE_S), 1)
        return tone * (1 + tremolo_depth * lfo) * envelope

    return synthesize_note


def _synthesize_drums(sample_count: int, step_s: float, rng: np.random.Generator) -> np.ndarray:
    """Synthesize two to four drums, each of which repeats a random pattern."""
    mixture = np.zeros(sample_count, np.float32)
    swing_steps = rng.uniform(0, 0.33)  # the delay of every odd step
    for _ in range(rng.integers(2, 5)):
        drum = synthesize_impact(rng, sample_log_uniform(rng, 0.015, 0.15))
        pattern = rng.random(_PATTERN_STEP_COUNT) < rng.uniform(0.2, 0.9)
        for step in range(int(sample_count / SAMPLE_RATE / step_s) + 1):
            if pattern[step % _PATTERN_STEP_COUNT]:
                start = int((step + swing_steps * (step % 2)) * step_s * SAMPLE_RATE)
                mix_into(mixture, start, drum * rng.uniform(0.5, 1))
    return normalize_power(mixture)
