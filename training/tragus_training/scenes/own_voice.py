"""Scenes with an own voice (a wearer's mouth or a robot's loudspeaker), external talkers and non-speech events.

Each has an enrollment recording from another room, at another level, and often from before the device shifted.
No real wearer was recorded, so the own voice's position, spectrum and level are randomized widely.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from tragus.framing import BLOCK_SIZE, SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus_training.acoustics.array_response import (
    DIRECTION_GRID,
    FREQUENCIES_HZ,
    TAP_COUNT,
    ArrayResponse,
    compute_lateral_deg,
    convert_spectra_to_responses,
    sample_directions,
)
from tragus_training.acoustics.room import Room
from tragus_training.scenes.generator import REAR_POLAR_INDEX, SceneGenerator
from tragus_training.scenes.microphones import compute_delay_response, simulate_microphones
from tragus_training.scenes.noise import count_channels, draw_background_noise
from tragus_training.scenes.renderer import SceneRenderer, simulate_response
from tragus_training.sounds.primitives import (
    apply_fades,
    convolve_responses,
    sample_equalizer_gains,
    sample_log_uniform,
)

Range = tuple[float, float]

_ENROLLMENT_SAMPLES = 10 * SAMPLE_RATE
_SCENE_START_SAMPLE = 168 * BLOCK_SIZE  # after the enrollment's reverberation has decayed
_FADE_S = 0.02
_MIN_ACTIVE_POWER = 10**-2.3  # relative to a turn's mean power
_FRONTAL_RANGE_DEG = 3


@dataclass(frozen=True)
class OwnVoiceConditions:
    """Distributions that add to the generator's. Levels are at the microphones, relative to the own voice."""

    own_distance_m: Range = (0.05, 0.26)  # of a talker with the own voice's direct-to-reverberant ratio
    median_plane_probability: float = 0.4  # of the own voice, as for a wearer
    shift_probability: float = 0.6  # that the device has moved since the enrollment
    long_pause_probability: float = 0.12  # of a scene with little own voice
    own_non_speech_probability: float = 0.06
    external_level_db: Range = (-18, 2)
    frontal_probability: float = 0.1  # of an external source
    rear_probability: float = 0.12
    noise_db: Range = (-44, -16)
    min_snr_db: float = 4  # of an external source
    non_speech_probability: float = 0.22  # of an external source
    pause_s: Range = (0.7, 4.5)  # between external events


# A mouth in the head's shadow, or a loudspeaker that faces away, has a low direct-to-reverberant ratio.
REVERBERANT_OWN_VOICE = OwnVoiceConditions(own_distance_m=(0.22, 0.48), median_plane_probability=0.7)


@dataclass(frozen=True)
class ExternalEvent:
    """An external talker's turn, or a non-speech event."""

    blocks: range
    lateral_deg: float
    level_db: float
    is_speech: bool


@dataclass(frozen=True)
class OwnVoiceScene:
    """int16 (samples, channels) audio at 16 kHz. The other arrays have a value for each block of `audio`."""

    array_name: str
    lags_samples: tuple[float, ...] | None  # if the model is given the device's aperture
    enrollment: np.ndarray
    audio: np.ndarray
    own_lateral_deg: float
    is_own_voice_active: np.ndarray
    external_events: list[ExternalEvent]
    is_external_active: np.ndarray

    @property
    def is_external_speech(self) -> np.ndarray:
        return self.is_external_active & (self._fill_forward([event.is_speech for event in self.external_events]) == 1)

    @property
    def lateral_deg(self) -> np.ndarray:
        """The lateral angle of the latest external event."""
        return self._fill_forward([event.lateral_deg for event in self.external_events])

    @property
    def level_db(self) -> np.ndarray:
        """The level of the latest external event."""
        return self._fill_forward([event.level_db for event in self.external_events])

    @property
    def external_age_blocks(self) -> np.ndarray:
        """The number of blocks since the latest external event started."""
        start_blocks = self._fill_forward([event.blocks.start for event in self.external_events])
        return np.arange(len(start_blocks)) - start_blocks

    def _fill_forward(self, values: Sequence[float]) -> np.ndarray:
        """Hold each event's value from its first block until the next event. Earlier blocks are NaN."""
        held_values = np.full(len(self.is_external_active), np.nan)
        for event, value in zip(self.external_events, values, strict=True):
            held_values[event.blocks.start :] = value
        return held_values


def apply_hangover(flags: np.ndarray, block_count: int) -> np.ndarray:
    """Extend each true value of `flags` over the next `block_count` blocks."""
    return np.convolve(flags, np.ones(block_count + 1))[: len(flags)] > 0


@dataclass(frozen=True)
class _NearFieldSource:
    direction: np.ndarray
    direct_spectra: np.ndarray  # (channels, len(HZ)), at unit power
    distance_m: float
    frequency_response: np.ndarray  # (len(HZ),), which also filters the reverberation

    def simulate_room_response(self, room: Room) -> np.ndarray:
        response = simulate_response(
            room, self.direction, self.distance_m, convert_spectra_to_responses(self.direct_spectra)
        )
        return convolve_responses(convert_spectra_to_responses(self.frequency_response), response)


def generate_own_voice_scene(
    generator: SceneGenerator, conditions: OwnVoiceConditions, seed: Sequence[int]
) -> OwnVoiceScene:
    """Render the enrollment and the scene as one recording, so that they share the microphones' mismatch."""
    rng = np.random.default_rng(seed)
    sampler = generator.sampler
    array_response, mounted_response = generator.draw_array_response(rng, allow_walls=False)
    source = _draw_near_field_source(array_response, conditions, rng)
    noise_db = rng.uniform(*conditions.noise_db)
    renderer = SceneRenderer(count_channels(array_response), generator.sample_count)
    sample_count = generator.sample_count - _SCENE_START_SAMPLE

    enrollment_room = Room(mounted_response, rng.uniform(0.15, 0.6), rng)
    enrollment_db = max(noise_db + rng.uniform(22, 40), -4)
    dry = apply_fades(sampler.sample_utterance(_ENROLLMENT_SAMPLES, rng), _FADE_S)
    renderer.add_source(dry, source.simulate_room_response(enrollment_room), 0, enrollment_db)

    room = Room(mounted_response, rng.uniform(*generator.conditions.rt60_s), rng)
    if rng.random() < conditions.shift_probability:
        source = _shift_microphone(source, rng)
    response = source.simulate_room_response(room)
    is_own_voice_active = np.zeros(sample_count // BLOCK_SIZE, bool)
    pause_s = (6, 16) if rng.random() < conditions.long_pause_probability else (0.3, 3.5)
    for start, length in _schedule_segments(sample_count, (0.6, 5.5), pause_s, rng):
        draw_signal = (
            sampler.sample_event if rng.random() < conditions.own_non_speech_probability else sampler.sample_utterance
        )
        is_own_voice_active |= _add_segment(renderer, draw_signal(length, rng), response, start, rng.normal(0, 2))

    external_events = []
    is_external_active = np.zeros_like(is_own_voice_active)
    min_level_db, max_level_db = conditions.external_level_db
    for start, length in _schedule_segments(sample_count, (0.7, 2.5), conditions.pause_s, rng):
        max_lateral_deg = _FRONTAL_RANGE_DEG if rng.random() < conditions.frontal_probability else 90
        angle_deg = int(rng.integers(-max_lateral_deg, max_lateral_deg + 1))
        direction = DIRECTION_GRID[
            angle_deg + 90, REAR_POLAR_INDEX if rng.random() < conditions.rear_probability else 0
        ]
        response = simulate_response(room, direction, rng.uniform(*generator.conditions.distance_m))
        level_db = rng.uniform(max(min_level_db, noise_db + conditions.min_snr_db), max_level_db)
        is_speech = rng.random() >= conditions.non_speech_probability
        draw_signal = sampler.sample_utterance if is_speech else sampler.sample_event
        is_external_active |= _add_segment(renderer, draw_signal(length, rng), response, start, level_db)
        blocks = range(start // BLOCK_SIZE, (start + length - 1) // BLOCK_SIZE + 1)
        external_events.append(ExternalEvent(blocks, angle_deg, level_db, is_speech))

    at_0_db = replace(generator.conditions, snr_db=(0, 0))
    noise = draw_background_noise("conversation", room, sampler, at_0_db, rng).spectrum
    spectrum = fft.rfft(renderer.mixture) + noise * np.float32(10 ** (noise_db / 20))
    spectrum *= np.float32(10 ** (rng.uniform(4, 16) / 20))  # further above the self-noise than a distant talker
    recorded = simulate_microphones(spectrum, at_0_db, rng.random() < at_0_db.real_boards, rng).T
    return OwnVoiceScene(
        array_name=array_response.name,
        lags_samples=generator.lags_by_array.get(array_response),
        enrollment=_quantize_at_random_gain(recorded[:_ENROLLMENT_SAMPLES], rng),
        audio=_quantize_at_random_gain(recorded[_SCENE_START_SAMPLE:], rng),
        own_lateral_deg=float(compute_lateral_deg(source.direction)),
        is_own_voice_active=is_own_voice_active,
        external_events=external_events,
        is_external_active=is_external_active,
    )


def _draw_near_field_source(
    array_response: ArrayResponse, conditions: OwnVoiceConditions, rng: np.random.Generator
) -> _NearFieldSource:
    if rng.random() < conditions.median_plane_probability:
        direction = rng.normal((1, 0, -0.5), (0.2, 0.04, 0.3))
    elif rng.random() < 0.5:
        direction = rng.normal((1, 0, -0.3), (0.2, 0.3, 0.5))
    else:
        direction = sample_directions(1, rng)[0]
    direction /= np.linalg.norm(direction)
    anti_alias_filter = fft.rfft(convert_spectra_to_responses(np.ones(len(FREQUENCIES_HZ))), 2 * TAP_COUNT)
    spectra = np.where(
        FREQUENCIES_HZ < 7_900, fft.rfft(array_response.get_responses(direction), 2 * TAP_COUNT) / anti_alias_filter, 0
    )

    # In the near field the closer microphone is louder, and each has its own enclosure or shoulder reflections.
    ild_db = rng.normal(0, 0.7) + rng.uniform(0, 7) * np.sin(np.radians(compute_lateral_deg(direction)))
    spectra[0] *= 10 ** (ild_db / 20)
    for spectrum in spectra:
        for _ in range(rng.integers(3)):
            spectrum *= 1 + sample_log_uniform(rng, 0.02, 0.35) * compute_delay_response(
                sample_log_uniform(rng, 1e-4, 1.5e-3), FREQUENCIES_HZ
            )
    spectra /= np.abs(
        1 + 1j * FREQUENCIES_HZ / sample_log_uniform(rng, 1_500, 20_000)
    )  # high frequencies radiate forward
    is_speech_band = (FREQUENCIES_HZ > 200) & (FREQUENCIES_HZ < 2_000)
    spectra /= np.sqrt(np.mean(np.abs(spectra[:, is_speech_band]) ** 2))

    gains = sample_equalizer_gains(len(FREQUENCIES_HZ), 2, rng)
    if rng.random() < 0.5:  # a small loudspeaker
        gains = (
            gains
            * sample_equalizer_gains(len(FREQUENCIES_HZ), 2, rng, 20)
            * FREQUENCIES_HZ**2
            / (FREQUENCIES_HZ**2 + sample_log_uniform(rng, 100, 600) ** 2)
        )
    return _NearFieldSource(direction, spectra, sample_log_uniform(rng, *conditions.own_distance_m), gains)


def _shift_microphone(source: _NearFieldSource, rng: np.random.Generator) -> _NearFieldSource:
    """Move the first microphone by a few millimetres, which also changes its gain and spectrum slightly."""
    spectra = source.direct_spectra.copy()
    spectra[0] *= compute_delay_response(rng.normal(0, 0.003) / SOUND_SPEED_M_S, FREQUENCIES_HZ)
    spectra[0] *= 10 ** (rng.normal(0, 0.5) / 20) * sample_equalizer_gains(len(FREQUENCIES_HZ), 0.3, rng)
    return replace(source, direct_spectra=spectra)


def _schedule_segments(
    sample_count: int, duration_s: Range, pause_s: Range, rng: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """Yield the start and the length of each segment, in samples."""
    start = round(rng.uniform(0, pause_s[1] / 2) * SAMPLE_RATE)
    while start < sample_count - SAMPLE_RATE:
        length = min(round(rng.uniform(*duration_s) * SAMPLE_RATE), sample_count - start)
        yield start, length
        start += length + round(sample_log_uniform(rng, *pause_s) * SAMPLE_RATE)


def _add_segment(
    renderer: SceneRenderer, dry: np.ndarray, response: np.ndarray, start: int, level_db: float
) -> np.ndarray:
    """Mix in `dry` at sample `start` after the enrollment, and return whether it is active in each block."""
    dry = apply_fades(dry, _FADE_S)
    renderer.add_source(dry, response, _SCENE_START_SAMPLE + start, level_db)
    power = np.zeros(renderer.mixture.shape[1] - _SCENE_START_SAMPLE)
    power[start : start + len(dry)] = np.square(dry)
    return power.reshape(-1, BLOCK_SIZE).mean(axis=1) > _MIN_ACTIVE_POWER


def _quantize_at_random_gain(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    scaled = audio * np.float32(sample_log_uniform(rng, 0.03, 0.95) / np.abs(audio).max())
    return np.round(scaled * 32_767).astype(np.int16)
