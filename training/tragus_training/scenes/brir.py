"""Test scenes: unmodified recordings through a fixed set of measured or simulated room impulse responses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import soxr
from scipy import signal

from tragus.framing import HOP_S, HOP_SIZE, SAMPLE_RATE
from tragus.geometry import compute_distance_deg, fold_deg, to_unit_vectors
from tragus_training.acoustics.array_response import ArrayResponse, compute_lateral_deg
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.acoustics.room import Room
from tragus_training.scenes.renderer import SceneRenderer, simulate_response, spatialize_loop
from tragus_training.scenes.scene import Scene, compute_hop_power, compute_speech_power
from tragus_training.sounds.primitives import apply_fades, sample_log_uniform

NOISE_LOOP_SAMPLES = 2**18  # 16 s
_AZIMUTHS_DEG = np.arange(-90.0, 91, 5)
_CIRCLE_AZIMUTHS_DEG = np.arange(-171.0, 181, 9)
_MIN_SEPARATION_DEG = 30  # between simultaneous talkers
_DISTANCE_M = 1.5  # as in the Surrey rooms
_RESAMPLER_MARGIN_SAMPLES = 64
_LEAD_HOPS = 125  # 2 s of noise alone
_TURN_HOPS = 88  # 1.4 s
_PAUSE_HOPS = 8
_MAX_EVENT_HOPS = 94  # 1.5 s
_EVENT_GAP_RANGE_S = (1.6, 6.0)
_FADE_S = 0.02  # a hard cut would be a click, which is easy to localize
_RMS_LEVEL = 0.05  # -26 dBFS
_SELF_NOISE_RMS = 1.6e-4  # -76 dBFS
_RUMBLE_FILTER = signal.butter(
    4, 100, "highpass", fs=SAMPLE_RATE, output="sos"
)  # rumble must not be labelled as speech


class NoiseSource(NamedTuple):
    dry: np.ndarray
    snr_db: float
    azimuth_deg: float | None = None  # None is diffuse: every direction of the set at once


@dataclass(frozen=True)
class BrirSet:
    """Room impulse responses for sources in the horizontal plane."""

    azimuths_deg: np.ndarray  # (directions,)
    responses: np.ndarray  # float32 (directions, channels, taps) at 16 kHz
    array_response: ArrayResponse  # the direct paths alone, which the baselines steer with

    @classmethod
    def from_sofa(cls, path: Path) -> Self:
        """Read the responses that are nearest to every fifth degree."""
        measured = read_sofa(path)
        indices = np.unique((to_unit_vectors(_AZIMUTHS_DEG) @ measured.directions.T).argmax(axis=1))
        padded = np.pad(measured.responses[indices], [(0, 0), (0, 0), (_RESAMPLER_MARGIN_SAMPLES,) * 2])
        responses = np.array(
            [soxr.resample(response.T, measured.sample_rate, SAMPLE_RATE).T for response in padded], np.float32
        )
        return cls(compute_lateral_deg(measured.directions[indices]), responses, measured.to_array_response())

    @classmethod
    def simulate_room(
        cls, array_response: ArrayResponse, rt60_s: float, rng: np.random.Generator, *, is_full_circle: bool = False
    ) -> Self:
        """Draw a random room. An `rt60_s` of 0 is anechoic."""
        room = Room(array_response, rt60_s, rng)
        azimuths_deg = _CIRCLE_AZIMUTHS_DEG if is_full_circle else _AZIMUTHS_DEG
        responses = [simulate_response(room, direction, _DISTANCE_M) for direction in to_unit_vectors(azimuths_deg)]
        return cls(azimuths_deg, np.array(responses, np.float32), array_response)

    def generate_conversation(
        self,
        speech: Sequence[np.ndarray],
        noise: NoiseSource | None,
        hop_count: int,
        rng: np.random.Generator,
        *,
        has_overlap: bool = False,
    ) -> Scene:
        """Generate speaker turns of 1.4 s from shuffled directions. With `has_overlap`, two talk in each turn."""
        renderer = SceneRenderer(self.responses.shape[1], hop_count * HOP_SIZE)
        start_hops = range(_LEAD_HOPS, hop_count - _TURN_HOPS, _TURN_HOPS + _PAUSE_HOPS)
        direction_indices = np.resize(rng.permutation(len(self.responses)), len(start_hops)).tolist()
        for start_hop, direction_index in zip(start_hops, direction_indices, strict=True):
            indices = [direction_index]
            if has_overlap:
                distances_deg = compute_distance_deg(self.azimuths_deg, self.azimuths_deg[direction_index])
                indices.append(int(rng.choice(np.flatnonzero(distances_deg >= _MIN_SEPARATION_DEG))))
            for index in indices:
                dry = _draw_speech_segment(speech[int(rng.integers(len(speech)))], rng)
                self._add_talker(renderer, dry, index, start_hop)
        return self._finish_scene(renderer, "conversation", noise, rng)

    def generate_household(
        self, words: Sequence[np.ndarray], sounds: Sequence[np.ndarray], noise: NoiseSource, rng: np.random.Generator
    ) -> Scene:
        """Generate every word and non-speech sound once, shuffled, from random directions, 1.6 to 6 s apart."""
        clips = [_crop_loudest_segment(clip) for clip in (*words, *sounds)]
        order = rng.permutation(len(clips))
        slot_hops = [
            len(clips[index]) // HOP_SIZE + int(sample_log_uniform(rng, *_EVENT_GAP_RANGE_S) / HOP_S) for index in order
        ]
        *start_hops, hop_count = np.cumsum([_LEAD_HOPS, *slot_hops]).tolist()

        renderer = SceneRenderer(self.responses.shape[1], hop_count * HOP_SIZE)
        for index, start_hop in zip(order, start_hops, strict=True):
            direction_index = int(rng.integers(len(self.responses)))
            if index < len(words):
                self._add_talker(renderer, clips[index], direction_index, start_hop)
            else:
                renderer.add_non_speech(clips[index], self.responses[direction_index], start_hop * HOP_SIZE)
        return self._finish_scene(renderer, "household", noise, rng)

    def _add_talker(self, renderer: SceneRenderer, dry: np.ndarray, index: int, start_hop: int) -> None:
        power = _compute_filtered_speech_power(dry)
        azimuth_deg = self.azimuths_deg[index]
        start = start_hop * HOP_SIZE
        renderer.add_talker(
            dry, self.responses[index], start, fold_deg(azimuth_deg), bearing_deg=azimuth_deg, speech_power=power
        )

    def _finish_scene(
        self, renderer: SceneRenderer, kind: str, noise: NoiseSource | None, rng: np.random.Generator
    ) -> Scene:
        if noise:
            renderer.add_noise(self._spatialize_noise(noise, rng), noise.snr_db)
        mixture = renderer.mixture
        mixture *= min(_RMS_LEVEL / mixture.std(), 0.95 / np.abs(mixture).max())
        mixture += np.float32(_SELF_NOISE_RMS) * rng.standard_normal(mixture.shape, np.float32)
        return renderer.build_scene(mixture, kind=kind, array_response=self.array_response)

    def _spatialize_noise(self, noise: NoiseSource, rng: np.random.Generator) -> np.ndarray:
        responses = self.responses
        if noise.azimuth_deg is not None:
            responses = responses[[np.abs(self.azimuths_deg - noise.azimuth_deg).argmin()]]
        period = min(len(noise.dry), NOISE_LOOP_SAMPLES)
        shifts = (rng.permutation(len(responses)) + rng.uniform(0, 0.5, len(responses))) * period / len(responses)
        return spatialize_loop(np.resize(noise.dry, NOISE_LOOP_SAMPLES), responses, shifts)


def _compute_filtered_speech_power(dry: np.ndarray) -> np.ndarray:
    return compute_speech_power(signal.sosfilt(_RUMBLE_FILTER, dry))


def _draw_speech_segment(recording: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw up to one turn's length of `recording`, starting on speech."""
    speech_hops = np.flatnonzero(_compute_filtered_speech_power(recording))
    start = rng.choice(speech_hops[speech_hops <= max(speech_hops[-1] - _TURN_HOPS, speech_hops[0])])
    end = min(start + _TURN_HOPS, len(recording) // HOP_SIZE)
    return apply_fades(recording[start * HOP_SIZE : end * HOP_SIZE], _FADE_S)


def _crop_loudest_segment(clip: np.ndarray) -> np.ndarray:
    power = compute_hop_power(clip)
    hop_count = min(_MAX_EVENT_HOPS, len(power))
    start = int(np.convolve(power, np.ones(hop_count), "valid").argmax())
    return apply_fades(clip[start * HOP_SIZE : (start + hop_count) * HOP_SIZE], _FADE_S)
