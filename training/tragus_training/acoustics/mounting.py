"""An array near a reflecting surface: its enclosure, a screen, a table or a wall.

The reflection arrives within 2 ms, inside one STFT frame, so onset weighting cannot separate it from the direct path.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from tragus.geometry import SOUND_SPEED_M_S
from tragus_training.acoustics.array_response import FREQUENCIES_HZ, TAP_COUNT, ArrayResponse, sample_directions
from tragus_training.sounds.primitives import sample_log_uniform

_PROBABILITY_BY_NORMAL = {
    (0, 1, 0): 0.3,  # a surface on the right
    (0, -1, 0): 0.3,  # on the left
    (1, 0, 0): 0.2,  # behind
    (0, 0, 1): 0.1,  # below
    (0, 0, 0): 0.1,  # the random perturbation alone sets the orientation
}
_WALL_PROBABILITY = 0.7
_MIN_CLEARANCE_M = 0.015  # from the nearer microphone
_MAX_EXTRA_CLEARANCE_M = 0.35


@dataclass(frozen=True)
class Surface:
    """A reflecting plane near the array."""

    normal: np.ndarray  # a unit vector from the plane toward the array
    distance_m: float  # from the array's centre
    gain: float  # the reflection coefficient
    cutoff_hz: float  # of a first-order high-pass filter, since a small surface does not reflect low frequencies
    is_wall: bool  # a wall has no sources behind it; a screen or an enclosure can
    source_distance_m: float  # sets the positions of the image sources


@dataclass(frozen=True, eq=False)
class MountedArrayResponse(ArrayResponse):
    """An array response that adds the first-order image source of `surface` to the direct path."""

    surface: Surface

    def get_responses(self, directions: np.ndarray) -> np.ndarray:
        surface = self.surface
        cosines = (directions @ surface.normal)[..., None]
        if surface.is_wall:
            directions = directions - 2 * np.minimum(cosines, 0) * surface.normal
            cosines = np.abs(cosines)
        heights_m = surface.source_distance_m * cosines + surface.distance_m  # of the sources above the surface
        images_m = surface.source_distance_m * directions - 2 * heights_m * surface.normal
        lengths_m = np.linalg.norm(images_m, axis=-1, keepdims=True)
        delays_s = (lengths_m - surface.source_distance_m) / SOUND_SPEED_M_S
        gains = surface.gain * surface.source_distance_m / lengths_m * (heights_m > 0)

        high_pass = FREQUENCIES_HZ / (FREQUENCIES_HZ - 1j * surface.cutoff_hz)
        path_filters = (gains * high_pass * np.exp(-2j * np.pi * FREQUENCIES_HZ * delays_s)).astype(np.complex64)
        reflections = fft.rfft(super().get_responses(images_m / lengths_m), 2 * TAP_COUNT) * path_filters[..., None, :]
        return super().get_responses(directions) + fft.irfft(reflections)[..., :TAP_COUNT]


def add_random_surface(
    array_response: ArrayResponse, rng: np.random.Generator, *, allow_wall: bool
) -> MountedArrayResponse:
    """Add a random surface. It is fixed in the array's frame, so `allow_wall` must be false for a rotating array."""
    normals, probabilities = zip(*_PROBABILITY_BY_NORMAL.items(), strict=True)
    normal = normals[rng.choice(len(normals), p=probabilities)] + rng.uniform(0, 0.3) * sample_directions(1, rng)[0]
    normal /= np.linalg.norm(normal)
    half_aperture_m = array_response.delay_at_45_s * SOUND_SPEED_M_S / 2**0.5
    min_distance_m = half_aperture_m * abs(normal[1]) + _MIN_CLEARANCE_M
    is_wall = allow_wall and rng.random() < _WALL_PROBABILITY
    surface = Surface(
        normal=normal,
        distance_m=min_distance_m + sample_log_uniform(rng, 0.02 if is_wall else 0.005, _MAX_EXTRA_CLEARANCE_M),
        gain=rng.uniform(0.65, 0.97) if is_wall else rng.uniform(0.3, 0.9),
        cutoff_hz=10.0 if is_wall else sample_log_uniform(rng, 100, 1_500),
        is_wall=is_wall,
        source_distance_m=rng.uniform(0.8, 2.5),
    )
    return MountedArrayResponse(array_response.name, array_response.responses, surface)
