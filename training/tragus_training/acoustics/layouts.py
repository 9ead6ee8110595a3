"""Simulated responses of devices with more than two microphones."""

import numpy as np

from tragus.geometry import SOUND_SPEED_M_S
from tragus_training.acoustics.array_response import (
    DIRECTION_GRID,
    FREQUENCIES_HZ,
    ArrayResponse,
    simulate_rigid_sphere,
)


def simulate_free_field_array(positions_m: np.ndarray) -> ArrayResponse:
    """Simulate bare microphones at (microphones, 3) `positions_m`, which may have any origin."""
    advances_s = DIRECTION_GRID @ (positions_m - positions_m.mean(axis=0)).T / SOUND_SPEED_M_S
    spectra = np.exp(2j * np.pi * FREQUENCIES_HZ * advances_s[..., None])
    return ArrayResponse.from_spectra(f"free-field array of {len(positions_m)} microphones", spectra)


def simulate_sphere_with_rear_microphones(diameter_m: float, rear_m: float) -> ArrayResponse:
    """Simulate front left, front right, rear left and rear right, with `rear_m` of arc from front to rear."""
    front = simulate_rigid_sphere(diameter_m)
    rear = simulate_rigid_sphere(diameter_m, ear_azimuth_deg=90 + np.degrees(2 * rear_m / diameter_m))
    return ArrayResponse(f"{front.name} with rear microphones", np.concatenate([front.responses, rear.responses], 2))
