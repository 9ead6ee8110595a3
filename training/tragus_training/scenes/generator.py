"""Generates seeded random scenes: scheduled events in a simulated room, with noise and mismatched microphones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import fft

from tragus.framing import HOP_SIZE
from tragus.geometry import fold_deg, wrap_deg
from tragus_training.acoustics.array_response import DIRECTION_GRID, POLAR_COUNT, ArrayResponse
from tragus_training.acoustics.mounting import MountedArrayResponse, add_random_surface
from tragus_training.acoustics.room import Room
from tragus_training.scenes.conditions import Conditions
from tragus_training.scenes.microphones import simulate_microphones
from tragus_training.scenes.noise import count_channels, draw_background_noise, draw_motor_noise
from tragus_training.scenes.renderer import SceneRenderer, simulate_path_response
from tragus_training.scenes.scene import Scene
from tragus_training.scenes.scheduler import EventScheduler, SoundEvent, draw_yaw
from tragus_training.sounds.primitives import apply_fades, sample_index, sample_log_uniform
from tragus_training.sounds.sampler import SourceSampler

REAR_POLAR_INDEX = POLAR_COUNT // 2
_ROOM_PROBABILITY = 0.85  # the other scenes are anechoic
_MOTOR_PROBABILITY = 0.6  # for a device that rotates


@dataclass(frozen=True)
class SceneGenerator:
    array_responses: Sequence[ArrayResponse]
    weights: Sequence[float]  # the relative frequency of each array response
    sampler: SourceSampler
    conditions: Conditions = field(default_factory=Conditions)
    lags_by_array: dict[ArrayResponse, tuple[float, ...]] = field(
        default_factory=dict
    )  # if the model is given the aperture
    is_full_circle: bool = False  # talkers are all around, even if the device does not rotate

    @property
    def sample_count(self) -> int:
        return self.conditions.sample_count

    def generate_scene(self, seed: Sequence[int]) -> Scene:
        rng = np.random.default_rng(seed)
        conditions = self.conditions
        hop_count = self.sample_count // HOP_SIZE
        kind = list(conditions.kinds)[sample_index(list(conditions.kinds.values()), rng)]
        array_response, mounted_response = self.draw_array_response(rng, allow_walls=kind not in ("turning", "overlap"))
        rt60_s = rng.uniform(*conditions.rt60_s) if rng.random() < _ROOM_PROBABILITY else 0.0
        room = Room(mounted_response, rt60_s, rng)
        yaw_deg = draw_yaw(hop_count, rng) if kind == "turning" else None
        is_full_circle = self.is_full_circle or kind == "turning"
        bearing_range_deg = (-180, 180) if is_full_circle else _find_unobstructed_range_deg(mounted_response)

        renderer = SceneRenderer(count_channels(array_response), self.sample_count)
        for event in EventScheduler(hop_count, conditions.turn_s, bearing_range_deg, rng).schedule_events(kind):
            self._add_event(renderer, event, yaw_deg, room, rng)
        noise = draw_background_noise(kind, room, self.sampler, conditions, rng)
        spectrum = fft.rfft(renderer.mixture) + noise.spectrum
        if yaw_deg is not None and rng.random() < _MOTOR_PROBABILITY:
            spectrum += draw_motor_noise(yaw_deg, room, self.sampler, rng)

        is_real_board = rng.random() < conditions.real_boards
        lags_samples = self.lags_by_array.get(array_response)
        if lags_samples and is_real_board:
            lags_samples = tuple(np.multiply(lags_samples, np.exp(rng.normal(0, conditions.size_error))).tolist())
        return renderer.build_scene(
            simulate_microphones(spectrum, conditions, is_real_board, rng),
            kind=kind,
            noise_type=noise.dominant_type,
            snr_db=noise.snr_db,
            rt60_s=rt60_s,
            array_response=array_response,
            yaw_deg=yaw_deg,
            lags_samples=lags_samples,
        )

    def draw_array_response(
        self, rng: np.random.Generator, *, allow_walls: bool
    ) -> tuple[ArrayResponse, ArrayResponse]:
        """Return a free-field response, and the same with the reflection of any nearby surface."""
        array_response = self.array_responses[sample_index(self.weights, rng)]
        if rng.random() < self.conditions.near_surface:
            return array_response, add_random_surface(array_response, rng, allow_wall=allow_walls)
        return array_response, array_response

    def _add_event(
        self,
        renderer: SceneRenderer,
        event: SoundEvent,
        yaw_deg: np.ndarray | None,
        room: Room,
        rng: np.random.Generator,
    ) -> None:
        dry = self._draw_signal(event, rng)
        hops = event.hops[: len(dry) // HOP_SIZE]
        azimuth_deg = event.bearing_deg - (0.0 if yaw_deg is None else yaw_deg)
        lateral_deg = fold_deg(azimuth_deg)
        polar_indices = np.where(np.abs(wrap_deg(azimuth_deg)) > 90, REAR_POLAR_INDEX, 0)
        bearing_deg: np.ndarray | None = event.bearing_deg
        if yaw_deg is None and rng.random() < self.conditions.off_plane:
            polar_indices[:] = _draw_off_plane_polar_index(rng)
            bearing_deg = None if polar_indices.any() else bearing_deg

        directions = DIRECTION_GRID[np.rint(lateral_deg[hops]).astype(int) + 90, polar_indices[hops]]
        response = simulate_path_response(room, directions, sample_log_uniform(rng, *self.conditions.distance_m))
        start = hops.start * HOP_SIZE
        if event.type == "non_speech":
            renderer.add_non_speech(dry, response, start, event.level_db)
        else:
            renderer.add_talker(dry, response, start, lateral_deg, level_db=event.level_db, bearing_deg=bearing_deg)

    def _draw_signal(self, event: SoundEvent, rng: np.random.Generator) -> np.ndarray:
        """Draw a dry signal of a whole number of hops, at most the event's."""
        sample_count = len(event.hops) * HOP_SIZE
        if event.type == "non_speech":
            return apply_fades(self.sampler.sample_event(sample_count, rng), sample_log_uniform(rng, 0.002, 0.04))
        if event.type == "word":
            word = self.sampler.sample_word(sample_count, rng)
            return apply_fades(word[: len(word) // HOP_SIZE * HOP_SIZE], 0.01)
        return apply_fades(self.sampler.sample_utterance(sample_count, rng), rng.uniform(0.01, 0.04))


def _find_unobstructed_range_deg(array_response: ArrayResponse) -> tuple[float, float]:
    """Return the range of frontal azimuths that no wall blocks."""
    if not (isinstance(array_response, MountedArrayResponse) and array_response.surface.is_wall):
        return -90, 90
    azimuths_deg = np.flatnonzero(DIRECTION_GRID[:, 0] @ array_response.surface.normal > 0) - 90
    return (int(azimuths_deg.min()), int(azimuths_deg.max())) if len(azimuths_deg) else (-90, 90)


def _draw_off_plane_polar_index(rng: np.random.Generator) -> int:
    """Draw a polar index of GRID: usually one step above or below the horizontal plane, or the rear."""
    any_index = int(rng.integers(-2, POLAR_COUNT - 5))
    return int(rng.choice([1, -1, 1, -1, REAR_POLAR_INDEX, REAR_POLAR_INDEX, any_index]))
