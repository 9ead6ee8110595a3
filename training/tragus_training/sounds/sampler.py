"""Random dry source signals, from recordings where they exist and from the synthesizers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import soxr

from tragus.framing import HOP_SIZE, SAMPLE_RATE
from tragus_training.sounds import machines, tonal
from tragus_training.sounds.music import synthesize_music
from tragus_training.sounds.primitives import (
    apply_random_equalizer,
    generate_white_noise,
    normalize_power,
    sample_index,
    sample_log_uniform,
)
from tragus_training.sounds.voice import synthesize_voice

_MAX_ATTEMPT_COUNT = 8
_MIN_PAUSE_HOP_COUNT = 12  # between two words of a recording
_MIN_WORD_HOP_COUNT = 12
_RESAMPLING_MARGIN_SAMPLES = 8

_SynthesizerWeights = dict[Callable[[int, np.random.Generator], np.ndarray], float]

_INTERFERER_WEIGHTS: _SynthesizerWeights = {
    machines.synthesize_fan: 0.27,
    machines.synthesize_servo: 0.12,
    machines.synthesize_impact_train: 0.18,
    machines.synthesize_alarm: 0.05,
    machines.synthesize_modulated_noise: 0.08,
    tonal.synthesize_sustained_notes: 0.05,
    synthesize_music: 0.25,
}
_EVENT_WEIGHTS: _SynthesizerWeights = {
    tonal.synthesize_animal_calls: 0.27,
    tonal.synthesize_sustained_notes: 0.18,
    tonal.synthesize_sweeps: 0.1,
    machines.synthesize_modulated_noise: 0.12,
    machines.synthesize_fan: 0.08,
    machines.synthesize_servo: 0.08,
    machines.synthesize_impact_train: 0.08,
    machines.synthesize_alarm: 0.04,
    synthesize_music: 0.05,
}


@dataclass(frozen=True)
class SourceSampler:
    """A sampler of unit-power signals. It augments unit-power recordings with a random speed and equalizer."""

    speech: Sequence[np.ndarray] = ()
    noise: Sequence[np.ndarray] = ()  # continuous noise
    synthetic_speech_probability: float = 0.0  # per utterance; it is 1 if `speech` is empty
    words: Sequence[np.ndarray] = ()  # isolated words, separated by pauses
    sounds: Sequence[np.ndarray] = ()  # short non-speech events

    def sample_utterance(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw a segment of continuous speech."""
        if not self.speech or rng.random() < self.synthetic_speech_probability:
            return _apply_augmentation(synthesize_voice(sample_count, rng), 3, rng)
        recording = self.speech[sample_index(self._speech_weights, rng)]
        for _ in range(_MAX_ATTEMPT_COUNT):
            excerpt = _sample_excerpt(recording, sample_count, sample_log_uniform(rng, 0.85, 1.2), rng)
            if excerpt[: SAMPLE_RATE // 2].std() > 0.5:  # it does not start with a pause
                break
        return _apply_augmentation(excerpt, 3, rng)

    def sample_word(self, max_sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw one word, or a word-length segment of continuous speech if `words` is empty."""
        if not self._segmented_words:
            return self.sample_utterance(min(int(rng.uniform(0.35, 0.8) * SAMPLE_RATE), max_sample_count), rng)
        word = self._segmented_words[rng.integers(len(self._segmented_words))]
        word = _resample_to_speed(word, sample_log_uniform(rng, 0.85, 1.18))
        return _apply_augmentation(word[:max_sample_count], 3, rng)

    def sample_event(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw a short non-speech event, such as a bark, a knock or a few notes."""
        if not self.sounds or rng.random() < 0.2:
            return _sample_synthetic_signal(_EVENT_WEIGHTS, sample_count, rng)
        event = self._sample_recorded_event(sample_count, rng)
        if rng.random() < 0.12:
            event += self._sample_recorded_event(sample_count, rng) * np.float32(sample_log_uniform(rng, 0.2, 1))
        return _apply_augmentation(event, rng.uniform(1, 5), rng)

    def sample_interferer(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the non-speech signal of a point source that is active for a whole scene."""
        variate = rng.random()
        if self.noise and variate < 0.4:
            return self._sample_recorded_noise(sample_count, rng)
        if self.sounds and variate > 0.75:
            recording = self.sounds[int(rng.integers(len(self.sounds)))]
            excerpt = _sample_excerpt(recording, sample_count, sample_log_uniform(rng, 0.7, 1.4), rng)
            return _apply_augmentation(excerpt, 4, rng)
        return _sample_synthetic_signal(_INTERFERER_WEIGHTS, sample_count, rng)

    def sample_motor_noise(self, speed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the noise of a motor that follows the (samples,) `speed`, from 0 to 1."""
        if self.noise and rng.random() < 0.5:
            return normalize_power(speed * self._sample_recorded_noise(len(speed), rng))
        return _apply_augmentation(machines.synthesize_motor(speed, rng), 4, rng)

    def sample_ambience(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the signal of a diffuse field: babble, recorded noise, or stationary coloured noise."""
        variate = rng.random()
        if variate < 0.5:
            babble = self.sample_babble(sample_count, int(sample_log_uniform(rng, 10, 40)), rng)
            impacts = normalize_power(machines.synthesize_impact_train(sample_count, rng))
            return normalize_power(babble + impacts * sample_log_uniform(rng, 0.02, 0.5))
        if variate < 0.84 and self.noise:
            return self._sample_recorded_noise(sample_count, rng)
        white_noise = generate_white_noise(sample_count, rng)
        return _apply_augmentation(white_noise.cumsum() if variate < 0.92 else white_noise, 6, rng)

    def sample_babble(self, sample_count: int, talker_count: int, rng: np.random.Generator) -> np.ndarray:
        voices = self.speech or [synthesize_voice(sample_count // 3, rng) for _ in range(3)]
        babble = np.zeros(sample_count, np.float32)
        for index in rng.integers(len(voices), size=talker_count):
            babble += _crop_looped(voices[index], sample_count, rng)
        return _apply_augmentation(babble, 3, rng)

    def _sample_recorded_noise(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        recording = self.noise[sample_index(self._noise_weights, rng)]
        excerpt = _sample_excerpt(recording, sample_count, sample_log_uniform(rng, 0.6, 1.6), rng)
        return _apply_augmentation(excerpt, 5, rng)

    def _sample_recorded_event(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw an excerpt around a hop that is selected in proportion to its power."""
        recording = self.sounds[int(rng.integers(len(self.sounds)))]
        if rng.random() < 0.1:
            recording = recording[::-1]
        speed = sample_log_uniform(rng, 0.6, 1.5) if rng.random() < 0.6 else sample_log_uniform(rng, 0.9, 1.1)
        length = int(sample_count * speed) + _RESAMPLING_MARGIN_SAMPLES
        anchor = sample_index(_compute_hop_powers(recording), rng) * HOP_SIZE
        start = max(min(anchor - int(rng.uniform(0, 0.7) * length), len(recording) - length), 0)
        excerpt = _resample_to_speed(recording[start : start + length], speed)[:sample_count]
        return normalize_power(np.pad(excerpt, (0, sample_count - len(excerpt))))

    @cached_property
    def _speech_weights(self) -> np.ndarray:
        """The square root of each recording's length, which favours long ones without excluding short ones."""
        return np.sqrt([len(recording) for recording in self.speech])

    @cached_property
    def _noise_weights(self) -> np.ndarray:
        return np.sqrt([len(recording) for recording in self.noise])

    @cached_property
    def _segmented_words(self) -> list[np.ndarray]:
        return [word for recording in self.words for word in _split_at_pauses(recording)]


def _apply_augmentation(signal: np.ndarray, std_db: float, rng: np.random.Generator) -> np.ndarray:
    """Apply a random equalizer of `std_db`, and normalize to unit power."""
    return normalize_power(apply_random_equalizer(signal, std_db, rng))


def _sample_synthetic_signal(weights: _SynthesizerWeights, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    synthesize = list(weights)[sample_index(list(weights.values()), rng)]
    return _apply_augmentation(synthesize(sample_count, rng), 4, rng)


def _compute_hop_powers(recording: np.ndarray) -> np.ndarray:
    return np.square(recording[: len(recording) // HOP_SIZE * HOP_SIZE], dtype=float).reshape(-1, HOP_SIZE).mean(axis=1)


def _split_at_pauses(recording: np.ndarray) -> list[np.ndarray]:
    """Return the words of a unit-power recording, each with a margin of two hops at both ends."""
    powers = _compute_hop_powers(recording)
    active_hops = np.flatnonzero(powers > 0.02)
    segments = np.split(active_hops, np.flatnonzero(np.diff(active_hops) > _MIN_PAUSE_HOP_COUNT) + 1)
    words = [hops for hops in segments if len(hops) >= _MIN_WORD_HOP_COUNT and powers[hops].max() > 1]
    return [recording[max(hops[0] - 2, 0) * HOP_SIZE : (hops[-1] + 3) * HOP_SIZE] for hops in words]


def _crop_looped(recording: np.ndarray, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` samples from a random offset, looping a `recording` that is too short."""
    if len(recording) <= sample_count:
        recording = np.tile(recording, sample_count // len(recording) + 2)
    start = rng.integers(len(recording) - sample_count)
    return recording[start : start + sample_count]


def _sample_excerpt(recording: np.ndarray, sample_count: int, speed: float, rng: np.random.Generator) -> np.ndarray:
    excerpt = _crop_looped(recording, int(sample_count * speed) + _RESAMPLING_MARGIN_SAMPLES, rng)
    return _resample_to_speed(excerpt, speed)[:sample_count]


def _resample_to_speed(signal: np.ndarray, speed: float) -> np.ndarray:
    return soxr.resample(np.ascontiguousarray(signal), SAMPLE_RATE * speed, SAMPLE_RATE, "QQ")
