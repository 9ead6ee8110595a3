"""A source-filter formant synthesizer of nonsense syllables, so that a model can be fitted without a speech corpus."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from tragus.framing import SAMPLE_RATE
from tragus_training.sounds.primitives import (
    generate_modulation,
    generate_white_noise,
    normalize_power,
    sample_log_uniform,
)

_HOP_SIZE = 128  # 8 ms
_FREQUENCIES_HZ = np.fft.rfftfreq(2 * _HOP_SIZE, 1 / SAMPLE_RATE).astype(np.float32)
_WINDOW = np.sin(np.pi * np.arange(2 * _HOP_SIZE, dtype=np.float32) / (2 * _HOP_SIZE))

_FORMANT_COUNT = 5
_MIN_FORMANTS_HZ = [280, 850, 2_300, 3_200, 4_300]
_MAX_FORMANTS_HZ = [800, 2_250, 3_000, 3_900, 6_000]
_FORMANT_GAINS = np.array([1, 0.5, 0.25, 0.15, 0.06])
_CONSONANT_F1_HZ = 260
_TRANSITION_FRAME_COUNT = 8  # of the formants, between two phones
_PAUSE_PROBABILITY = 0.12  # after each syllable

_Frame = list[float]  # one row of the fields of `_Articulation`


class _Articulation(NamedTuple):
    """The synthesizer's control parameters in each frame."""

    formants_hz: np.ndarray  # (frames, _FORMANT_COUNT)
    voicing_gain: np.ndarray  # (frames,)
    frication_gain: np.ndarray
    frication_center_hz: np.ndarray


def synthesize_voice(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize the syllables of one random talker, at unit power."""
    frame_count = sample_count // _HOP_SIZE + 2
    articulation = _generate_articulation(frame_count, rng)
    pitch_hz = sample_log_uniform(rng, 85, 250)
    formants_hz = articulation.formants_hz * (pitch_hz / 120) ** 0.25  # a higher pitch implies a shorter vocal tract
    tract_filter = _compute_formant_filter(formants_hz, _FORMANT_GAINS * rng.uniform(0.5, 1.5, _FORMANT_COUNT))
    tract_filter += rng.uniform(0.1, 0.7) / (1 + (_FREQUENCIES_HZ / 300) ** 3)  # every vowel has strong low harmonics
    frication_filter = np.exp(-np.square((_FREQUENCIES_HZ / articulation.frication_center_hz[:, None] - 1) / 0.45))

    padded_length = (frame_count + 1) * _HOP_SIZE
    pulses = _compute_stft(_generate_glottal_pulses(padded_length, pitch_hz, rng))
    noise = _compute_stft(generate_white_noise(padded_length, rng))
    voiced = (pulses + noise * (_FREQUENCIES_HZ / 6_000)) * tract_filter * articulation.voicing_gain[:, None]
    unvoiced = noise * frication_filter * articulation.frication_gain[:, None]

    frames = fft.irfft(voiced + unvoiced) * _WINDOW
    hops = frames[1:, :_HOP_SIZE] + frames[:-1, _HOP_SIZE:]  # overlap-add
    return normalize_power(hops.ravel()[:sample_count])


def _generate_glottal_pulses(sample_count: int, pitch_hz: float, rng: np.random.Generator) -> np.ndarray:
    """Generate a band-limited impulse train (a Dirichlet kernel) around `pitch_hz`, with intonation and jitter."""
    intonation = 0.13 * generate_modulation(sample_count, 4, rng)
    jitter = 0.012 * generate_modulation(sample_count, 60, rng)
    cycles = np.cumsum(pitch_hz * np.exp(intonation + jitter)) / SAMPLE_RATE
    half_phase = np.pi * (cycles - np.rint(cycles)).astype(np.float32)
    half_phase[half_phase == 0] = 1e-6
    harmonic_count = int(SAMPLE_RATE / 2 / (1.25 * pitch_hz))  # the margin prevents aliasing when the pitch rises
    return normalize_power(np.sin((2 * harmonic_count + 1) * half_phase) / np.sin(half_phase) - 1)


def _compute_formant_filter(formants_hz: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return the (frames, bins) magnitude response of one parallel resonator per formant."""
    centers_hz = formants_hz[..., None]
    half_widths_hz = 30 + 0.03 * centers_hz
    attenuations = np.sqrt(1 + np.square((_FREQUENCIES_HZ - centers_hz) / half_widths_hz))
    return gains.astype(np.float32) @ (1 / (attenuations * np.sqrt(attenuations)))


def _generate_articulation(frame_count: int, rng: np.random.Generator) -> _Articulation:
    frames: list[_Frame] = []
    while len(frames) < frame_count + _TRANSITION_FRAME_COUNT:
        frames += _generate_syllable(rng)
    targets = np.array(frames, np.float32)
    formants_hz = sliding_window_view(targets[:, :_FORMANT_COUNT], _TRANSITION_FRAME_COUNT, axis=0).mean(axis=-1)
    offset = _TRANSITION_FRAME_COUNT // 2
    voicing_gain, frication_gain, frication_center_hz = targets[offset : frame_count + offset, _FORMANT_COUNT:].T
    smoothed_voicing_gain = np.convolve(voicing_gain, np.array([0.25, 0.5, 0.25], np.float32), "same")
    return _Articulation(formants_hz[:frame_count], smoothed_voicing_gain, frication_gain, frication_center_hz)


def _generate_syllable(rng: np.random.Generator) -> list[_Frame]:
    """Generate the frames of a consonant, a decaying vowel and an optional pause."""
    vowel_hz = list(rng.uniform(_MIN_FORMANTS_HZ, _MAX_FORMANTS_HZ))
    frication_center_hz = rng.uniform(2_000, 6_500)
    stress = np.exp(0.5 * rng.standard_normal())
    consonant_hz = [_CONSONANT_F1_HZ, rng.uniform(900, 2_000), *vowel_hz[2:]]

    def make_frame(formants_hz: list[float], voicing: float = 0, frication: float = 0) -> _Frame:
        return [*formants_hz, voicing, frication, frication_center_hz]

    closure = [make_frame(consonant_hz, voicing=0.01)] * rng.integers(4, 9)
    burst = [make_frame(consonant_hz, frication=0.08)] * rng.integers(1, 5)
    frication = sample_log_uniform(rng, 0.015, 0.12)
    fricative = [make_frame(consonant_hz, voicing=0.02, frication=frication)] * rng.integers(7, 15)
    nasal = [make_frame(consonant_hz, voicing=0.3)] * rng.integers(5, 11)
    consonant = [closure + burst, fricative, nasal][rng.integers(3)]
    vowel = [make_frame(vowel_hz, voicing=stress * decay) for decay in np.linspace(1, 0.5, rng.integers(7, 24))]
    pause = [make_frame(vowel_hz)] * rng.integers(8, 35) if rng.random() < _PAUSE_PROBABILITY else []
    return consonant + vowel + pause


def _compute_stft(signal: np.ndarray) -> np.ndarray:
    return fft.rfft(sliding_window_view(signal, 2 * _HOP_SIZE)[::_HOP_SIZE] * _WINDOW)
