"""Angles, unit vectors, and the delay between two microphones.

Azimuth is 0 ahead and positive to the left; elevation is positive upward. In a vector x is ahead, y left and z up.
"""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tragus._support.kernel import kernel

Angles = TypeVar("Angles", float, np.ndarray)

SOUND_SPEED_M_S = 343.0
_MAX_SEARCH_DELAY_S = 1.4e-3  # across 480 mm

# Toward endfire the delay changes ever less with the angle. From about 45 degrees on, a board whose delays are a few
# per cent off its drawing can be 10 degrees wrong at any SNR.
_ENDFIRE_START_DEG = 45.0
_ENDFIRE_FULL_DEG = 75.0


@kernel
def wrap_deg(angle_deg: Angles) -> Angles:
    """Return the same direction within -180 < angle <= 180."""
    return 180 - (180 - angle_deg) % 360


@kernel
def compute_distance_deg(first_deg: Angles, second_deg: Angles) -> Angles:
    """Return the angle between two azimuths or bearings, from 0 to 180."""
    return abs((first_deg - second_deg + 180) % 360 - 180)


@kernel
def fold_deg(azimuth_deg: Angles) -> Angles:
    """Return the lateral angle, from -90 to 90, which a pair cannot tell from its front-back mirror image."""
    return 90 - abs((azimuth_deg + 90) % 360 - 180)


@kernel
def compute_endfire_proximity(azimuth_deg: float) -> float:
    """Return 0 around a pair's broadside, in front or behind, rising to 1 near endfire."""
    proximity = (abs(fold_deg(azimuth_deg)) - _ENDFIRE_START_DEG) / (_ENDFIRE_FULL_DEG - _ENDFIRE_START_DEG)
    return 0.0 if proximity < 0 else min(proximity, 1.0)


def to_unit_vector(azimuth_deg: float, elevation_deg: float = 0.0) -> tuple[float, float, float]:
    azimuth = math.radians(azimuth_deg)
    elevation = math.radians(elevation_deg)
    horizontal = math.cos(elevation)
    return horizontal * math.cos(azimuth), horizontal * math.sin(azimuth), math.sin(elevation)


def to_unit_vectors(azimuths_deg: ArrayLike, elevations_deg: ArrayLike = 0.0) -> np.ndarray:
    """Return the (..., 3) unit vectors of angles that broadcast against each other."""
    return np.stack(np.vectorize(to_unit_vector, otypes="ddd")(azimuths_deg, elevations_deg), axis=-1)


def to_angles_deg(x: float, y: float, z: float) -> tuple[float, float]:
    """Return the azimuth and elevation of a vector of any length."""
    azimuth = math.atan2(y, x)
    elevation = math.atan2(z, math.hypot(x, y))
    return math.degrees(azimuth), math.degrees(elevation)


def compute_great_circle_deg(first: tuple[float, float], second: tuple[float, float]) -> float:
    """Return the angle between two directions, each an azimuth and an elevation in degrees."""
    chord = math.dist(to_unit_vector(*first), to_unit_vector(*second))
    return math.degrees(2 * math.asin(min(chord / 2, 1.0)))


def make_delay_grid(frequencies_hz: np.ndarray, step_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Return candidate delays, and the (frequencies, delays) phasors that cancel each in a cross-spectrum."""
    delays_s = np.arange(-_MAX_SEARCH_DELAY_S, _MAX_SEARCH_DELAY_S, step_s)
    return delays_s, np.exp(2j * np.pi * np.outer(frequencies_hz, delays_s))
