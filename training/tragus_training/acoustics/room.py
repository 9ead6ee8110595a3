"""A random shoebox room: image sources filtered by the array response, and a diffuse reverberation tail."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from tragus.framing import SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus_training.acoustics.array_response import (
    FREQUENCIES_HZ,
    LEAD_TAP_COUNT,
    TAP_COUNT,
    ArrayResponse,
    sample_directions,
)
from tragus_training.acoustics.image_sources import build_image_lattice, compute_image_arrivals, compute_wall_loss

_MIXING_TIME_S = 0.04  # image sources before it, and decaying noise after it
_MAX_IMAGE_COUNT = 100
_IMAGES = build_image_lattice(np.full(3, 3))
_MIN_SOURCE_TO_WALL_M = 0.3
_OBLIQUE_PROBABILITY = 0.7  # otherwise the array's axes are parallel to the walls
_DIFFUSE_DIRECTION_COUNT = 150
_NEPERS_PER_60_DB = 6.9


class _Tail(NamedTuple):
    """Diffuse noise and its decay in two bands, split at about 2 kHz. Each source uses a random segment."""

    noise: np.ndarray  # (bands, channels, samples)
    decays: np.ndarray  # (bands, 1, taps)


class Room:
    """A random room with reverberation time `rt60_s` (0 is anechoic), and the array at a random pose in it."""

    def __init__(self, array_response: ArrayResponse, rt60_s: float, rng: np.random.Generator) -> None:
        self.array_response = array_response
        self.rt60_s = rt60_s
        self._rng = rng
        floor_size_m = rng.uniform(3, 6 + 9 * rt60_s, 2)
        self._size_m = np.append(floor_size_m, rng.uniform(2.3, 3 + 2 * rt60_s))
        self._position_m = np.append(floor_size_m * rng.uniform(0.2, 0.8, 2), rng.uniform(0.7, 1.8))
        yaw = rng.uniform(0, 2 * np.pi) if rng.random() < _OBLIQUE_PROBABILITY else rng.integers(4) * np.pi / 2
        self._array_to_room = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
        self._scattering = max(rng.uniform(-0.1, 0.6), 0)  # the fraction of early energy that is diffuse
        self._tail = self._generate_tail() if rt60_s else None

    def sample_diffuse_directions(self, count: int) -> np.ndarray:
        """Draw (count, 3) unit vectors of the isotropic diffuse field, with the room's random generator."""
        return sample_directions(count, self._rng)

    def simulate_reflections(self, direction: np.ndarray, distance_m: float) -> np.ndarray:
        """Return the (channels, taps) BRIR without its direct path, which would have unit gain and start at tap 0.

        `direction` is a unit vector in the array's frame. `distance_m` is clamped to keep the source in the room.
        """
        if self._tail is None:
            return np.zeros(self.array_response.responses.shape[2:], np.float32)
        room_direction = self._array_to_room @ direction
        distance_m = min(distance_m, self._compute_max_distance_m(room_direction))
        delays, responses = self._simulate_early_reflections(self._position_m + distance_m * room_direction)
        brir = self._simulate_diffuse_reflections(self._tail, distance_m)
        for delay, response in zip(delays, responses, strict=True):
            brir[:, delay : delay + TAP_COUNT] += response
        directivity_gain = min(self._rng.uniform(0.45, 1.3), 1)  # a talker who faces the array has a higher DRR
        return brir * np.float32(distance_m * directivity_gain)

    def _compute_max_distance_m(self, room_direction: np.ndarray) -> float:
        wall_distances_m = np.where(room_direction > 0, self._size_m - self._position_m, self._position_m)
        return ((wall_distances_m - _MIN_SOURCE_TO_WALL_M) / np.abs(room_direction).clip(1e-6)).min()

    def _simulate_early_reflections(self, source_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the earliest image sources' delays in samples, and their (images, channels, taps) responses."""
        rng = self._rng
        directions, lengths_m, delays = compute_image_arrivals(_IMAGES, self._size_m, source_m, self._position_m)
        image_count = min(_MAX_IMAGE_COUNT, np.count_nonzero(delays < _MIXING_TIME_S * SAMPLE_RATE))
        indices = np.argsort(delays, kind="stable")[:image_count]  # the default orders ties by SIMD extension

        weighted_orders = np.abs(_IMAGES[indices]) @ rng.uniform(0.4, 1.6, 3)  # absorption differs between the axes
        gains = np.exp(-compute_wall_loss(self._size_m, self.rt60_s) / 2 * weighted_orders) / lengths_m[indices]
        gains *= np.sqrt(1 - self._scattering) * rng.uniform(0.7, 1.25, len(indices))
        responses = self.array_response.get_responses(directions[indices] @ self._array_to_room)
        # A two-tap low-pass filter models wall absorption and the mouth's directivity.
        second_taps = rng.uniform(0, 0.25, (len(indices), 1, 1)) * (self._scattering > 0)
        responses = responses * (1 - second_taps) + np.roll(responses, 1, axis=-1) * second_taps
        return delays[indices], responses * gains[:, None, None]

    def _generate_tail(self) -> _Tail:
        tap_count = int((_MIXING_TIME_S + 0.02 + 0.75 * self.rt60_s) * SAMPLE_RATE)  # down to -45 dB
        oversampling = tap_count // (2 * TAP_COUNT) + 8
        bin_count = (len(FREQUENCIES_HZ) - 1) * oversampling
        mixing = self.array_response.compute_diffuse_mixing(self.sample_diffuse_directions(_DIFFUSE_DIRECTION_COUNT))
        white_spectrum = self._rng.standard_normal((len(mixing), 2 * bin_count), np.float32).view(np.complex64)
        white_spectrum *= np.float32(np.sqrt(bin_count))
        spectrum = (mixing[..., :-1].repeat(oversampling, axis=-1) * white_spectrum).sum(axis=1)

        low_pass = 1 / (1 + np.linspace(0, 4, bin_count, dtype=np.float32) ** 4)
        noise = fft.irfft(np.stack([spectrum * low_pass, spectrum * (1 - low_pass)]), 2 * bin_count)
        band_rt60s_s = self.rt60_s * np.array([1, self._rng.uniform(0.55, 1.05)])
        decays = np.exp(-_NEPERS_PER_60_DB * np.arange(tap_count) / SAMPLE_RATE / band_rt60s_s[:, None, None])
        return _Tail(noise, decays.astype(np.float32))

    def _simulate_diffuse_reflections(self, tail: _Tail, distance_m: float) -> np.ndarray:
        """Return (channels, taps): the scattered fraction of the energy before the mixing time, and then all of it."""
        tap_count = tail.decays.shape[-1]
        start = self._rng.integers(tail.noise.shape[-1] - tap_count)
        decaying_noise = (tail.noise[..., start : start + tap_count] * tail.decays).sum(axis=0)

        times_s = (np.arange(tap_count) - LEAD_TAP_COUNT) / SAMPLE_RATE
        knot_times_s = [0.002, 0.008, _MIXING_TIME_S - 0.005, _MIXING_TIME_S]
        diffuse_fractions = np.interp(times_s, knot_times_s, [0, self._scattering, self._scattering, 1])
        energy_per_sample = 4 * np.pi * SOUND_SPEED_M_S / (self._size_m.prod() * SAMPLE_RATE)
        energy_per_sample *= np.exp(-2 * _NEPERS_PER_60_DB * distance_m / SOUND_SPEED_M_S / self.rt60_s)
        return decaying_noise * np.sqrt(energy_per_sample * diffuse_fractions, dtype=np.float32)
